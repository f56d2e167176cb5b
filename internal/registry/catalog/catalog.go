// Package catalog names the adapters that are served beside a base model, and bounds
// how many the host holds. With Autoload it also reads them as requests name them. It is safe for concurrent use.
package catalog

import (
	"cmp"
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

// Errors that Load, Unload and Acquire wrap, besides the context's and *invalid.Error.
var (
	ErrFixed   = errors.New("adapters cannot be loaded or unloaded: start the server with --adapter-root")
	ErrFull    = errors.New("the host holds as many adapters as --max-cpu-loras allows")
	ErrUnknown = errors.New("no adapter has this name")
)

// Adapter is one version of a fine-tune, ready to answer.
type Adapter struct {
	predict.Service
	// Fingerprint is the same for two versions only if they answer alike.
	Fingerprint string
	// InSlot says whether the device holds its weights.
	InSlot func() bool
}

// Options configure a Catalog.
type Options struct {
	// Slots is how many adapters the device holds, and Capacity how many the host does.
	Slots, Capacity int
	// Open reads the adapter that a client names. Without it, the catalog is fixed.
	Open func(ctx context.Context, name, path string) (Adapter, error)
	// Autoload may be nil, and else needs Open.
	Autoload *Autoload
}

// Catalog maps names to adapters. A nil one is empty and fixed.
type Catalog struct {
	options Options
	created time.Time
	// lifetime bounds the work that belongs to no request.
	lifetime context.Context
	// loading lets one adapter be read at a time, so at most one is held beyond Capacity.
	loading chan struct{}

	mu     sync.Mutex
	listed map[string]*version
	// retired have lost their name, and stay until their requests end.
	retired []*version
	// uses is the clock by which the least recently used is known.
	uses int
	// With Autoload, coming are being looked for or read, and surveyed are the folders' names, in order.
	coming   map[string]*version
	refused  map[string]refusal
	surveyed []string
}

type version struct {
	Adapter
	name    string
	created time.Time
	// requests has the context of each that may still use it.
	requests map[*context.Context]bool
	lastUsed int
	// stamp is the state of the folder that it follows, and empty if it follows none.
	stamp string
	// ready is nil unless a request summoned it. It is closed once err, or else Adapter, is set.
	ready chan struct{}
	err   error
}

func newVersion(name string) *version {
	return &version{name: name, requests: map[*context.Context]bool{}}
}

func (v *version) follows() bool { return v.stamp != "" }

// New returns an empty catalog, whose own work ends with lifetime.
func New(lifetime context.Context, options Options) *Catalog {
	c := &Catalog{
		options: options, created: time.Now(), lifetime: lifetime, loading: make(chan struct{}, 1),
		listed: map[string]*version{}, coming: map[string]*version{}, refused: map[string]refusal{},
	}
	if options.Autoload != nil {
		c.survey()
		go c.watch()
	}
	return c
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
func (c *Catalog) Add(name string, adapter Adapter) { c.add(name, adapter, "") }

func (c *Catalog) add(name string, adapter Adapter, stamp string) {
	v := newVersion(name)
	v.Adapter, v.stamp = adapter, stamp
	c.mu.Lock()
	defer c.mu.Unlock()
	c.list(v)
}

// list evicts only now that v has been read, so that a broken adapter displaces none.
func (c *Catalog) list(v *version) {
	if !c.retire(v.name) && c.held() >= c.options.Capacity {
		c.evict(c.leastNeeded(v.name))
	}
	c.uses++
	v.created, v.lastUsed, c.listed[v.name] = time.Now(), c.uses, v
	// The last survey may be older than the folder. Readers share the slice, so it is copied.
	if i, found := slices.BinarySearch(c.surveyed, v.name); v.follows() && !found {
		c.surveyed = slices.Insert(slices.Clone(c.surveyed), i, v.name)
	}
}

func (c *Catalog) held() int {
	c.sweep()
	return len(c.listed) + len(c.retired)
}

// leastNeeded returns, of the other adapters that a request could load again, the one that has
// been idle for longest, or failing that a busy one, or nil.
func (c *Catalog) leastNeeded(other string) (least *version) {
	for _, v := range c.listed {
		if v.follows() && v.name != other && (least == nil || cmp.Or(cmp.Compare(v.inUse(), least.inUse()), cmp.Compare(v.lastUsed, least.lastUsed)) < 0) {
			least = v
		}
	}
	return least
}

func (c *Catalog) evict(v *version) {
	if v != nil && c.retire(v.name) {
		c.options.Autoload.Logger.Info("adapter unloaded to make room", "name", v.name)
	}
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
	if err := c.checkLoad(name, replace); err != nil {
		return err
	}
	stamp := c.ownStamp(name, path)
	adapter, err := c.options.Open(ctx, name, path)
	if err != nil {
		return err
	}
	c.add(name, adapter, stamp)
	return nil
}

func (c *Catalog) checkLoad(name string, replace bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Whether a request has happened to load a folder must make no difference to an admin.
	if v, taken := c.listed[name]; taken && !replace && !v.follows() {
		// vLLM's clients look for these words.
		return &invalid.Error{Field: "lora_name", Reason: fmt.Sprintf("%q has already been loaded: unload it, or set load_inplace", name)}
	}
	return c.checkRoom(name)
}

// checkRoom lets a full catalog read an adapter that will take another's place, but no second
// before the first has gone.
func (c *Catalog) checkRoom(name string) error {
	for {
		over, spare := c.held()-c.options.Capacity, c.leastNeeded(name)
		canEvict := spare != nil && spare.inUse() == 0
		switch {
		case over < 0, over == 0 && (canEvict || c.listed[name] != nil):
			return nil
		case !canEvict:
			return fmt.Errorf("%w: %d are loaded, and %d unloaded ones still have requests", ErrFull, len(c.listed), len(c.retired))
		}
		c.evict(spare)
	}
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
// With Autoload, it waits for one that has yet to be read.
func (c *Catalog) Acquire(ctx context.Context, name string) (predict.Service, error) {
	if c == nil {
		return nil, ErrUnknown
	}
	v, err := c.hold(ctx, name)
	if err != nil {
		return nil, err
	}
	if v.ready != nil {
		select {
		case <-v.ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	switch {
	case errors.Is(v.err, errOvertaken):
		return c.Acquire(ctx, name)
	case v.err != nil:
		return nil, v.err
	}
	return v.Service, nil
}

// hold counts a request from before its version is read, so that none is evicted unused.
func (c *Catalog) hold(ctx context.Context, name string) (v *version, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v = c.listed[name]; v == nil {
		if v, err = c.summon(name); err != nil {
			return nil, err
		}
	}
	c.uses++
	v.requests[&ctx], v.lastUsed = true, c.uses
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(v.requests, &ctx)
		c.sweep()
	})
	return v, nil
}

// Entry describes a listed adapter.
type Entry struct {
	Name    string
	Created time.Time
	// InSlot says that the device holds it, busy or idle, and Waiting that its requests wait for that.
	InSlot, Waiting bool
}

func byName(a, b Entry) int { return strings.Compare(a.Name, b.Name) }

// List returns the loaded adapters in order of name.
func (c *Catalog) List() []Entry {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := make([]Entry, 0, len(c.listed))
	for _, v := range c.listed {
		inSlot := v.InSlot()
		entries = append(entries, Entry{Name: v.name, Created: v.created, InSlot: inSlot, Waiting: !inSlot && v.inUse() > 0})
	}
	slices.SortFunc(entries, byName)
	return entries
}

// Slots is the most adapters that can run at once.
func (c *Catalog) Slots() int {
	if c == nil {
		return 0
	}
	return c.options.Slots
}
