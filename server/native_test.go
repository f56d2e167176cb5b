package server

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
)

// Every setting with a value of its own, as JSON and as the service should get it.
const (
	allParamsJSON = `{"logprobs":1,` + textParamsFields + `}`
	// The protocols that return only text take all but logprobs.
	textParamsJSON   = `{` + textParamsFields + `}`
	textParamsFields = `"temperature":0,"top_p":0.9,"min_p":0.05,"top_k":-1,"presence_penalty":0.5,"frequency_penalty":0.25,
		"repetition_penalty":1.1,"stopping_words":["\n"],"max_input_tokens":90,"best_of":3,"max_output_tokens":8,
		"min_output_tokens":2,"seed":9007199254740993,"ignore_eos":false`
	allFormatterJSON = `{"memory_template":"","prompt_template":"p","bot_template":"b","user_template":"u",
		"response_template":"r","truncate_by_message":false,"truncate_step":384}`
	conversationFields = `"memory":"m","prompt":"p","bot_name":"Bo","user_name":"Al","chat_history":[{"sender":"Al","message":"hi"}]`
)

var (
	allParams  = settings.Params{Logprobs: new(1)}.Over(textParams)
	textParams = settings.Params{
		Temperature: new(0.0), TopP: new(0.9), MinP: new(0.05), TopK: new(-1), PresencePenalty: new(0.5), FrequencyPenalty: new(0.25),
		RepetitionPenalty: new(1.1), StoppingWords: []string{"\n"}, MaxInputTokens: new(90), BestOf: new(3), MaxOutputTokens: new(8),
		MinOutputTokens: new(2), Seed: new(int64(1<<53 + 1)), IgnoreEOS: new(false),
	}
	allFormatter = prompt.FormatterSettings{
		MemoryTemplate: new(""), PromptTemplate: new("p"), BotTemplate: new("b"), UserTemplate: new("u"),
		ResponseTemplate: new("r"), TruncateByMessage: new(false), TruncateStep: new(384),
	}
	conversation = &prompt.Conversation{Memory: "m", Prompt: "p", BotName: "Bo", UserName: "Al", ChatHistory: []prompt.Turn{{Sender: "Al", Message: "hi"}}}
	wholeRequest = predict.Request{Input: predict.Input{Conversation: conversation}, Params: allParams, Formatter: allFormatter}
)

const wholeRequestJSON = `{"conversation":{` + conversationFields + `},"generation_params":` + allParamsJSON + `,"formatter":` + allFormatterJSON + `}`

func TestPredictOnBothPorts(t *testing.T) {
	h := servingFake(t, Config{})
	request := &borav1.PredictRequest{}
	must(t, protojson.Unmarshal([]byte(wholeRequestJSON), request))
	for _, addr := range []string{h.GRPCAddr(), h.HTTPAddr()} {
		h.dial(addr, client.Options{})
		reply, err := h.bora.Predict(t.Context(), request)
		must(t, err)
		equal(t, h.only(), wholeRequest)
		equal(t, reply.Candidates[0].Logprobs[1].Top[0].TokenId, partialToken)

		var printed strings.Builder
		must(t, client.PrintReply(&printed, reply))
		equal(t, printed.String(), `rank    score  tokens  finish  text
   1    2.000       2  stop    " reply 2"
   2    1.000       2  stop    " reply 1"
   3    0.000       2  stop    " reply 0"

Ranked by logprob.
5 prompt tokens (2 cached), 6 generated. Queued 2ms, first token at 30ms, done at 400ms.
`)
	}
}

func TestPredictLeavesUnsetFieldsUnset(t *testing.T) {
	h := servingFake(t, Config{})
	reply, err := h.bora.Predict(t.Context(), textRequest("", &borav1.GenerationParams{}))
	must(t, err)
	equal(t, h.only(), predict.Request{Input: predict.Input{Text: new("")}})
	equal(t, len(reply.Candidates[0].Logprobs), 0)

	_, err = h.bora.Predict(t.Context(), &borav1.PredictRequest{
		Input:            &borav1.PredictRequest_Tokens{Tokens: &borav1.Tokens{}},
		GenerationParams: &borav1.GenerationParams{ClearStoppingWords: true},
	})
	must(t, err)
	equal(t, h.only(), predict.Request{Input: predict.Input{Tokens: []int32{}}, Params: settings.Params{StoppingWords: []string{}}})
}

func TestPredictStreamAddsUpToTheReply(t *testing.T) {
	h := servingFake(t, Config{})
	request := textRequest("hi", &borav1.GenerationParams{BestOf: new(int32(3))})
	deltas, streamed, err := h.stream(request)
	must(t, err)
	texts := make([]string, 3)
	for _, delta := range deltas {
		texts[delta.Index] += delta.Text
	}
	for _, candidate := range streamed.Candidates {
		equal(t, texts[candidate.Index], candidate.Text)
	}
	whole, err := h.bora.Predict(t.Context(), request)
	must(t, err)
	equal(t, proto.Equal(streamed, whole), true)
	equal(t, whole.Text, " reply 2")
}

func TestPredictRefusals(t *testing.T) {
	h := servingFake(t, Config{})
	_, err := h.bora.Predict(t.Context(), &borav1.PredictRequest{})
	failsWith(t, err, codes.InvalidArgument, "one of text, tokens, conversation and chat")
	_, _, err = h.stream(textRequest("hi", &borav1.GenerationParams{BestOf: new(int32(0))}))
	failsWith(t, err, codes.InvalidArgument, "best_of: ")
	_, err = h.bora.Predict(t.Context(), &borav1.PredictRequest{Model: "other"})
	failsWith(t, err, codes.NotFound, `"other"; this server has org/model`)
	err = h.conn.Invoke(t.Context(), "/bora.v1.Inference/Nothing", &borav1.DescribeRequest{}, &borav1.DescribeResponse{})
	failsWith(t, err, codes.Unimplemented, "unknown method")
}

func TestScore(t *testing.T) {
	h := servingFake(t, Config{})
	reply, err := h.bora.Score(t.Context(), &borav1.ScoreRequest{Texts: []string{"a", "abc"}})
	must(t, err)
	equal(t, reply.Scores, []float64{2, 4})
	equal(t, reply.Logits[1].Values, []float64{-1, 3})
	_, err = h.bora.Score(t.Context(), &borav1.ScoreRequest{})
	failsWith(t, err, codes.FailedPrecondition, "--reward-model")
}

func TestDescribe(t *testing.T) {
	h := servingFake(t, Config{})
	h.model.set(func() { h.model.defaults = allParams })
	want := &borav1.DescribeResponse{}
	must(t, protojson.Unmarshal([]byte(`{"model_names":["org/model"],"version":"abc123","architecture":"MistralForCausalLM","profile":"s0",
		"device_kind":"cuda","device_name":"NVIDIA L40S","vocabulary_size":2000,"max_context":100,"has_tokenizer":true,
		"formatter":{},"generation_params":`+allParamsJSON+`}`), want))
	got, err := h.bora.Describe(t.Context(), &borav1.DescribeRequest{})
	must(t, err)
	if !proto.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	h.get("/playground/info").is(200).has("device_name", `"NVIDIA L40S"`).has("generation_params.temperature", "0")
}

func TestReflectionListsTheServices(t *testing.T) {
	h := loading(t, Config{APIKey: "key"}, standardLimits)
	stream, err := reflectionpb.NewServerReflectionClient(h.conn).ServerReflectionInfo(t.Context())
	must(t, err)
	must(t, stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	reply, err := stream.Recv()
	must(t, err)
	for _, name := range []string{"bora.v1.Inference", "inference.GRPCInferenceService", "grpc.health.v1.Health"} {
		if !slices.ContainsFunc(reply.GetListServicesResponse().GetService(), func(s *reflectionpb.ServiceResponse) bool { return s.Name == name }) {
			t.Errorf("%s is not in %v", name, reply)
		}
	}
}

func TestPlaygroundChat(t *testing.T) {
	h := servingFake(t, Config{})
	events := h.post("/playground/chat", wholeRequestJSON).is(200).events()
	equal(t, h.only(), wholeRequest)
	equal(t, len(events), 7)
	events[0].has("delta.index", "0").has("delta.token_ids", "[1000]")
	events[6].has("reply.text", `" reply 2"`).has("reply.model_input", `"model input"`)
	h.post("/playground/chat", `{"txt":"hi"}`).is(400, "txt")
}

func TestPlaygroundChecksAConfigAsStartUpDoes(t *testing.T) {
	h := servingFake(t, Config{})
	h.post("/playground/config", `{"generation_params":{"best_of":8,"seed":9007199254740993},"formatter":{"truncate_step":0}}`).is(200)
	for body, want := range map[string]string{
		`{"generation_params":{"top_p":0}}`:                                   "generation_params.top_p: ",
		`{"generation_params":{"min_output_tokens":9,"max_output_tokens":8}}`: "generation_params.min_output_tokens: ",
		`{"generation_params":{"clear_prune":true}}`:                          "clear_prune",
		`{"formatter":{"bot_template":"{nobody}"}}`:                           "formatter.bot_template: ",
		`formatter: {}`: "invalid character",
	} {
		h.post("/playground/config", body).is(400, want)
	}
}

func TestTheRootIsThePlaygroundAndV1Liveness(t *testing.T) {
	h := loading(t, Config{APIKey: "key"}, standardLimits)
	h.get("/").is(200, "<html")
	h.get("/playground/info").is(401)
	h.header.Set("Accept", "application/json")
	h.get("/").is(200).has("status", `"alive"`)
}

func TestChaiverseChat(t *testing.T) {
	h := servingFake(t, Config{})
	const path = "/models/org/model/chat"
	h.post(path, `{`+conversationFields+`,"generation_params":`+textParamsJSON+`,"formatter":`+allFormatterJSON+`}`).is(200).
		has("", `{"model_input":"model input","reward_input":"reward input","model_output":" reply 2","model_name":"org/model",
			"finish_reason":"stop","score":2,"ranked_by":"logprob"}`)
	equal(t, h.only(), predict.Request{Input: wholeRequest.Input, Params: textParams, Formatter: allFormatter})

	h.post(path, `{"text":"hi"}`).is(400, "chat_history: is missing")
	h.post(path, `{"chat_history":[{"sender":"Al"}]}`).is(400, "chat_history[0].message: is required")
	h.post(path, `{"bot_name":"Bo","formatter":{"bot_templat":""}}`).is(400, "formatter.bot_templat")
	h.post("/models/other/chat", `{"bot_name":"Bo"}`).is(404, "other")
}
