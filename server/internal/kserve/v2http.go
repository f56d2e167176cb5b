package kserve

import (
	"strconv"
	"strings"

	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

// jsonLengthHeader gives the length of a body's JSON, when raw tensors follow it.
const jsonLengthHeader = "Inference-Header-Content-Length"

// probe answers with a failing status unless check passes: clients read no further.
func probe(key string, check func() error) func(*web.Exchange) error {
	return func(x *web.Exchange) error {
		if err := check(); err != nil {
			return err
		}
		return x.JSON(map[string]bool{key: true})
	}
}

// named resolves the path's NAME or NAME/versions/VERSION for handle.
func (p protocol) named(handle func(x *web.Exchange, model gate.Model) error) func(*web.Exchange) error {
	return func(x *web.Exchange) error {
		name, version, _ := strings.Cut(x.Placeholder, "/versions/")
		model, err := p.resolve(x.Context(), name, version)
		if err != nil {
			return err
		}
		return handle(x, model)
	}
}

func (p protocol) serverMetadata(x *web.Exchange) error { return x.JSON(p.describeServer()) }

func modelMetadata(x *web.Exchange, model gate.Model) error { return x.JSON(describeModel(model.Name)) }

func (p protocol) listModels(x *web.Exchange) error {
	return x.JSON(map[string][]string{"models": p.gate.ListedNames()})
}

func (p protocol) modelReady(x *web.Exchange, model gate.Model) error {
	if err := p.gate.Ready(); err != nil {
		return err
	}
	return x.JSON(map[string]any{"name": model.Name, "ready": true})
}

// inferRequest is the JSON part of an infer call.
type inferRequest struct {
	id       string
	settings parameters
	inputs   []tensor
	outputs  []string
	// rawSize, unless nil, says that the input's data follows the JSON.
	rawSize   *int
	rawOutput bool
}

func (r *inferRequest) read(body *decode.Object, model string) {
	// KServe's client sends both.
	body.Repeats(model, "model_name")
	body.Repeats(onlyVersion, "model_version")
	r.id = decode.Or(body.Take("id").Text(), "")
	body.Take("parameters").Object(func(o *decode.Object) {
		r.rawOutput = decode.Or(o.Take("binary_data_output").Bool(), false)
		r.settings.readScalars(o)
	})
	body.Require("inputs").Each(maxTensors, func(input decode.Value) { input.Object(r.readInput) })
	body.Take("outputs").Each(maxTensors, func(output decode.Value) {
		output.Object(func(o *decode.Object) {
			r.outputs = append(r.outputs, decode.Or(o.Require("name").Text(), ""))
			o.Take("parameters").Object(func(o *decode.Object) {
				r.rawOutput = decode.Or(o.Take("binary_data").Bool(), r.rawOutput)
			})
		})
	})
}

func (r *inferRequest) readInput(o *decode.Object) {
	input := tensor{name: decode.Or(o.Require("name").Text(), ""), datatype: decode.Or(o.Require("datatype").Text(), "")}
	o.Require("shape").Each(maxDimensions, func(size decode.Value) { input.shape = append(input.shape, decode.Or(size.Int64(), 0)) })
	o.Take("parameters").Object(func(o *decode.Object) {
		o.Ignore("content_type")
		r.rawSize = o.Take("binary_data_size").Int()
	})
	if data := o.Take("data"); r.rawSize != nil && data.IsSet() {
		data.Fail("cannot be given together with binary_data_size")
	} else if r.rawSize == nil && input.checkHeader() == nil {
		input.flatten(data.Required(), maxDimensions)
	}
	r.inputs = append(r.inputs, input)
}

// flatten reads data, which may be flat or nested like the shape.
func (t *tensor) flatten(data decode.Value, depth int) {
	data.Each(gate.MaxPrompts, func(element decode.Value) {
		switch {
		case len(t.elements) == gate.MaxPrompts:
			element.Fail("%s", errTooManyElements.Reason)
		case element.IsList() && depth > 1:
			t.flatten(element, depth-1)
		default:
			t.elements = append(t.elements, decode.Or(element.Text(), ""))
		}
	})
}

// readInfer reads a body of JSON, and of the raw tensor after it, if any.
func readInfer(x *web.Exchange, model string) (*inferRequest, error) {
	body, err := x.Body()
	if err != nil {
		return nil, err
	}
	jsonLength := len(body)
	if header := x.Request.Header.Get(jsonLengthHeader); header != "" {
		if jsonLength, err = strconv.Atoi(header); err != nil || jsonLength <= 0 || jsonLength > len(body) {
			return nil, fault.Invalid(jsonLengthHeader, "must be a number from 1 to the body's length, %d", len(body))
		}
	}
	request := &inferRequest{}
	if err := x.DecodeBytes(body[:jsonLength], func(o *decode.Object) { request.read(o, model) }); err != nil {
		return nil, err
	}
	if len(request.inputs) != 1 {
		return nil, errOneInput
	}
	if err := request.inputs[0].checkHeader(); err != nil {
		return nil, err
	}
	for _, name := range request.outputs {
		if err := checkOutput(name); err != nil {
			return nil, err
		}
	}
	raw := body[jsonLength:]
	if size := decode.Or(request.rawSize, 0); size != len(raw) {
		return nil, fault.Invalid("binary_data_size", "is %d, but %d bytes follow the JSON", size, len(raw))
	}
	if request.rawSize != nil {
		request.inputs[0].elements, err = splitRaw(raw)
	}
	return request, err
}

type inferResponse struct {
	ModelName    string         `json:"model_name"`
	ModelVersion string         `json:"model_version"`
	ID           string         `json:"id"`
	Parameters   map[string]any `json:"parameters"`
	Outputs      [1]inferOutput `json:"outputs"`
}

type inferOutput struct {
	Name       string         `json:"name"`
	Datatype   string         `json:"datatype"`
	Shape      []int64        `json:"shape"`
	Parameters map[string]int `json:"parameters,omitempty"`
	Data       []string       `json:"data,omitempty"`
}

func infer(x *web.Exchange, model gate.Model) error {
	request, err := readInfer(x, model.Name)
	if err != nil {
		return err
	}
	inputs, err := request.inputs[0].inputs()
	if err != nil {
		return err
	}
	best, err := answer(x.Context(), model, inputName, inputs, &request.settings)
	if err != nil {
		return err
	}
	if request.id == "" {
		request.id = x.Call.ID
	}
	response := inferResponse{ModelName: model.Name, ModelVersion: onlyVersion, ID: request.id}
	if response.Parameters, err = best.parameters(); err != nil {
		return err
	}
	output := &response.Outputs[0]
	*output = inferOutput{Name: outputName, Datatype: bytesType, Shape: append([]int64{}, request.inputs[0].shape...)}
	if !request.rawOutput {
		output.Data = best.Texts
		return x.JSON(response)
	}
	raw := joinRaw(best.Texts)
	output.Parameters = map[string]int{"binary_data_size": len(raw)}
	header, err := web.Marshal(response)
	if err != nil {
		return err
	}
	x.Header().Set(jsonLengthHeader, strconv.Itoa(len(header)))
	return x.Reply("application/octet-stream", append(header, raw...))
}
