// Package bora runs a chat model inside a Go program: it samples several replies,
// ranks them, and can also serve them over gRPC and HTTP.
//
// Requests and replies are the messages of bora/proto/bora/v1, and mean what they
// mean over gRPC. A Model is safe for concurrent use, and concurrent calls share
// the device's steps.
//
// docs/library.md says what later releases will keep.
package bora

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"bora/internal/invalid"
	"bora/internal/predict/predictpb"
	"bora/internal/registry"
	"bora/internal/registry/catalog"
	"bora/internal/serving"
	borav1 "bora/proto/bora/v1"
	"bora/server"
)

// Model is a model that is loaded on a device.
type Model struct {
	ref      string
	registry *registry.Registry
	close    func() error
}

// Open loads the model that ref names, which is a folder, a hub id with an optional
// @revision, or an s3:// URL, and warms it up. ctx bounds only the opening.
func Open(ctx context.Context, ref string, options Options) (*Model, error) {
	settled, err := options.forRegistry(ref)
	if err != nil {
		return nil, &markedError{err, ErrInvalid}
	}
	loaded, err := registry.Open(ctx, settled)
	if err != nil {
		return nil, mark(ctx, err)
	}
	return &Model{ref: ref, registry: loaded, close: sync.OnceValue(loaded.Close)}, nil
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
	service := m.registry.Service
	if name := request.GetModel(); name != "" && name != m.ref {
		var err error
		switch service, err = m.registry.Adapters().Acquire(ctx, name); {
		case errors.Is(err, catalog.ErrUnknown):
			return nil, mark(ctx, invalid.Field("model", "no adapter is named %q", name))
		case err != nil:
			return nil, mark(ctx, err)
		}
	}
	var report func(*borav1.Delta, bool) error
	var callersErr error
	if onDelta != nil {
		report = func(delta *borav1.Delta, _ bool) error {
			callersErr = onDelta(delta)
			return callersErr
		}
	}
	response, err := predictpb.Predict(ctx, service, request, report)
	if callersErr != nil {
		return nil, callersErr
	}
	return response, mark(ctx, err)
}

// Score runs the classifier on texts: a scorer, or the model itself if it is one.
func (m *Model) Score(ctx context.Context, request *borav1.ScoreRequest) (*borav1.ScoreResponse, error) {
	response, err := predictpb.Score(ctx, m.registry, request)
	return response, mark(ctx, err)
}

// Serve opens the ports of config and returns a server that is ready, on every
// protocol. Shut it down before closing the model.
func (m *Model) Serve(config server.Config) (*server.Server, error) {
	select {
	case <-m.Stopped():
		return nil, ErrUnavailable
	default:
	}
	for _, adapter := range m.registry.Adapters().List() {
		if err := catalog.CheckName(adapter.Name, config.Names); err != nil {
			return nil, &markedError{fmt.Errorf("the adapter's name %q %w", adapter.Name, err), ErrInvalid}
		}
	}
	ports, err := server.Listen(config)
	if errors.As(err, new(*net.OpError)) && !errors.As(err, new(*net.AddrError)) {
		return nil, &markedError{err, ErrUnavailable}
	} else if err != nil {
		return nil, &markedError{err, ErrInvalid}
	}
	m.ServeOn(ports)
	return ports, nil
}

// ServeOn makes ready a server that has been listening, and so answering probes, while the model
// loaded. Options.Names should have had the server's names.
func (m *Model) ServeOn(ports *server.Server) { serving.Ready(ports, m.registry) }

// Stopped is closed when the device fails or hangs, or after Close.
func (m *Model) Stopped() <-chan struct{} { return m.registry.Stopped() }

// Close ends the running calls with ErrUnavailable, and frees the device. If the
// device had failed, it returns the cause. It may be called more than once.
func (m *Model) Close() error { return mark(context.Background(), m.close()) }
