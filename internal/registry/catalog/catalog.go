// Package catalog names the adapters that are served beside a base model, and bounds
// how many the host holds. It is safe for concurrent use.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"bora/internal/invalid"
	"bora/internal/predict"
)

// Errors that Load and Unload wrap, besides the context's and *invalid.Error.
var (
	ErrFixed   = errors.New("adapters cannot be loaded or unloaded: start the server with --adapter-root")
	ErrFull    = errors.New("the host holds as many adapters as --max-cpu-loras allows")
	ErrUnknown = errors.New("no adapter has this name")
)

// Adapter is one version of a fine-tune, ready to answer.
type Adapter struct {
	predict.Service
	// Running counts the prompts that the engine has admitted with it.
	Running func() int
}

// Options configure a Catalog.
type Options struct {
	// Slots is how many adapters the device holds, and Capacity how many the host does.
	Slots, Capacity int
	// Open reads the adapter that a client names. Without it, the catalog is fixed.
	Open func(ctx context.Context, name, path string) (Adapter, error)
}

// Catalog maps names to adapters. A nil one is empty and fixed.
type Catalog struct {
	options Options
	// loading lets one adapter be read at a time, so at most one is held beyond Capacity.
	loading chan struct{}

	mu     sync.Mutex
	listed map[string]*version
	// retired have lost their name, and stay until their requests end.
	retired []*version
}

type version struct {
	Adapter
	name    string
	created time.Time
	// requests has the context of each that may still use it.
	requests map[*context.Context]bool
}

// New returns an empty catalog.
func New(options Options) *Catalog {
	return &Catalog{options: options, loading: make(chan struct{}, 1), listed: map[string]*version{}}
}

// Of returns the catalog of a service that has one, or nil.
func Of(service predict.Service) *Catalog {
	if host, ok := service.(interface{ Adapters() *Catalog }); ok {
		return host.Adapters()
	}
	return nil
}

// A name is part of URL paths, and of a metric's label that commas divide.
var validName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@+-]*(/[\pL\pN_][\pL\pN_.@+-]*)?$`)

const maxNameBytes = 128

// CheckName says why an adapter cannot have a name, given those of its base.
func CheckName(name string, baseNames []string) error {
	switch {
	case len(name) > maxNameBytes || !validName.MatchString(name):
		return fmt.Errorf("must be NAME or OWNER/NAME, of letters, digits and _ . @ + - after the first, in at most %d bytes", maxNameBytes)
	case slices.Contains(baseNames, name):
		return errors.New("is a name of the base model")
	}
	return nil
}

// Add lists an adapter, in place of any other of that name.
func (c *Catalog) Add(name string, adapter Adapter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retire(name)
	c.listed[name] = &version{Adapter: adapter, name: name, created: time.Now(), requests: map[*context.Context]bool{}}
}

func (c *Catalog) retire(name string) bool {
	old, ok := c.listed[name]
	if ok {
		delete(c.listed, name)
		c.retired = append(c.retired, old)
		c.sweep()
	}
	return ok
}

func (c *Catalog) sweep() {
	c.retired = slices.DeleteFunc(c.retired, func(v *version) bool { return v.inUse() == 0 })
}

// inUse asks the contexts themselves, since their AfterFuncs may not have run yet.
func (v *version) inUse() int {
	maps.DeleteFunc(v.requests, func(request *context.Context, _ bool) bool { return (*request).Err() != nil })
	return len(v.requests)
}

// Load reads an adapter and lists it. If that fails, the one it was to replace stays.
func (c *Catalog) Load(ctx context.Context, name, path string, replace bool) error {
	if c == nil || c.options.Open == nil {
		return ErrFixed
	}
	select {
	case c.loading <- struct{}{}:
		defer func() { <-c.loading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := c.checkRoom(name, replace); err != nil {
		return err
	}
	adapter, err := c.options.Open(ctx, name, path)
	if err != nil {
		return err
	}
	c.Add(name, adapter)
	return nil
}

// checkRoom lets a full catalog replace an adapter, but no second before the first has gone.
func (c *Catalog) checkRoom(name string, replace bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sweep()
	held := len(c.listed) + len(c.retired)
	if _, taken := c.listed[name]; taken && !replace {
		// vLLM's clients look for these words.
		return &invalid.Error{Field: "lora_name", Reason: fmt.Sprintf("%q has already been loaded: unload it, or set load_inplace", name)}
	} else if taken {
		held--
	}
	if held >= c.options.Capacity {
		return fmt.Errorf("%w: %d are loaded, and %d unloaded ones still have requests", ErrFull, len(c.listed), len(c.retired))
	}
	return nil
}

// Unload takes a name away. The requests that have acquired it go on.
func (c *Catalog) Unload(name string) error {
	if c == nil || c.options.Open == nil {
		return ErrFixed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.retire(name) {
		return ErrUnknown
	}
	return nil
}

// Acquire returns the present version of an adapter, for use until ctx ends, which it must.
func (c *Catalog) Acquire(ctx context.Context, name string) (predict.Service, bool) {
	if c == nil {
		return nil, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	v, ok := c.listed[name]
	if !ok {
		return nil, false
	}
	v.requests[&ctx] = true
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(v.requests, &ctx)
		c.sweep()
	})
	return v.Service, true
}

// Entry describes a listed adapter.
type Entry struct {
	Name    string
	Created time.Time
	// Running says that the engine is working with it, and Waiting that it has only queued requests.
	Running, Waiting bool
}

// List returns the adapters in order of name.
func (c *Catalog) List() []Entry {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := make([]Entry, 0, len(c.listed))
	for _, v := range c.listed {
		running := v.Running() > 0
		entries = append(entries, Entry{Name: v.name, Created: v.created, Running: running, Waiting: !running && v.inUse() > 0})
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries
}

// Slots is the most adapters that can run at once.
func (c *Catalog) Slots() int {
	if c == nil {
		return 0
	}
	return c.options.Slots
}
