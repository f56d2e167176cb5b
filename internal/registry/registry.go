// Package registry owns what is loaded: the device, the generator, its adapters and its scorers,
// and their memory. It opens their files, warms them up, and keeps the goroutine that owns the
// device. A Registry is safe for concurrent use.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"bora/internal/engine"
	"bora/internal/predict"
	"bora/internal/registry/catalog"
	"bora/sampler"
)

// Registry is a model that is being served. Its Service is the base's.
type Registry struct {
	predict.Service
	adapters *catalog.Catalog
	engine   *engine.Engine
	stop     context.CancelFunc
	// exited gets the result of the device's goroutine, once that has freed everything.
	exited chan error
}

// OptionsError is Open's refusal of options that no model or device could make right.
type OptionsError struct{ error }

// Open loads a model and warms it up. ctx can cut that short, and means nothing afterwards.
func Open(ctx context.Context, options Options) (*Registry, error) {
	if err := cmp.Or(options.check(), options.Backend.Check()); err != nil {
		return nil, &OptionsError{err}
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	r := &Registry{stop: stop, exited: make(chan error, 1)}
	loaded := make(chan []*resident)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		l := &loader{options: &options}
		err := r.load(ctx, running, l)
		if err == nil {
			loaded <- l.residents
			err = r.engine.Run(running)
		}
		r.exited <- errors.Join(err, l.close())
	}()
	select {
	case err := <-r.exited:
		stop()
		return nil, err
	case residents := <-loaded:
		if err := r.warmUp(ctx, residents); err != nil {
			_ = r.Close() // It can only repeat the warm-up's error.
			return nil, fmt.Errorf("warming up: %w", err)
		}
	}
	// Loading leaves garbage that an idle server would otherwise hold for minutes.
	debug.FreeOSMemory()
	return r, nil
}

// load runs on the goroutine that owns the device. running lasts until Close.
func (r *Registry) load(ctx, running context.Context, l *loader) error {
	if err := l.openDevice(); err != nil {
		return err
	}
	source, err := l.openSource(ctx, l.options.Model, l.options.LoRA)
	if err != nil {
		return err
	}
	if err := l.options.Calibrate.Check(source); err != nil {
		return err
	}
	if source.Config.Classifier {
		r.Service, r.engine, err = loadLoneClassifier(ctx, l, source)
		return err
	}
	g, err := openGenerator(ctx, l.options, source)
	if err != nil {
		return err
	}
	// Adapters and scorers come before the generator's weights. Their faults should show early, the
	// adapters' ranks size the slots, and the generator's pool takes the memory that is left.
	adapters, err := openAdapters(ctx, l, g)
	if err != nil {
		return err
	}
	if err := g.scorers.load(ctx, l, g.file.AllScorers(l.options.RewardTemplate)); err != nil {
		return err
	}
	if r.engine, err = g.load(ctx, l); err != nil {
		return err
	}
	if r.Service, err = g.serve(g.variant); err != nil {
		return err
	}
	if r.adapters, err = adapters.catalog(running); err != nil {
		return err
	}
	return logDefaults(l.options.Logger, r.Info())
}

// warmUp runs each model's kinds of step, so that one that cannot run fails before it is reported ready.
func (r *Registry) warmUp(ctx context.Context, residents []*resident) (err error) {
	defer r.engine.ExcludeWarmUp()
	for i := 0; i < len(residents) && err == nil; i++ {
		if lane := r.engine.Lane(residents[i].Name); residents[i].source.Config.Classifier {
			_, err = lane.Classify(ctx, engine.Client{}, [][]int32{{0}})
		} else {
			_, err = lane.Generate(ctx, engine.Request{Prompt: []int32{0}, Candidates: 2, MaxTokens: 2, Params: sampler.Neutral()}, nil)
		}
	}
	return err
}

// Adapters is nil unless the options name some, or a root for them.
func (r *Registry) Adapters() *catalog.Catalog { return r.adapters }

// Stopped is closed when the device fails or hangs, or after Close.
func (r *Registry) Stopped() <-chan struct{} { return r.engine.Stopped() }

// Close ends the running requests and frees the device. If the engine had stopped
// by itself it returns the cause, without waiting for a device that may be hung.
func (r *Registry) Close() error {
	failure := r.engine.Err()
	r.stop()
	if failure != nil {
		return failure
	}
	return <-r.exited
}
