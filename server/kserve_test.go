package server

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"bora/internal/predict"
	"bora/internal/settings"
	"bora/server/internal/kserve/oippb"
)

const (
	predictV1 = "/v1/models/org/model:predict"
	modelV2   = "/v2/models/org/model"
	// rawHiAndEmpty is the tensor ["hi", ""], and rawReplies the fake's answer to it.
	rawHiAndEmpty = "\x02\x00\x00\x00hi\x00\x00\x00\x00"
	rawReplies    = "\x08\x00\x00\x00 reply 0\x08\x00\x00\x00 reply 0"
	jsonLength    = "Inference-Header-Content-Length"
)

// badRawTensors all claim the shape [2].
var badRawTensors = map[string]string{
	"\x02\x00\x00\x00hi\x01\x00\x00\x00":       "past the end",
	"\xff\xff\xff\xffhi":                       "past the end",
	"\x02\x00\x00\x00hi\x00\x00":               "ends inside the length",
	"\x02\x00\x00\x00hi":                       "needs 2 elements",
	"\x01\x00\x00\x00\xff\x00\x00\x00\x00":     "not UTF-8",
	strings.Repeat("\x00\x00\x00\x00", 1024+1): "limit of 1024",
}

func rawInfer(raw []byte, shape ...int64) *oippb.ModelInferRequest {
	return &oippb.ModelInferRequest{
		ModelName:        modelName,
		Inputs:           []*oippb.ModelInferRequest_InferInputTensor{{Name: "text_input", Datatype: "BYTES", Shape: shape}},
		RawInputContents: [][]byte{raw},
	}
}

// textsSeen returns the texts that reached the model, sorted.
func (h *harness) textsSeen() []string {
	var texts []string
	for _, request := range h.model.seen() {
		texts = append(texts, *request.Text)
	}
	slices.Sort(texts)
	return texts
}

func TestV1Predict(t *testing.T) {
	h := servingFake(t, Config{})
	h.post(predictV1, `{"instances":[{`+conversationFields+`}],"parameters":`+textParamsJSON+`}`).is(200).
		has("", `{"predictions":[" reply 2"],"details":[{"finish_reason":"stop","score":2,"ranked_by":"logprob"}]}`)
	equal(t, h.only(), predict.Request{Input: predict.Input{Conversation: conversation}, Params: textParams, BatchSize: 1})
	h.post(predictV1, `{"instances":["hi"],"parameters":{"max_tokens":3,"stop":"."}}`).is(200)
	equal(t, h.only().Params, settings.Params{MaxOutputTokens: new(3), StoppingWords: []string{"."}})
	h.post(predictV1, `{"instances":["a","b"]}`).has("predictions", `[" reply 0"," reply 0"]`)

	for body, message := range map[string]string{
		`{}`:                `instances: is required`,
		`{"instances":[]}`:  `instances: is empty`,
		`{"instances":[7]}`: `instances[0]: must be a text or a conversation`,
		`{"instances":["a"],"parameters":{"temprature":1}}`:                       `parameters.temprature: is not a known setting`,
		`{"instances":["a"],"parameters":{"max_tokens":1,"max_output_tokens":2}}`: `parameters.max_tokens: means the same as max_output_tokens`,
		`{"instances":[` + strings.Repeat(`"a",`, 1024) + `"a"]}`:                 `limit of 1024`,
	} {
		h.post(predictV1, body).is(400, `{"error":"`, message)
	}
}

func TestV2Metadata(t *testing.T) {
	h := servingFake(t, Config{})
	h.get("/v2").is(200).has("version", `"abc123"`)
	for _, path := range []string{modelV2, modelV2 + "/versions/1"} {
		h.get(path).is(200).has("name", `"org/model"`).has("inputs", `[{"name":"text_input","datatype":"BYTES","shape":[-1]}]`)
		h.get(path+"/ready").is(200).has("ready", "true")
	}
	h.get(modelV2+"/versions/2/ready").is(404, "model_version")
	metadata, err := h.oip.ModelMetadata(t.Context(), &oippb.ModelMetadataRequest{Name: modelName})
	must(t, err)
	equal(t, metadata.Outputs[0].Name, "text_output")
	_, err = h.oip.ModelReady(t.Context(), &oippb.ModelReadyRequest{Name: "other"})
	failsWith(t, err, codes.NotFound, "model_name")
}

func TestV2InferWithJSON(t *testing.T) {
	h := servingFake(t, Config{})
	infer := func(tensor, rest string) answer {
		return h.post(modelV2+"/infer", `{"inputs":[{"name":"text_input","datatype":"BYTES",`+tensor+`}]`+rest+`}`)
	}
	infer(`"shape":[2,1],"data":[["a"],["b"]]`, `,"id":"7"`).is(200).has("model_name", `"org/model"`).has("model_version", `"1"`).has("id", `"7"`).
		has("outputs", `[{"name":"text_output","datatype":"BYTES","shape":[2,1],"data":[" reply 0"," reply 0"]}]`)
	equal(t, h.textsSeen(), []string{"a", "b"})
	infer(`"shape":[1],"data":["a"]`, `,"parameters":`+textParamsJSON).is(200)
	equal(t, h.only().Params, textParams)

	infer(`"shape":[2],"data":["a"]`, "").is(400, "needs 2 elements")
	infer(`"shape":[-1],"data":["a"]`, "").is(400, "negative")
	infer(`"shape":[4294967296,4294967296],"data":[]`, "").is(400, "limit of 1024")
	infer(`"shape":[1],"data":[1]`, "").is(400, "inputs[0].data[0]: must be a string")
	infer(`"shape":[1]`, "").is(400, "inputs[0].data: is required")
	infer(`"shape":[1],"data":["a"]`, `,"outputs":[{"name":"logits"}]`).is(400, "logits")
	h.post(modelV2+"/infer", `{"inputs":[]}`).is(400, "one tensor")
	h.post(modelV2+"/infer", `{"inputs":[{"name":"text_input","datatype":"INT32","shape":[1],"data":[1]}]}`).is(400, "must be BYTES")
	h.post(modelV2+"/infer", `{"inputs":[{"name":"prompt","datatype":"BYTES","shape":[1],"data":["a"]}]}`).is(400, "takes text_input")
}

func TestV2InferWithBinaryTensors(t *testing.T) {
	h := servingFake(t, Config{})
	infer := func(raw string, size int, rest string) answer {
		header := fmt.Sprintf(`{"inputs":[{"name":"text_input","datatype":"BYTES","shape":[2],"parameters":{"binary_data_size":%d}}]%s}`, size, rest)
		h.header.Set(jsonLength, strconv.Itoa(len(header)))
		return h.post(modelV2+"/infer", header+raw)
	}
	infer(rawHiAndEmpty, 10, "").is(200).has("outputs.0.data", `[" reply 0"," reply 0"]`)
	equal(t, h.textsSeen(), []string{"", "hi"})
	for _, rest := range []string{`,"parameters":{"binary_data_output":true}`, `,"outputs":[{"name":"text_output","parameters":{"binary_data":true}}]`} {
		reply := infer(rawHiAndEmpty, 10, rest).is(200)
		length, err := strconv.Atoi(reply.header.Get(jsonLength))
		must(t, err)
		equal(t, reply.body[length:], rawReplies)
		reply.body = reply.body[:length]
		reply.has("outputs", `[{"name":"text_output","datatype":"BYTES","shape":[2],"parameters":{"binary_data_size":24}}]`)
	}

	for raw, message := range badRawTensors {
		infer(raw, len(raw), "").is(400, "text_input: ", message)
	}
	infer(rawHiAndEmpty, 11, "").is(400, "binary_data_size")
	for _, length := range []string{"3", "-1", "x"} {
		h.header.Set(jsonLength, length)
		h.post(modelV2+"/infer", "{}").is(400, jsonLength)
	}
}

func TestV2InferOverGRPC(t *testing.T) {
	h := servingFake(t, Config{})
	reply, err := h.oip.ModelInfer(t.Context(), rawInfer([]byte(rawHiAndEmpty), 2))
	must(t, err)
	equal(t, h.textsSeen(), []string{"", "hi"})
	equal(t, string(reply.RawOutputContents[0]), rawReplies)
	for raw, message := range badRawTensors {
		_, err := h.oip.ModelInfer(t.Context(), rawInfer([]byte(raw), 2))
		failsWith(t, err, codes.InvalidArgument, message)
	}

	text := func(value string) *oippb.InferParameter {
		return &oippb.InferParameter{ParameterChoice: &oippb.InferParameter_StringParam{StringParam: value}}
	}
	request := rawInfer(nil, 1)
	request.RawInputContents, request.Inputs[0].Contents = nil, &oippb.InferTensorContents{BytesContents: [][]byte{[]byte("hi")}}
	request.Parameters = map[string]*oippb.InferParameter{
		"best_of":     {ParameterChoice: &oippb.InferParameter_Int64Param{Int64Param: 2}},
		"ignore_eos":  {ParameterChoice: &oippb.InferParameter_BoolParam{BoolParam: true}},
		"top_p":       {ParameterChoice: &oippb.InferParameter_DoubleParam{DoubleParam: 0.9}},
		"temperature": text("0.7"),
	}
	for stop, want := range map[string][]string{`["a","\n"]`: {"a", "\n"}, "7": {"7"}, "[INST]": {"[INST]"}} {
		request.Parameters["stop"] = text(stop)
		reply, err = h.oip.ModelInfer(t.Context(), request)
		must(t, err)
		equal(t, h.only().Params, settings.Params{BestOf: new(2), IgnoreEOS: new(true), TopP: new(0.9), Temperature: new(0.7), StoppingWords: want})
		equal(t, string(reply.Outputs[0].Contents.BytesContents[0]), " reply 1")
	}
	request.Parameters["top_p"].ParameterChoice = &oippb.InferParameter_DoubleParam{DoubleParam: math.NaN()}
	_, err = h.oip.ModelInfer(t.Context(), request)
	failsWith(t, err, codes.InvalidArgument, "parameters.top_p: must be a number")
}

func TestV2Generate(t *testing.T) {
	h := servingFake(t, Config{})
	for _, body := range []string{`{"text_input":"hi","parameters":{"best_of":2,"stream":false}}`, `{"text_input":"hi","best_of":2}`} {
		h.post(modelV2+"/generate", body).is(200).has("", `{"model_name":"org/model","model_version":"1","text_output":" reply 1","finish_reason":"stop","score":1,"ranked_by":"logprob"}`)
		events := h.post(modelV2+"/generate_stream", body).is(200).events()
		equal(t, len(events), 1)
		events[0].has("text_output", `" reply 1"`).has("done", "true")
	}
	events := h.post(modelV2+"/versions/1/generate_stream", `{"text_input":"hi"}`).is(200).events()
	events[0].has("text_output", `" reply"`).has("done", "false")
	events[1].has("text_output", `" 0"`)
	events[2].has("text_output", `""`).has("done", "true")
	h.post(modelV2+"/generate", `{"text_input":"hi","seed":1,"parameters":{}}`).is(400, "seed: ")
}
