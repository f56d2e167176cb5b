// Package bora runs a chat model inside a Go program: it samples several replies,
// ranks them, and can also serve them over gRPC and HTTP.
//
// Requests and replies are the messages of bora/proto/bora/v1, and mean what they
// mean over gRPC. A Model is safe for concurrent use, and concurrent calls share
// the device's steps.
package bora

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"bora/internal/backend"
	"bora/internal/boot"
	"bora/internal/boot/catalog"
	"bora/internal/config"
	"bora/internal/predict"
	"bora/internal/predict/predictpb"
	borav1 "bora/proto/bora/v1"
	"bora/quant"
	"bora/server"
)

// Errors that a Model's methods wrap, besides the context's.
var (
	// ErrInvalid is a fault of the request, which the message names.
	ErrInvalid = errors.New("invalid request")
	// ErrOverloaded means that the queue is full, and that a retry may succeed.
	ErrOverloaded = predict.ErrOverloaded
	// ErrUnavailable means that the model is closed, or that its device has failed.
	ErrUnavailable = predict.ErrUnavailable
)

// Options are named after the flags of `bora serve`. A zero field asks for the flag's default.
type Options struct {
	// Profile is "s0", "q4" or "none".
	Profile string
	// Device is "auto", "cpu", "cuda" or "cuda:N".
	Device string
	// Threads is for the CPU.
	Threads int
	// MaxContext is the most tokens in a prompt and its reply, and KVTokens the size of the KV pool.
	MaxContext, KVTokens int
	// KVHostTokens is the size of the prefix cache's host tier. It is nil for the default, since 0 is off.
	KVHostTokens *int
	// Config is a JSON or YAML file of default settings, in place of the model's bora_config.json.
	Config string
	// RewardModel ranks the candidates: a sequence classifier, or a scoring service's URL.
	RewardModel string
	// LoRAModules maps names to PEFT adapters. A request chooses one in its Model field.
	LoRAModules map[string]string
	// Logger gets the progress of loading, and warnings. Nil means slog.Default().
	Logger *slog.Logger
}

// Model is a model that is loaded on a device.
type Model struct {
	ref      string
	instance *boot.Instance
	close    func() error
}

// Open loads the model that ref names, which is a folder, a hub id with an optional
// @revision, or an s3:// URL, and warms it up. ctx bounds only the opening.
func Open(ctx context.Context, ref string, options Options) (*Model, error) {
	settled, err := options.forServing(ref)
	if err != nil {
		return nil, err
	}
	instance, err := boot.Start(ctx, settled)
	if err != nil {
		return nil, err
	}
	return &Model{ref: ref, instance: instance, close: sync.OnceValue(instance.Close)}, nil
}

func (o Options) forServing(ref string) (options boot.Options, err error) {
	options = boot.Options{
		Model: ref, RewardModel: o.RewardModel, MaxContext: o.MaxContext, KVTokens: o.KVTokens, KVHostTokens: o.KVHostTokens, Logger: o.Logger,
		Backend:           backend.Options{Device: cmp.Or(o.Device, "auto"), Threads: o.Threads},
		Adapters:          boot.AdapterOptions{BaseNames: []string{ref}},
		UseStoredSettings: o.Config == "",
	}
	for _, name := range slices.Sorted(maps.Keys(o.LoRAModules)) {
		options.Adapters.Modules = append(options.Adapters.Modules, boot.Module{Name: name, Ref: o.LoRAModules[name]})
	}
	if o.Profile != "" {
		options.Profile, err = quant.ParseProfile(o.Profile)
	}
	if err == nil && o.Config != "" {
		options.Settings, err = config.Load(o.Config)
	}
	return options, err
}

// Predict samples the request's candidates and returns them best first. The request's
// Model is an adapter's name or, for the model itself, empty or Open's ref.
func (m *Model) Predict(ctx context.Context, request *borav1.PredictRequest) (*borav1.PredictResponse, error) {
	return m.Stream(ctx, request, nil)
}

// Stream is Predict, and calls onDelta in this goroutine as the candidates grow.
// onDelta may block without holding up other calls. Its error ends the request,
// and is returned.
func (m *Model) Stream(ctx context.Context, request *borav1.PredictRequest, onDelta func(*borav1.Delta) error) (*borav1.PredictResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	service := m.instance.Service
	if name := request.GetModel(); name != "" && name != m.ref {
		var found bool
		if service, found = m.instance.Adapters().Acquire(ctx, name); !found {
			return nil, fmt.Errorf("%w: model: no adapter is named %q", ErrInvalid, name)
		}
	}
	response, err := predictpb.Predict(ctx, service, request, onDelta)
	return response, markInvalid(err)
}

// Score runs the classifier on texts: the RewardModel, or the model itself if it is one.
func (m *Model) Score(ctx context.Context, request *borav1.ScoreRequest) (*borav1.ScoreResponse, error) {
	response, err := predictpb.Score(ctx, m.instance, request)
	return response, markInvalid(err)
}

func markInvalid(err error) error {
	if _, invalid := errors.AsType[*predict.InvalidError](err); invalid || errors.Is(err, predict.ErrNoClassifier) || errors.Is(err, predict.ErrNoGenerator) {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return err
}

// Serve opens the ports of config and returns a server that is ready, on every
// protocol. Shut it down before closing the model.
func (m *Model) Serve(config server.Config) (*server.Server, error) {
	for _, adapter := range m.instance.Adapters().List() {
		if err := catalog.CheckName(adapter.Name, config.Names); err != nil {
			return nil, fmt.Errorf("the adapter's name %q %w", adapter.Name, err)
		}
	}
	ports, err := server.Listen(config)
	if err != nil {
		return nil, err
	}
	ports.Ready(m.instance)
	return ports, nil
}

// Close ends the running calls with ErrUnavailable, and frees the device. If the
// device had failed, it returns the cause. It may be called more than once.
func (m *Model) Close() error { return m.close() }
