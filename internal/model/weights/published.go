package weights

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model/arch"
)

var (
	// wrapperPrefix matches the modules that transformers' classes and releases wrap around the decoder.
	wrapperPrefix = regexp.MustCompile(`^((model|language_model|transformer)\.)+`)
	// unusedTensor matches Mistral3's vision half, buffers that older releases
	// saved, and the scales with which other servers hold activations in FP8.
	unusedTensor = regexp.MustCompile(`^(vision_tower|multi_modal_projector)\.|rotary_emb\.inv_freq$|\.attn\.(masked_)?bias$` +
		`|\.((input|output|activation|q|k|v|kv|prob)_scale|input_scale_ub|qscale_act)$`)
)

// CanonicalName is the name of a tensor or module as arch.Layout has it.
func CanonicalName(name string) string { return wrapperPrefix.ReplaceAllString(name, "") }

// Unused says that the language model has no need of the tensor with this canonical name.
func Unused(name string) bool { return unusedTensor.MatchString(name) }

const headWeight = arch.OutputHeadModule + ".weight"

// Draft is a published checkpoint whose tensors have yet to be checked against its
// configuration. An adapter may change any of it.
type Draft struct {
	Config arch.Config
	// Tensors have canonical names.
	Tensors Tensors
	// Edits are by module.
	Edits map[string]Edit
}

// Edit changes a module's matrix as it is read, so that only one is held at a time.
type Edit interface {
	// AddedRows is the number of rows that Apply appends.
	AddedRows() int
	Apply(weight device.Part, cols int) device.Part
}

// published is the weights of a checkpoint as transformers saves them.
type published struct {
	Draft
	// scales are by the first byte of their FP8 weight, which may have several names.
	scales map[*byte]fp8Scales
}

// newPublished settles whether the head is tied. The tensors have yet to be checked.
func newPublished(config arch.Config, raw Tensors, fp8 fp8Format) (*published, error) {
	p := &published{Draft: Draft{Config: config, Tensors: Tensors{}}, scales: map[*byte]fp8Scales{}}
	for _, name := range slices.Sorted(maps.Keys(raw)) {
		canonical := CanonicalName(name)
		if _, seen := p.Tensors[canonical]; seen {
			return nil, fmt.Errorf("the tensor %s is there twice, once as %s", canonical, name)
		}
		if !Unused(canonical) {
			p.Tensors[canonical] = raw[name]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Tensors)) {
		module, isWeight := strings.CutSuffix(name, ".weight")
		if tensor := p.Tensors[name]; isWeight && isFP8(tensor.DType) && len(tensor.Shape) == 2 && len(tensor.Data) > 0 {
			var err error
			if p.scales[&tensor.Data[0]], err = fp8.takeScales(p.Tensors, module, tensor.Shape); err != nil {
				return nil, err
			}
		}
	}
	p.tieHead()
	return p, nil
}

func (p *published) embeddingWeight() string { return p.Config.EmbeddingModule() + ".weight" }

func (p *published) tieHead() {
	embedding, hasEmbedding := p.Tensors[p.embeddingWeight()]
	switch head, hasHead := p.Tensors[headWeight]; {
	case !p.Config.TiedHead:
	case hasEmbedding && hasHead:
		// As in transformers, a head that differs from the embedding outranks the setting.
		p.Config.TiedHead = bytes.Equal(head.Data, embedding.Data)
	case hasEmbedding:
		p.Tensors[headWeight] = embedding
	case hasHead:
		p.Tensors[p.embeddingWeight()] = head // safetensors keeps either one of two tied tensors.
	}
	if p.Config.Classifier {
		delete(p.Tensors, headWeight) // Left over from the model that the classifier was trained from.
		p.Config.TiedHead = false
	}
}

func (p *published) scalesOf(weight checkpoint.Tensor) (scales fp8Scales, ok bool) {
	if len(weight.Data) > 0 {
		scales, ok = p.scales[&weight.Data[0]]
	}
	return scales, ok
}

// check compares the tensors with the configuration, and completes the latter.
// It returns the names of the tensors beside the model, such as a value head's,
// which transformers skips too.
func (p *published) check() (skipped []string, err error) {
	shapes := p.Config.PublishedShapes()
	// An unknown tensor is reported first: it often names the cause of a missing one.
	for _, name := range slices.Sorted(maps.Keys(p.Tensors)) {
		if shapes[name] != nil {
			continue
		}
		// Within a module that runs, such as the bias of a head, it would have changed the result.
		module, _, _ := strings.Cut(name, ".")
		if layer, _ := p.Config.SplitLayer(name); layer >= 0 && layer < p.Config.Layers || shapes[module+".weight"] != nil {
			return nil, fmt.Errorf("the tensor %s is not supported: this %s has no place for it; if the model runs without it, delete it from the file", name, p.Config.Architecture)
		}
		skipped = append(skipped, name)
	}
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		shape := shapes[name]
		if e := p.Edits[strings.TrimSuffix(name, ".weight")]; e != nil {
			shape[0] -= e.AddedRows()
		}
		if _, scaled := p.scalesOf(p.Tensors[name]); scaled {
			err = p.Tensors.CheckShape(name, shape)
		} else {
			err = p.Tensors.CheckFloats(name, shape...)
		}
		if err != nil {
			return skipped, err
		}
	}
	p.Config.HeadNorms, err = p.Tensors.headNorms(p.Config, func(g arch.HeadGain) string { return g.Module + ".weight" })
	return skipped, err
}

func (p *published) inputs() (groups [][]checkpoint.Tensor) {
	add := func(modules ...arch.Module) {
		var group []checkpoint.Tensor
		for _, m := range modules {
			group = append(group, p.Tensors[m.Name+".weight"])
		}
		groups = append(groups, group)
	}
	layout := p.Config.Layout()
	for _, t := range layout.Tables {
		add(t.Module)
	}
	for _, l := range layout.Linears {
		add(l.Modules...)
	}
	return groups
}

func (p *published) Table(t arch.Table) device.Floats {
	return device.Floats{Cols: t.Cols, Parts: []device.Part{p.weight(t.Module, t.Cols, false)}}
}

func (p *published) Linear(l arch.Linear) (spec device.LinearSpec, err error) {
	spec = l.Spec(p.Config)
	spec.Floats.Cols = l.Cols
	for _, m := range l.Modules {
		spec.Floats.Parts = append(spec.Floats.Parts, p.weight(m, l.Cols, l.Transposed))
		if l.Bias {
			bias, err := p.Tensors.finiteVector(m.Name + ".bias")
			if err != nil {
				return spec, err
			}
			spec.Bias = append(spec.Bias, bias...)
		}
	}
	if spec.Norm != nil {
		spec.Norm.Gain, err = p.Tensors.finiteVector(l.Norm + ".weight")
		if err == nil && spec.Norm.Centered {
			spec.Norm.Bias, err = p.Tensors.finiteVector(l.Norm + ".bias")
		}
	}
	return spec, err
}

// weight returns a module's matrix as [rows][cols], in place where it can.
func (p *published) weight(m arch.Module, cols int, transposed bool) device.Part {
	tensor := p.Tensors[m.Name+".weight"]
	if scales, ok := p.scalesOf(tensor); ok {
		tensor = scales.apply(tensor)
	}
	part := matrix(tensor).Parts[0]
	if transposed {
		part.Rows = m.Rows
		if part.DType == device.F32 {
			part.Data = transpose[[4]byte](part.Data, cols, m.Rows)
		} else {
			part.Data = transpose[[2]byte](part.Data, cols, m.Rows)
		}
	}
	if e := p.Edits[m.Name]; e != nil {
		part = e.Apply(part, cols)
	}
	return part
}
