package registry

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"bora/internal/device"
	"bora/internal/registry/catalog"
)

const (
	defaultAdapterSlots = 8
	defaultHostAdapters = 32
	defaultAdapterRank  = 16
)

// Module is an adapter that is served from the start.
type Module struct{ Name, Ref string }

// AdapterOptions say which adapters run unmerged, and how much room they get.
type AdapterOptions struct {
	Modules []Module
	// Root, unless empty, is the folder from which more may be loaded while serving.
	Root string
	// Autoload lets a request load the folder in Root that it names, once that has stayed the same for Settle.
	Autoload bool
	Settle   time.Duration
	// Slots is how many the device holds, and Capacity how many the host does.
	Slots, Capacity, MaxRank int
	// BaseNames are not for adapters.
	BaseNames []string
}

func (o AdapterOptions) enabled() bool { return len(o.Modules) > 0 || o.Root != "" }

func (o *AdapterOptions) check() error {
	if o.Autoload && o.Root == "" {
		return errors.New("--adapter-autoload needs --adapter-root")
	}
	if !o.enabled() {
		if o.Slots != 0 || o.Capacity != 0 || o.MaxRank != 0 {
			return errors.New("--max-loras, --max-cpu-loras and --max-lora-rank need --lora-modules or --adapter-root")
		}
		return nil
	}
	for _, module := range o.Modules {
		if err := catalog.CheckName(module.Name, o.BaseNames); err != nil {
			return fmt.Errorf("--lora-modules: the name %q %w", module.Name, err)
		}
	}
	most := len(o.Modules)
	if o.Root != "" {
		most = max(most, defaultHostAdapters, o.Slots)
	}
	o.Capacity = cmp.Or(o.Capacity, most)
	if o.Root != "" {
		most = o.Capacity
	}
	// A slot that no adapter could fill would only take memory.
	o.Slots = min(cmp.Or(o.Slots, defaultAdapterSlots), most)
	switch {
	case o.Capacity < len(o.Modules):
		return fmt.Errorf("--max-cpu-loras is %d, but --lora-modules names %d", o.Capacity, len(o.Modules))
	case o.MaxRank > device.MaxAdapterRank:
		return fmt.Errorf("--max-lora-rank is %d: it must be at most %d", o.MaxRank, device.MaxAdapterRank)
	}
	return nil
}
