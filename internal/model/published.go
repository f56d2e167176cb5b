package model

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"

	"github.com/nlpodyssey/safetensors"

	"bora/internal/checkpoint"
	"bora/internal/device"
)

var (
	// wrapperPrefix matches the modules that transformers' classes and releases wrap around the decoder.
	wrapperPrefix = regexp.MustCompile(`^((model|language_model|transformer)\.)+`)
	// unusedTensor matches Mistral3's vision half, and buffers that older releases saved.
	unusedTensor = regexp.MustCompile(`^(vision_tower|multi_modal_projector)\.|rotary_emb\.inv_freq$|\.attn\.(masked_)?bias$`)
)

func canonicalName(name string) string { return wrapperPrefix.ReplaceAllString(name, "") }

var floatTypes = map[safetensors.DType]device.DType{
	safetensors.F32: device.F32, safetensors.F16: device.F16, safetensors.BF16: device.BF16,
}

// tensorMap holds tensors by name.
type tensorMap map[string]checkpoint.Tensor

// checkFloats verifies that a tensor exists, has the shape and holds floats.
func (t tensorMap) checkFloats(name string, shape ...int) error {
	if err := t.checkShape(name, shape); err != nil {
		return err
	}
	if _, ok := floatTypes[t[name].DType]; !ok {
		return fmt.Errorf("the tensor %s has type %v: only BF16, F16 and F32 are supported", name, t[name].DType)
	}
	return nil
}

func (t tensorMap) checkShape(name string, shape []int) error {
	tensor, ok := t[name]
	if !ok {
		return fmt.Errorf("the tensor %s is missing", name)
	}
	if !slices.Equal(tensor.Shape, shape) {
		return fmt.Errorf("the tensor %s has shape %v, but the configuration implies %v", name, tensor.Shape, shape)
	}
	return nil
}

// matrix views a checked tensor of floats. A vector is one row.
func matrix(tensor checkpoint.Tensor) device.Floats {
	part := device.Part{Rows: 1, Data: tensor.Data, DType: floatTypes[tensor.DType]}
	if len(tensor.Shape) == 2 {
		part.Rows = tensor.Shape[0]
	}
	return device.Floats{Cols: tensor.Shape[len(tensor.Shape)-1], Parts: []device.Part{part}}
}

// finiteVector reads gains or biases, which no device checks.
func (t tensorMap) finiteVector(name string) ([]float32, error) {
	values := matrix(t[name]).Float32s()
	if slices.ContainsFunc(values, func(v float32) bool { return math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) }) {
		return nil, fmt.Errorf("the tensor %s holds NaN or infinity", name)
	}
	return values, nil
}

// published is the weights of a checkpoint as transformers saves them.
type published struct {
	config Config
	// tensors have canonical names.
	tensors tensorMap
	// updates are a LoRA adapter's, by module.
	updates map[string]lowRankUpdate
}

func canonicalTensors(raw tensorMap) (tensorMap, error) {
	tensors := tensorMap{}
	for _, name := range slices.Sorted(maps.Keys(raw)) {
		canonical := canonicalName(name)
		if _, seen := tensors[canonical]; seen {
			return nil, fmt.Errorf("the tensor %s is there twice, once as %s", canonical, name)
		}
		if !unusedTensor.MatchString(canonical) {
			tensors[canonical] = raw[name]
		}
	}
	return tensors, nil
}

// check compares the tensors with the configuration, and settles whether the head is tied.
func (p *published) check() error {
	shapes := p.config.publishedShapes()
	embedding, head := p.config.embeddingModule()+".weight", outputHeadModule+".weight"
	switch _, hasHead := p.tensors[head]; {
	case p.config.Classifier:
		delete(p.tensors, head) // Left over from the model that the classifier was trained from.
	case !p.config.tiedHead:
	case !hasHead:
		p.tensors[head] = p.tensors[embedding]
	case p.tensors[embedding].Data == nil:
		p.tensors[embedding] = p.tensors[head] // safetensors keeps either one of two tied tensors.
	default:
		// As in transformers, a head that differs from the embedding outranks the setting.
		p.config.tiedHead = bytes.Equal(p.tensors[head].Data, p.tensors[embedding].Data)
	}
	// An unknown tensor is reported first: it often names the cause of a missing one.
	for _, name := range slices.Sorted(maps.Keys(p.tensors)) {
		if shapes[name] == nil {
			return fmt.Errorf("the tensor %s is not supported: this %s has no place for it", name, p.config.Architecture)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		if err := p.tensors.checkFloats(name, shapes[name]...); err != nil {
			return err
		}
	}
	return nil
}

func (p *published) table(t table) device.Floats {
	return device.Floats{Cols: t.cols, Parts: []device.Part{p.weight(t.module, t.cols, false)}}
}

func (p *published) linear(l linear) (spec device.LinearSpec, err error) {
	spec = l.spec(p.config)
	spec.Floats.Cols = l.cols
	for _, m := range l.modules {
		spec.Floats.Parts = append(spec.Floats.Parts, p.weight(m, l.cols, l.transposed))
		if l.bias {
			bias, err := p.tensors.finiteVector(m.name + ".bias")
			if err != nil {
				return spec, err
			}
			spec.Bias = append(spec.Bias, bias...)
		}
	}
	if spec.Norm != nil {
		spec.Norm.Gain, err = p.tensors.finiteVector(l.norm + ".weight")
		if err == nil && spec.Norm.Centered {
			spec.Norm.Bias, err = p.tensors.finiteVector(l.norm + ".bias")
		}
	}
	return spec, err
}

// weight returns a module's matrix as [rows][cols], in place where it can.
func (p *published) weight(m module, cols int, transposed bool) device.Part {
	part := matrix(p.tensors[m.name+".weight"]).Parts[0]
	if transposed {
		part.Rows = m.rows
		if part.DType == device.F32 {
			part.Data = transpose[[4]byte](part.Data, cols, m.rows)
		} else {
			part.Data = transpose[[2]byte](part.Data, cols, m.rows)
		}
	}
	if update, ok := p.updates[m.name]; ok {
		part = update.addTo(part, cols)
	}
	return part
}

// transpose turns [rows][cols] into [cols][rows], in bands of rows that stay in cache.
func transpose[T [2]byte | [4]byte](data []byte, rows, cols int) []byte {
	const band = 32
	source := fromBytes[T](data)
	result := make([]T, len(source))
	for first := 0; first < rows; first += band {
		for col := range cols {
			for row := first; row < min(first+band, rows); row++ {
				result[col*rows+row] = source[row*cols+col]
			}
		}
	}
	return toBytes(result)
}
