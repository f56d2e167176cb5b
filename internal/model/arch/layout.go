package arch

import (
	"fmt"
	"strconv"
	"strings"

	"bora/internal/device"
	"bora/quant"
)

// Layout lists a model's weights as the forward pass uses them. The names of its
// tables and linears are part of the stored format; those of the modules are
// transformers', without the prefix that weights.CanonicalName removes.
type Layout struct {
	// Tables has the token embedding and then, if they are learned, the positions.
	Tables []Table
	// Linears has each layer's linearsPerLayer, in order, and then the head.
	Linears []Linear
	// HeadGains is empty, or has each layer's for queries and then for keys.
	HeadGains []HeadGain
}

// LinearsPerLayer counts qkv, out, up and down.
const LinearsPerLayer = 4

// Module is a transformers module with a weight matrix.
type Module struct {
	Name string
	Rows int
}

// Table is an embedding, of tokens or of positions.
type Table struct {
	Name   string
	Module Module
	Cols   int
}

// HeadGain is the weight of a norm that each attention head passes through.
type HeadGain struct {
	Name, Module string
}

// Role is a linear's place in the model.
type Role int

const (
	InLayer Role = iota
	OutputHead
	ScoreHead
)

// Linear is one matrix product, with what a back end fuses into it.
type Linear struct {
	Name string
	Role Role
	// Modules are stacked into the matrix's rows.
	Modules []Module
	Cols    int
	// Transposed is for GPT-2's Conv1D, whose weight is [cols][rows].
	Transposed bool
	// Norm is the module that normalizes the input, if one does.
	Norm       string
	Bias       bool
	activation device.Activation
	Accumulate bool
}

// Rows counts those of all the modules.
func (l Linear) Rows() int {
	rows := 0
	for _, m := range l.Modules {
		rows += m.Rows
	}
	return rows
}

// Profile is the format of this matrix in a model of the given profile. The
// heads' errors reach the result undamped, so they keep more bits.
func (l Linear) Profile(model quant.Profile) quant.Profile {
	switch {
	case l.Role == ScoreHead:
		return quant.None
	case l.Role == OutputHead && model == quant.Q4:
		return quant.S0
	}
	return model
}

// AdaptableRows is device.LinearSpec.Adaptable.
func (l Linear) AdaptableRows() (rows []int) {
	if l.Role == InLayer {
		for _, m := range l.Modules {
			rows = append(rows, m.Rows)
		}
	}
	return rows
}

// Spec returns everything but the weights, biases and gains.
func (l Linear) Spec(c Config) device.LinearSpec {
	spec := device.LinearSpec{Activation: l.activation, Accumulate: l.Accumulate}
	if l.Norm != "" {
		spec.Norm = &device.Norm{Epsilon: c.Epsilon, Centered: c.family.layerNorms}
	}
	return spec
}

// The heads of a generator and of a classifier, in every family.
const (
	OutputHeadModule = "lm_head"
	ScoreHeadModule  = "score"
)

// Layout lists the model's weights.
func (c Config) Layout() Layout {
	family := c.family
	l := Layout{Tables: []Table{{"embedding", Module{family.embedding, c.Vocabulary}, c.Hidden}}}
	if family.positions != "" {
		l.Tables = append(l.Tables, Table{"positions", Module{family.positions, c.MaxPositions}, c.Hidden})
	}
	for i := range c.Layers {
		stored, prefix := fmt.Sprintf("layers.%d.", i), c.LayerPrefix(i)
		for j, part := range c.layerLinears(prefix) {
			part.Name, part.Bias, part.Transposed = stored+part.Name, c.Biases[j], family.transposed
			l.Linears = append(l.Linears, part)
		}
		if family.headNorms {
			l.HeadGains = append(l.HeadGains,
				HeadGain{stored + "query_gain", prefix + "self_attn.q_norm"}, HeadGain{stored + "key_gain", prefix + "self_attn.k_norm"})
		}
	}
	head := Linear{Name: "head", Role: OutputHead, Modules: []Module{{OutputHeadModule, c.Vocabulary}}, Cols: c.Hidden, Norm: family.finalNorm}
	if c.Classifier {
		head.Role, head.Modules = ScoreHead, []Module{{ScoreHeadModule, c.Labels}}
	}
	l.Linears = append(l.Linears, head)
	return l
}

// EmbeddingModule names the table of tokens.
func (c Config) EmbeddingModule() string { return c.family.embedding }

// LayerPrefix begins the name of each module of a layer.
func (c Config) LayerPrefix(index int) string { return fmt.Sprintf("%s.%d.", c.family.layers, index) }

// SplitLayer is the inverse of LayerPrefix. The index is -1 for a name outside the layers.
func (c Config) SplitLayer(name string) (index int, rest string) {
	if parts := strings.SplitN(name, ".", 3); len(parts) == 3 && parts[0] == c.family.layers {
		if index, err := strconv.Atoi(parts[1]); err == nil {
			return index, parts[2]
		}
	}
	return -1, name
}

func (c Config) layerLinears(prefix string) [LinearsPerLayer]Linear {
	d, queries, keys := c.family, c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	stack := func(names []string, rows ...int) (modules []Module) {
		for i, name := range names {
			modules = append(modules, Module{prefix + name, rows[i]})
		}
		return modules
	}
	qkvRows := []int{queries, keys, keys}
	if len(d.qkv) == 1 {
		qkvRows = []int{queries + 2*keys}
	}
	return [...]Linear{
		{Name: "qkv", Modules: stack(d.qkv, qkvRows...), Cols: c.Hidden, Norm: prefix + d.attentionNorm},
		{Name: "out", Modules: []Module{{prefix + d.out, c.Hidden}}, Cols: queries, Accumulate: true},
		{Name: "up", Modules: stack(d.up, c.Intermediate, c.Intermediate), Cols: c.Hidden, Norm: prefix + d.mlpNorm, activation: d.activation},
		{Name: "down", Modules: []Module{{prefix + d.down, c.Hidden}}, Cols: c.Intermediate, Accumulate: true},
	}
}

// PublishedShapes returns the shape of each tensor of an untied transformers checkpoint.
func (c Config) PublishedShapes() map[string][]int {
	shapes := map[string][]int{}
	layout := c.Layout()
	for _, t := range layout.Tables {
		shapes[t.Module.Name+".weight"] = []int{t.Module.Rows, t.Cols}
	}
	for _, l := range layout.Linears {
		for _, m := range l.Modules {
			shapes[m.Name+".weight"] = []int{m.Rows, l.Cols}
			if l.Transposed {
				shapes[m.Name+".weight"] = []int{l.Cols, m.Rows}
			}
			if l.Bias {
				shapes[m.Name+".bias"] = []int{m.Rows}
			}
		}
		if l.Norm != "" {
			shapes[l.Norm+".weight"] = []int{l.Cols}
			if c.family.layerNorms {
				shapes[l.Norm+".bias"] = []int{l.Cols}
			}
		}
	}
	for _, g := range layout.HeadGains {
		shapes[g.Module+".weight"] = []int{c.HeadDim}
	}
	return shapes
}

// CountParameters counts a tied head once, as transformers does.
func (c Config) CountParameters() int64 {
	var total int64
	for name, shape := range c.PublishedShapes() {
		if c.TiedHead && name == OutputHeadModule+".weight" {
			continue
		}
		count := int64(1)
		for _, size := range shape {
			count *= int64(size)
		}
		total += count
	}
	return total
}
