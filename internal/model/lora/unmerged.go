package lora

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"bora/internal/device"
	"bora/internal/model/arch"
	"bora/internal/model/weights"
)

// ErrTooLarge is wrapped by the error for an adapter past a limit in bytes.
var ErrTooLarge = errors.New("it is too large")

// NeedsMerging names what an adapter does beyond adding low ranks to the layers' matrices.
// It is empty for an adapter that can run unmerged.
func (a *Adapter) NeedsMerging(base arch.Config) string {
	switch {
	case a.config.DoRA:
		return "it is DoRA"
	case a.config.initialize != nil:
		return fmt.Sprintf("its init_lora_weights, %v, changes the base's weights", a.config.Start)
	case len(a.config.layers) > 0:
		return "it has layer_replication"
	}
	outsideLayers := []string{arch.OutputHeadModule, arch.ScoreHeadModule}
	for _, t := range base.Layout().Tables {
		outsideLayers = append(outsideLayers, t.Module.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(a.edits)) {
		switch e := a.edits[name]; {
		case slices.Contains(outsideLayers, name):
			return "it adapts " + name
		case e.bias.Shape != nil:
			return "it has lora_bias"
		case e.rank > device.MaxAdapterRank:
			return fmt.Sprintf("%s has rank %d, and the most is %d", name, e.rank, device.MaxAdapterRank)
		}
	}
	if len(a.replacements) > 0 {
		return "it replaces the tensor " + slices.Min(slices.Collect(maps.Keys(a.replacements)))
	}
	return ""
}

// Updates are an adapter's factors, as a device's slot takes them.
type Updates struct {
	// Modules has one for each module of the layers, in the layout's order.
	Modules []device.Update
	// Rank is the largest of the modules'.
	Rank int
	// Bytes is their host memory.
	Bytes int64
}

// Updates is for an adapter that needs no merging. A limit of 0 is none.
func (a *Adapter) Updates(base arch.Config, maxRank int, maxBytes int64) (u Updates, err error) {
	if err := a.fitEdits(&weights.Draft{Config: base}); err != nil {
		return u, err
	}
	var modules []string
	for _, l := range base.Layout().Linears {
		for i, rows := range l.AdaptableRows() {
			modules = append(modules, l.Modules[i].Name)
			if e := a.edits[l.Modules[i].Name]; e != nil {
				u.Rank, u.Bytes = max(u.Rank, e.rank), u.Bytes+device.AdaptedPart{Rows: rows, Cols: l.Cols}.UpdateBytes(e.rank)
			}
		}
	}
	switch {
	case maxRank > 0 && u.Rank > maxRank:
		return u, fmt.Errorf("it has rank %d, but --max-lora-rank is %d", u.Rank, maxRank)
	case maxBytes > 0 && u.Bytes > maxBytes:
		return u, fmt.Errorf("%w: its weights take %d bytes, and there is room for %d", ErrTooLarge, u.Bytes, maxBytes)
	}
	u.Modules = make([]device.Update, len(modules))
	for i, name := range modules {
		e := a.edits[name]
		if e == nil {
			continue
		}
		if e.a.Shape == nil {
			return u, fmt.Errorf("%s: it has neither lora_A nor lora_B", name)
		}
		if u.Modules[i], err = device.NewUpdate(weights.Floats(e.a), weights.Floats(e.b), e.rank, e.scale); err != nil {
			return u, fmt.Errorf("%s: %w", name, err)
		}
	}
	return u, nil
}
