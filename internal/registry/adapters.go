package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime/debug"

	"bora/internal/engine"
	"bora/internal/invalid"
	"bora/internal/model"
	"bora/internal/predict"
	"bora/internal/registry/catalog"
)

// maxAdapterBytes bounds the files that a client can have read. Rank 128 on all of a
// 24B model's projections takes 3 GB in float32.
const maxAdapterBytes = 8 << 30

// adapterFactory makes services of the adapters on a generator.
type adapterFactory struct {
	base    *generator
	options *AdapterOptions
	// modules are those of --lora-modules, and root is nil without --adapter-root.
	modules []*model.Adapter
	root    *adapterRoot
}

// openAdapters reads the adapters of --lora-modules, and sets the rank that the slots need.
func openAdapters(ctx context.Context, l *loader, base *generator) (f *adapterFactory, err error) {
	o, rank := &l.options.Adapters, 0
	f = &adapterFactory{base: base, options: o}
	if o.Root != "" {
		if f.root, err = openAdapterRoot(o.Root); err != nil {
			return nil, fmt.Errorf("--adapter-root: %w", err)
		}
		l.opened, rank = append(l.opened, f.root), defaultAdapterRank
	}
	for _, module := range o.Modules {
		adapter, err := base.source.OpenAdapter(ctx, module.Ref, model.AdapterOptions{MaxRank: o.MaxRank, Progress: l.options.Progress})
		if err != nil {
			return nil, fmt.Errorf("--lora-modules %s: %w", module.Name, err)
		}
		f.modules, rank = append(f.modules, adapter), max(rank, adapter.Rank)
	}
	o.MaxRank = cmp.Or(o.MaxRank, rank)
	return f, nil
}

// catalog comes after the base is loaded. It is nil for a server that takes no adapters.
func (f *adapterFactory) catalog(lifetime context.Context) (*catalog.Catalog, error) {
	o := f.options
	if !o.enabled() {
		return nil, nil
	}
	options := catalog.Options{Slots: o.Slots, Capacity: o.Capacity}
	if f.root != nil {
		options.Open = f.openFromRoot
	}
	if o.Autoload {
		options.Autoload = &catalog.Autoload{Folders: f.root, BaseNames: o.BaseNames, Settle: cmp.Or(o.Settle, catalog.DefaultSettle), Logger: f.base.logger}
	}
	listed := catalog.New(lifetime, options)
	for i, module := range o.Modules {
		adapter, err := f.serve(module.Name, f.modules[i])
		if err != nil {
			return nil, fmt.Errorf("--lora-modules %s: %w", module.Name, err)
		}
		listed.Add(module.Name, adapter)
	}
	// One that is unloaded later must be freed.
	f.modules = nil
	f.base.logger.Info("room for adapters", "max_loras", o.Slots, "max_cpu_loras", o.Capacity, "max_lora_rank", o.MaxRank)
	return listed, nil
}

// serve lays what an adapter brings over its base. Any goroutine may call it.
func (f *adapterFactory) serve(name string, adapter *model.Adapter) (served catalog.Adapter, err error) {
	base, logger := f.base, f.base.logger.With("adapter", name)
	for _, warning := range adapter.Warnings {
		logger.Warn(warning)
	}
	v, err := base.adapterVariant(logger, adapter.Companions)
	if err != nil {
		return served, err
	}
	v.adapterDigest = adapter.Fingerprint()
	v.adapter = engine.NewAdapter(func(slot int) error { return base.resident.loaded.SetAdapter(slot, adapter) })
	if served.Service, err = base.serve(v); err != nil {
		return served, err
	}
	served.Fingerprint, served.InSlot = served.Info().Fingerprint, v.adapter.InSlot
	v.logger.Info("adapter read", "rank", adapter.Rank, "weights", megabytes(adapter.Bytes()), "system_fingerprint", served.Fingerprint)
	return served, nil
}

// openFromRoot takes a path that is relative to the root, or begins with it.
func (f *adapterFactory) openFromRoot(ctx context.Context, name, path string) (served catalog.Adapter, err error) {
	path = f.root.relative(path)
	// os.Root would refuse these too, but this names the flag.
	if !filepath.IsLocal(path) {
		return served, &invalid.Error{Field: "lora_path", Reason: "must name a folder beneath --adapter-root"}
	}
	f.root.reading.Lock()
	defer f.root.reading.Unlock()
	if f.root.closed {
		return served, predict.ErrUnavailable
	}
	root, err := f.root.open()
	if err != nil {
		return served, err
	}
	defer root.Close()
	// An autoloaded adapter is read outside any request, where a panic would end the process.
	defer func() {
		if value := recover(); value != nil {
			f.base.logger.Error("reading an adapter panicked", "adapter", name, "panic", value, "stack", string(debug.Stack()))
			err = &invalid.Error{Field: "lora_path", Reason: "the adapter cannot be read; the server's log has the cause"}
		}
	}()
	adapter, err := f.base.source.OpenAdapter(ctx, path, model.AdapterOptions{Root: root, MaxRank: f.options.MaxRank, MaxBytes: maxAdapterBytes})
	if err == nil {
		served, err = f.serve(name, adapter)
		err = errors.Join(err, adapter.RemoveFiles())
	}
	if err != nil {
		return served, cmp.Or[error](ctx.Err(), &invalid.Error{Field: "lora_path", Reason: err.Error()})
	}
	return served, nil
}
