package kserve

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"

	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/kserve/oippb"
	"bora/server/internal/web"
)

type service struct {
	oippb.UnimplementedGRPCInferenceServiceServer
	protocol
}

// Service returns inference.GRPCInferenceService.
func Service(g *gate.Gate) web.Service {
	return web.Service{
		Description:    &oippb.GRPCInferenceService_ServiceDesc,
		Implementation: &service{protocol: protocol{g}},
		Access: map[string]gate.Access{
			oippb.GRPCInferenceService_ServerLive_FullMethodName:     gate.Public,
			oippb.GRPCInferenceService_ServerReady_FullMethodName:    gate.Public,
			oippb.GRPCInferenceService_ModelReady_FullMethodName:     gate.Public,
			oippb.GRPCInferenceService_ServerMetadata_FullMethodName: gate.Keyed,
			oippb.GRPCInferenceService_ModelMetadata_FullMethodName:  gate.Keyed,
		},
	}
}

func (s *service) ServerLive(context.Context, *oippb.ServerLiveRequest) (*oippb.ServerLiveResponse, error) {
	return &oippb.ServerLiveResponse{Live: s.gate.Live() == nil}, nil
}

func (s *service) ServerReady(context.Context, *oippb.ServerReadyRequest) (*oippb.ServerReadyResponse, error) {
	return &oippb.ServerReadyResponse{Ready: s.gate.Ready() == nil}, nil
}

func (s *service) ModelReady(ctx context.Context, request *oippb.ModelReadyRequest) (*oippb.ModelReadyResponse, error) {
	if _, err := s.resolve(ctx, request.GetName(), request.GetVersion()); err != nil {
		return nil, err
	}
	return &oippb.ModelReadyResponse{Ready: s.gate.Ready() == nil}, nil
}

func (s *service) ServerMetadata(context.Context, *oippb.ServerMetadataRequest) (*oippb.ServerMetadataResponse, error) {
	return s.describeServer(), nil
}

func (s *service) ModelMetadata(ctx context.Context, request *oippb.ModelMetadataRequest) (*oippb.ModelMetadataResponse, error) {
	model, err := s.resolve(ctx, request.GetName(), request.GetVersion())
	if err != nil {
		return nil, err
	}
	return describeModel(model.Name), nil
}

func (s *service) ModelInfer(ctx context.Context, request *oippb.ModelInferRequest) (*oippb.ModelInferResponse, error) {
	model, err := s.resolve(ctx, request.GetModelName(), request.GetModelVersion())
	if err != nil {
		return nil, err
	}
	input, err := tensorFromProto(request)
	if err != nil {
		return nil, err
	}
	inputs, err := input.inputs()
	if err != nil {
		return nil, err
	}
	for _, output := range request.GetOutputs() {
		if err := cmp.Or(checkOutput(output.GetName()), readParameters(output.GetParameters(), func(*decode.Object) {})); err != nil {
			return nil, err
		}
	}
	settings := &parameters{}
	if err := readParameters(request.GetParameters(), settings.readScalars); err != nil {
		return nil, err
	}
	best, err := answer(ctx, model, inputName, inputs, settings)
	if err != nil {
		return nil, err
	}

	output := &oippb.ModelInferResponse_InferOutputTensor{Name: outputName, Datatype: bytesType, Shape: input.shape}
	response := &oippb.ModelInferResponse{
		ModelName:    model.Name,
		ModelVersion: onlyVersion,
		Id:           cmp.Or(request.GetId(), gate.CallOf(ctx).ID),
		Outputs:      []*oippb.ModelInferResponse_InferOutputTensor{output},
	}
	if response.Parameters, err = parametersToProto(best); err != nil {
		return nil, err
	}
	if len(request.GetRawInputContents()) > 0 {
		response.RawOutputContents = [][]byte{joinRaw(best.Texts)}
		return response, nil
	}
	output.Contents = &oippb.InferTensorContents{}
	for _, text := range best.Texts {
		output.Contents.BytesContents = append(output.Contents.BytesContents, []byte(text))
	}
	return response, nil
}

func parametersToProto(best answers) (map[string]*oippb.InferParameter, error) {
	values, err := best.parameters()
	converted := map[string]*oippb.InferParameter{}
	for name, value := range values {
		switch value := value.(type) {
		case string:
			converted[name] = &oippb.InferParameter{ParameterChoice: &oippb.InferParameter_StringParam{StringParam: value}}
		case bool:
			converted[name] = &oippb.InferParameter{ParameterChoice: &oippb.InferParameter_BoolParam{BoolParam: value}}
		}
	}
	return converted, err
}

func tensorFromProto(request *oippb.ModelInferRequest) (*tensor, error) {
	if len(request.GetInputs()) != 1 {
		return nil, errOneInput
	}
	message := request.GetInputs()[0]
	input := &tensor{name: message.GetName(), datatype: message.GetDatatype(), shape: message.GetShape()}
	err := cmp.Or(input.checkHeader(), readParameters(message.GetParameters(), func(*decode.Object) {}))
	if err != nil {
		return nil, err
	}
	switch raw, contents := request.GetRawInputContents(), message.GetContents().GetBytesContents(); {
	case len(raw) > 1, len(raw) == 1 && len(contents) > 0:
		err = fault.Invalid("raw_input_contents", "must hold one entry for each input, in place of its contents")
	case len(raw) == 1:
		input.elements, err = splitRaw(raw[0])
	case len(contents) > gate.MaxPrompts:
		err = errTooManyElements
	default:
		for _, element := range contents {
			input.elements = append(input.elements, string(element))
		}
	}
	return input, err
}

// readParameters goes by way of JSON, so that both transports read alike.
func readParameters(given map[string]*oippb.InferParameter, read func(*decode.Object)) error {
	values := map[string]any{}
	for name, parameter := range given {
		switch choice := parameter.GetParameterChoice().(type) {
		case *oippb.InferParameter_BoolParam:
			values[name] = choice.BoolParam
		case *oippb.InferParameter_Int64Param:
			values[name] = choice.Int64Param
		case *oippb.InferParameter_Uint64Param:
			values[name] = choice.Uint64Param
		case *oippb.InferParameter_StringParam:
			values[name] = choice.StringParam
		case *oippb.InferParameter_DoubleParam:
			// As a string, since JSON has no NaN to refuse.
			values[name] = strconv.FormatFloat(choice.DoubleParam, 'g', -1, 64)
		}
	}
	delete(values, "binary_data_output")
	data, err := json.Marshal(map[string]any{"parameters": values})
	if err != nil {
		return err
	}
	_, err = decode.Document(data, func(o *decode.Object) { o.Take("parameters").Object(read) })
	return err
}
