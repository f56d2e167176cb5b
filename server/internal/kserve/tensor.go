package kserve

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"bora/internal/predict"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/kserve/oippb"
)

// The model's signature in V2.
const (
	inputName  = "text_input"
	outputName = "text_output"
	bytesType  = "BYTES"
)

const (
	// lengthBytes is the size of the little-endian length before a raw element.
	lengthBytes   = 4
	maxDimensions = 8
	// maxTensors bounds the reading of a request, of which only one can be right.
	maxTensors = 16
)

// The protocol's messages have the same field names in JSON, so these serve HTTP too.

func (p protocol) describeServer() *oippb.ServerMetadataResponse {
	return &oippb.ServerMetadataResponse{Name: "bora", Version: p.gate.Version, Extensions: []string{"binary_tensor_data", "generate"}}
}

func describeModel(name string) *oippb.ModelMetadataResponse {
	texts := func(name string) []*oippb.ModelMetadataResponse_TensorMetadata {
		return []*oippb.ModelMetadataResponse_TensorMetadata{{Name: name, Datatype: bytesType, Shape: []int64{-1}}}
	}
	return &oippb.ModelMetadataResponse{Name: name, Versions: []string{onlyVersion}, Platform: "bora", Inputs: texts(inputName), Outputs: texts(outputName)}
}

// tensor is an input, however it travelled.
type tensor struct {
	name, datatype string
	shape          []int64
	elements       []string
}

var errOneInput = fault.Invalid("inputs", "must hold one tensor, %s; settings go in parameters", inputName)

// checkHeader comes before the elements are read, which only BYTES makes possible.
func (t *tensor) checkHeader() error {
	if t.name != inputName {
		return fault.Invalid("inputs", "no input is named %q; the model takes %s", fault.Clip(t.name), inputName)
	}
	if t.datatype != bytesType {
		return fault.Invalid(inputName, "datatype is %q, but must be %s", fault.Clip(t.datatype), bytesType)
	}
	return nil
}

var errTooManyElements = fault.Invalid(inputName, "is over the limit of %d elements", gate.MaxPrompts)

// inputs checks the elements against the shape.
func (t *tensor) inputs() ([]predict.Input, error) {
	if len(t.shape) > maxDimensions {
		return nil, fault.Invalid(inputName, "shape is over the limit of %d dimensions", maxDimensions)
	}
	count := int64(1)
	for _, size := range t.shape {
		if size < 0 {
			return nil, fault.Invalid(inputName, "shape %v has a negative size", t.shape)
		}
		if size > gate.MaxPrompts || count*size > gate.MaxPrompts {
			return nil, errTooManyElements
		}
		count *= size
	}
	if count != int64(len(t.elements)) {
		return nil, fault.Invalid(inputName, "shape %v needs %d elements, but the data has %d", t.shape, count, len(t.elements))
	}
	inputs := make([]predict.Input, count)
	for i := range inputs {
		if !utf8.ValidString(t.elements[i]) {
			return nil, fault.Invalid(inputName, "element %d is not UTF-8", i)
		}
		inputs[i].Text = &t.elements[i]
	}
	return inputs, nil
}

func checkOutput(name string) error {
	if name != outputName {
		return fault.Invalid("outputs", "no output is named %q; the model gives %s", fault.Clip(name), outputName)
	}
	return nil
}

// splitRaw parses a raw BYTES tensor.
func splitRaw(raw []byte) ([]string, error) {
	var elements []string
	for len(raw) > 0 {
		if len(elements) == gate.MaxPrompts {
			return nil, errTooManyElements
		}
		if len(raw) < lengthBytes {
			return nil, fault.Invalid(inputName, "the raw data ends inside the length of element %d", len(elements))
		}
		length := binary.LittleEndian.Uint32(raw)
		raw = raw[lengthBytes:]
		if uint64(length) > uint64(len(raw)) {
			return nil, fault.Invalid(inputName, "element %d has length %d, past the end of the raw data", len(elements), length)
		}
		elements, raw = append(elements, string(raw[:length])), raw[length:]
	}
	return elements, nil
}

// joinRaw is the inverse of splitRaw.
func joinRaw(elements []string) []byte {
	var raw []byte
	for _, element := range elements {
		raw = append(binary.LittleEndian.AppendUint32(raw, uint32(len(element))), element...)
	}
	return raw
}

// readScalars reads the parameters of an infer call. The protocol gives them no
// lists, and over gRPC no floats either, so a string may hold one as JSON.
func (s *parameters) readScalars(o *decode.Object) {
	// A hint for decoding tensors, which MLServer's clients add.
	o.Ignore("content_type")
	decode.UnquoteSettings(o)
	s.read(o)
}

// parameters are what an infer response says besides its tensor: strings and booleans, since the
// protocol has no lists there.
func (a answers) parameters() (map[string]any, error) {
	details, err := json.Marshal(a.Details)
	parameters := map[string]any{"details": string(details)}
	if a.RankingFallback != "" {
		parameters["ranking_fallback"] = strings.ToValidUTF8(a.RankingFallback, "")
	}
	if a.Truncated {
		parameters["truncated"] = true
	}
	return parameters, err
}
