package model

import (
	"fmt"

	"bora/internal/device"
	"bora/quant"
)

// layout lists a model's weights as the forward pass uses them. The names of its
// tables and linears are part of the stored format; those of the modules are
// transformers', without the prefix that canonicalName removes.
type layout struct {
	// tables has the token embedding and then, if they are learned, the positions.
	tables []table
	// linears has each layer's linearsPerLayer, in order, and then the head.
	linears []linear
}

const linearsPerLayer = 4

// module is a transformers module with a weight matrix.
type module struct {
	name string
	rows int
}

type table struct {
	name   string
	module module
	cols   int
}

type linearRole int

const (
	inLayer linearRole = iota
	outputHead
	scoreHead
)

// linear is one matrix product, with what a back end fuses into it.
type linear struct {
	name string
	role linearRole
	// modules are stacked into the matrix's rows.
	modules []module
	cols    int
	// transposed is for GPT-2's Conv1D, whose weight is [cols][rows].
	transposed bool
	// norm is the module that normalizes the input, if one does.
	norm       string
	bias       bool
	activation device.Activation
	accumulate bool
}

func (l linear) rows() int {
	rows := 0
	for _, m := range l.modules {
		rows += m.rows
	}
	return rows
}

// profile is the format of this matrix in a model of the given profile. The
// heads' errors reach the result undamped, so they keep more bits.
func (l linear) profile(model quant.Profile) quant.Profile {
	switch {
	case l.role == scoreHead:
		return quant.None
	case l.role == outputHead && model == quant.Q4:
		return quant.S0
	}
	return model
}

// spec returns everything but the weights, biases and gains.
func (l linear) spec(c Config) device.LinearSpec {
	spec := device.LinearSpec{Activation: l.activation, Accumulate: l.accumulate}
	if l.norm != "" {
		spec.Norm = &device.Norm{Epsilon: c.epsilon, Centered: c.gpt2}
	}
	return spec
}

const (
	outputHeadModule = "lm_head"
	scoreHeadModule  = "score"
)

func (c Config) embeddingModule() string {
	if c.gpt2 {
		return "wte"
	}
	return "embed_tokens"
}

func (c Config) layout() layout {
	l := layout{tables: []table{{"embedding", module{c.embeddingModule(), c.Vocabulary}, c.Hidden}}}
	layer, finalNorm := c.llamaLayer, "norm"
	if c.gpt2 {
		l.tables = append(l.tables, table{"positions", module{"wpe", c.MaxPositions}, c.Hidden})
		layer, finalNorm = c.gpt2Layer, "ln_f"
	}
	for i := range c.Layers {
		qkv, out, up, down := layer(i)
		qkv.name, qkv.cols, qkv.bias = "qkv", c.Hidden, c.attentionBias
		out.name, out.cols, out.bias, out.accumulate = "out", c.Heads*c.HeadDim, c.attentionBias, true
		up.name, up.cols, up.bias = "up", c.Hidden, c.mlpBias
		down.name, down.cols, down.bias, down.accumulate = "down", c.Intermediate, c.mlpBias, true
		for _, part := range [linearsPerLayer]linear{qkv, out, up, down} {
			part.name, part.transposed = fmt.Sprintf("layers.%d.%s", i, part.name), c.gpt2
			l.linears = append(l.linears, part)
		}
	}
	head := linear{name: "head", role: outputHead, modules: []module{{outputHeadModule, c.Vocabulary}}, cols: c.Hidden, norm: finalNorm}
	if c.Classifier {
		head.role, head.modules = scoreHead, []module{{scoreHeadModule, c.Labels}}
	}
	l.linears = append(l.linears, head)
	return l
}

func (c Config) llamaLayer(index int) (qkv, out, up, down linear) {
	prefix := fmt.Sprintf("layers.%d.", index)
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	qkv.norm = prefix + "input_layernorm"
	qkv.modules = []module{{prefix + "self_attn.q_proj", queries}, {prefix + "self_attn.k_proj", keys}, {prefix + "self_attn.v_proj", keys}}
	out.modules = []module{{prefix + "self_attn.o_proj", c.Hidden}}
	up.norm, up.activation = prefix+"post_attention_layernorm", device.SwiGLU
	up.modules = []module{{prefix + "mlp.gate_proj", c.Intermediate}, {prefix + "mlp.up_proj", c.Intermediate}}
	down.modules = []module{{prefix + "mlp.down_proj", c.Hidden}}
	return qkv, out, up, down
}

func (c Config) gpt2Layer(index int) (qkv, out, up, down linear) {
	prefix := fmt.Sprintf("h.%d.", index)
	qkv.norm, qkv.modules = prefix+"ln_1", []module{{prefix + "attn.c_attn", 3 * c.Hidden}}
	out.modules = []module{{prefix + "attn.c_proj", c.Hidden}}
	up.norm, up.activation = prefix+"ln_2", device.GELU
	up.modules = []module{{prefix + "mlp.c_fc", c.Intermediate}}
	down.modules = []module{{prefix + "mlp.c_proj", c.Hidden}}
	return qkv, out, up, down
}

// publishedShapes returns the shape of each tensor of an untied transformers checkpoint.
func (c Config) publishedShapes() map[string][]int {
	shapes := map[string][]int{}
	layout := c.layout()
	for _, t := range layout.tables {
		shapes[t.module.name+".weight"] = []int{t.module.rows, t.cols}
	}
	for _, l := range layout.linears {
		for _, m := range l.modules {
			shapes[m.name+".weight"] = []int{m.rows, l.cols}
			if l.transposed {
				shapes[m.name+".weight"] = []int{l.cols, m.rows}
			}
			if l.bias {
				shapes[m.name+".bias"] = []int{m.rows}
			}
		}
		if l.norm != "" {
			shapes[l.norm+".weight"] = []int{l.cols}
			if c.gpt2 {
				shapes[l.norm+".bias"] = []int{l.cols}
			}
		}
	}
	return shapes
}

// countParameters counts a tied head once, as transformers does.
func (c Config) countParameters() int64 {
	var total int64
	for name, shape := range c.publishedShapes() {
		if c.tiedHead && name == outputHeadModule+".weight" {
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
