package weights

import (
	"encoding/binary"
	"fmt"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model/arch"
	"bora/internal/model/configjson"
	"bora/internal/storedmark"
	"bora/quant"
)

// This file is the stored format, which docs/checkpoints.md describes. Every
// later release must read it: a change needs a new version, and new samples in
// testdata beside the old ones.
const (
	storedVersion = 1

	rotationBlockSuffix = ".rotation_block"
)

// storedInfo is the quantization_config of a stored checkpoint's config.json.
type storedInfo struct {
	storedmark.Mark
	Version    int           `json:"format_version"`
	Profile    quant.Profile `json:"profile"`
	Parameters int64         `json:"num_parameters"`
}

func parseStoredInfo(version int, object configjson.Object) (info storedInfo, err error) {
	switch {
	case version > storedVersion:
		return info, fmt.Errorf("this checkpoint has format version %d, and this Bora reads up to version %d: upgrade Bora, or quantize the original again", version, storedVersion)
	case version < 1:
		return info, fmt.Errorf("quantization_config has format_version %d, which Bora never wrote", version)
	}
	if err := object.Decode(&info); err != nil {
		return info, err
	}
	_, err = quant.ParseProfile(string(info.Profile))
	return info, err
}

// field ties one stored tensor to the slice that holds it in memory.
type field struct {
	name  string
	dtype checkpoint.DType
	shape []int
	get   func() []byte
	set   func([]byte)
}

func newField[T any](name string, dtype checkpoint.DType, values *[]T, shape ...int) field {
	return field{
		name: name, dtype: dtype, shape: shape,
		get: func() []byte { return toBytes(*values) },
		set: func(data []byte) { *values = fromBytes[T](data) },
	}
}

// storedFields lists a linear's tensors, for reading and writing alike. The
// spec needs its Norm, and Stored with its profile and sizes.
func storedFields(l arch.Linear, spec *device.LinearSpec) []field {
	m := spec.Stored
	rows, k := m.Rows, m.PaddedCols()
	var fields []field
	switch m.Profile {
	case quant.None:
		fields = append(fields, newField(l.Name+".half", checkpoint.F16, &m.Half, rows, k))
	case quant.S0:
		fields = append(fields, newField(l.Name+".int8", checkpoint.I8, &m.Int8, rows, k))
	case quant.Q4:
		fields = append(fields,
			newField(l.Name+".codes", checkpoint.U8, &m.Codes, rows, k/2),
			newField(l.Name+".steps", checkpoint.U8, &m.Steps, rows, k/quant.GroupSize/2),
			newField(l.Name+".offsets", checkpoint.I8, &m.Offsets, rows, k/quant.GroupSize))
	}
	if m.Profile != quant.None {
		fields = append(fields,
			newField(l.Name+".input_scale", checkpoint.F32, &m.InputScale, k),
			newField(l.Name+".row_scale", checkpoint.F32, &m.RowScale, rows),
			field{
				name: l.Name + rotationBlockSuffix, dtype: checkpoint.I32, shape: []int{1},
				get: func() []byte { return binary.LittleEndian.AppendUint32(nil, uint32(m.RotationBlock)) },
				set: func(data []byte) { m.RotationBlock = int(binary.LittleEndian.Uint32(data)) },
			})
	}
	if l.Bias {
		fields = append(fields, newField(l.Name+".bias", checkpoint.F32, &spec.Bias, rows))
	}
	if spec.Norm != nil {
		fields = append(fields, newField(l.Name+".norm_gain", checkpoint.F32, &spec.Norm.Gain, l.Cols))
		if spec.Norm.Centered {
			fields = append(fields, newField(l.Name+".norm_bias", checkpoint.F32, &spec.Norm.Bias, l.Cols))
		}
	}
	return fields
}

// stored is the weights of a checkpoint that Quantize wrote.
type stored struct {
	config  arch.Config
	profile quant.Profile
	tensors Tensors
	scratch *scratch
}

func (s *stored) emptySpec(l arch.Linear) device.LinearSpec {
	spec := l.Spec(s.config)
	spec.Stored = &quant.Matrix{Profile: l.Profile(s.profile), Rows: l.Rows(), Cols: l.Cols}
	return spec
}

// check verifies the tensors' names, types and shapes, and completes the
// configuration. Values are checked as they are loaded, when they must be read anyway.
func (s *stored) check() (err error) {
	for i, l := range s.config.Layout().Linears[:arch.LinearsPerLayer] {
		// An adapter may have added biases that the family lacks.
		if _, ok := s.tensors[l.Name+".bias"]; ok {
			s.config.Biases[i] = true
		}
	}
	layout := s.config.Layout()
	expected := len(layout.Tables) + len(layout.HeadGains)
	for _, g := range layout.HeadGains {
		if err := s.tensors.CheckFloats(g.Name, s.config.HeadDim); err != nil {
			return err
		}
	}
	for _, t := range layout.Tables {
		if err := s.tensors.CheckFloats(t.Name, t.Module.Rows, t.Cols); err != nil {
			return err
		}
	}
	for _, l := range layout.Linears {
		for _, f := range storedFields(l, new(s.emptySpec(l))) {
			if err := s.tensors.CheckShape(f.name, f.shape); err != nil {
				return err
			}
			if dtype := s.tensors[f.name].DType; dtype != f.dtype {
				return fmt.Errorf("the tensor %s has type %v, not %v", f.name, dtype, f.dtype)
			}
			expected++
		}
	}
	if len(s.tensors) != expected {
		return fmt.Errorf("there are %d tensors, but the configuration implies %d", len(s.tensors), expected)
	}
	s.config.HeadNorms, err = s.tensors.headNorms(s.config, func(g arch.HeadGain) string { return g.Name })
	return err
}

func (s *stored) inputs() (groups [][]checkpoint.Tensor) {
	layout := s.config.Layout()
	for _, t := range layout.Tables {
		groups = append(groups, []checkpoint.Tensor{s.tensors[t.Name]})
	}
	for _, l := range layout.Linears {
		var group []checkpoint.Tensor
		for _, f := range storedFields(l, new(s.emptySpec(l))) {
			group = append(group, s.tensors[f.name])
		}
		groups = append(groups, group)
	}
	return groups
}

func (s *stored) Table(t arch.Table) device.Floats { return matrix(s.tensors[t.Name]) }

func (s *stored) Linear(l arch.Linear) (device.LinearSpec, error) {
	spec := s.emptySpec(l)
	for _, f := range storedFields(l, &spec) {
		data, err := s.read(f)
		if err != nil {
			return spec, err
		}
		f.set(data)
	}
	return spec, spec.Stored.Validate()
}

// read copies a field out of its file. Vectors get memory of their own, which a back end may keep.
func (s *stored) read(f field) ([]byte, error) {
	if f.dtype != checkpoint.F32 {
		return s.scratch.read(s.tensors[f.name])
	}
	values, err := s.tensors.finiteVector(f.name)
	return toBytes(values), err
}
