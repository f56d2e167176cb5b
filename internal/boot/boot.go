// Package boot assembles a model into a predict.Service: it opens the files
// and the device, sets the memory aside, warms up, and keeps the goroutine that
// owns the device. An Instance is safe for concurrent use.
package boot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"runtime/debug"
	"time"

	"bora/internal/backend"
	"bora/internal/boot/catalog"
	"bora/internal/calibration"
	"bora/internal/config"
	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/predict"
	"bora/quant"
	"bora/sampler"
)

// DefaultMaxQueue is the default number of requests that may wait.
const DefaultMaxQueue = 1024

// Options are those of `bora serve`. Except for Model and Backend.Device, a zero
// field asks for the default.
type Options struct {
	Model, LoRA             string
	Profile                 quant.Profile
	Calibrate               calibration.Text
	Tokenizer, ChatTemplate string
	Backend                 backend.Options
	Settings                config.Settings
	// UseStoredSettings replaces Settings with the model's bora_config.json, if it has one.
	UseStoredSettings bool
	Adapters          AdapterOptions

	RewardModel string
	// RewardTemplate is auto, off or a file.
	RewardTemplate string
	RewardTimeout  time.Duration

	MaxContext, KVTokens, StepRows, MaxCandidates, MaxQueue int
	// KVHostTokens is nil for the default, since 0 switches the host tier off.
	KVHostTokens *int
	StepTimeout  time.Duration
	// Overlap is auto, on or off. auto is on for a device that runs asynchronously.
	Overlap                    string
	NoPrefixCache, NoLevelling bool
	KV                         device.KVPrecision
	// SkipDeviceCheck is for tests, which start many instances on one device.
	SkipDeviceCheck bool

	Logger *slog.Logger
	// Progress gets download progress.
	Progress io.Writer
}

// Instance is a model that is being served.
type Instance struct {
	predict.Service
	adapters *catalog.Catalog
	engine   *engine.Engine
	stop     context.CancelFunc
	// exited gets the result of the device's goroutine, once that has freed everything.
	exited chan error
}

// Start loads a model and warms it up. ctx can cut that short, and means nothing afterwards.
func Start(ctx context.Context, options Options) (*Instance, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	instance := &Instance{stop: stop, exited: make(chan error, 1)}
	loaded := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		l := &loader{Options: options}
		err := l.load(ctx, instance)
		if err == nil {
			close(loaded)
			err = instance.engine.Run(running)
		}
		instance.exited <- errors.Join(err, l.close())
	}()
	select {
	case err := <-instance.exited:
		stop()
		return nil, err
	case <-loaded:
	}
	if err := instance.warmUp(ctx); err != nil {
		_ = instance.Close() // It can only repeat the warm-up's error.
		return nil, fmt.Errorf("warming up: %w", err)
	}
	// Loading leaves garbage that an idle server would otherwise hold for minutes.
	debug.FreeOSMemory()
	return instance, nil
}

// warmUp runs a prompt step and a decode step, so that a model that cannot run
// fails before it is reported ready.
func (i *Instance) warmUp(ctx context.Context) error {
	defer i.engine.ExcludeWarmUp()
	if i.Info().ClassifierOnly {
		_, err := i.engine.Classify(ctx, engine.Client{}, [][]int32{{0}})
		return err
	}
	request := engine.Request{Prompt: []int32{0}, Candidates: 2, MaxTokens: 2, Params: sampler.Neutral()}
	_, err := i.engine.Generate(ctx, request, nil)
	return err
}

// Adapters is nil unless the options name some, or a root for them.
func (i *Instance) Adapters() *catalog.Catalog { return i.adapters }

// Stopped is closed when the device fails or hangs, or after Close.
func (i *Instance) Stopped() <-chan struct{} { return i.engine.Stopped() }

// Close ends the running requests and frees the device. If the engine had stopped
// by itself it returns the cause, without waiting for a device that may be hung.
func (i *Instance) Close() error {
	failure := i.engine.Err()
	i.stop()
	if failure != nil {
		return failure
	}
	return <-i.exited
}
