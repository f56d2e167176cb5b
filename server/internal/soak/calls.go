package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bora/internal/prompt"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/kserve/oippb"
	"bora/server/internal/outcome"
	"bora/server/internal/web"
)

// call sends one request and returns the texts of its reply. A refusal is a gRPC
// status, whatever the protocol.
type call func(context.Context) (string, error)

type object = map[string]any

// callsFor returns one seeded request over each protocol. Prompts share their
// openings, so that the prefix cache is both hit and missed.
func (s *server) callsFor(random *rand.Rand, words []string) []call {
	start := 200 * random.IntN(8)
	text := strings.Join(words[start:start+10+random.IntN(150)], " ")
	seed, bestOf, length := random.Int64N(1<<31), int32(1<<random.IntN(4)), int32(8+random.IntN(57))
	// Only replies that outgrow the scheduler's plans lead to preemption.
	long := random.IntN(16) == 0
	if long {
		bestOf, length = 2, 800
	}
	params := object{"seed": seed, "best_of": bestOf, "max_tokens": length, "ignore_eos": long}
	// A cut may not keep fewer candidates than a request wants back.
	cuts, choices := []*borav1.Cut(nil), bestOf
	if random.IntN(3) == 0 {
		cuts, params["prune"] = []*borav1.Cut{{AfterTokens: 4, Keep: 2}}, []object{{"after_tokens": 4, "keep": 2}}
		choices = min(choices, 2)
	}
	with := func(fields object) object {
		maps.Copy(fields, params)
		return fields
	}
	conversation := object{"bot_name": "Bo", "user_name": "Al", "chat_history": []prompt.Turn{{Sender: "Al", Message: text}}}
	request := &borav1.PredictRequest{
		Input:            &borav1.PredictRequest_Text{Text: text},
		GenerationParams: &borav1.GenerationParams{Seed: &seed, BestOf: &bestOf, MaxOutputTokens: &length, IgnoreEos: &long, Prune: cuts},
	}
	number := func(value int64) *oippb.InferParameter {
		return &oippb.InferParameter{ParameterChoice: &oippb.InferParameter_Int64Param{Int64Param: value}}
	}
	infer := &oippb.ModelInferRequest{
		Parameters: map[string]*oippb.InferParameter{"seed": number(seed), "best_of": number(int64(bestOf)), "max_tokens": number(int64(length))},
		Inputs: []*oippb.ModelInferRequest_InferInputTensor{{
			Name: "text_input", Datatype: "BYTES", Shape: []int64{1}, Contents: &oippb.InferTensorContents{BytesContents: [][]byte{[]byte(text)}},
		}},
	}
	return []call{
		func(ctx context.Context) (string, error) {
			reply, err := borav1.NewInferenceClient(s.grpc).Predict(ctx, request)
			if err != nil {
				return "", err
			}
			return describe(reply)
		},
		func(ctx context.Context) (string, error) { return s.stream(ctx, request) },
		func(ctx context.Context) (string, error) {
			reply, err := oippb.NewGRPCInferenceServiceClient(s.grpc).ModelInfer(ctx, infer)
			if err != nil {
				return "", err
			}
			return string(reply.Outputs[0].Contents.BytesContents[0]) + reply.Parameters["details"].GetStringParam(), nil
		},
		s.postJSON("/v1/completions", with(object{"prompt": text, "return_scores": true})),
		s.postJSON("/v1/completions", with(object{"prompt": text, "n": choices, "stream": true})),
		s.postJSON("/v1/chat/completions", with(object{"messages": []object{{"role": "user", "content": text}}, "n": choices, "return_scores": true})),
		s.postJSON("/v1/models/soak:predict", object{"instances": []any{conversation}, "parameters": params}),
		s.postJSON("/v2/models/soak/infer", object{"inputs": []object{{"name": "text_input", "datatype": "BYTES", "shape": []int{1}, "data": []string{text}}}, "parameters": params}),
		s.postJSON("/v2/models/soak/generate_stream", object{"text_input": text, "parameters": params}),
		s.postJSON("/models/soak/chat", object{"bot_name": "Bo", "chat_history": conversation["chat_history"], "generation_params": params}),
	}
}

// adapterCalls returns a seeded request for each adapter. They share a prompt, so that
// a page that is cached for the wrong one shows.
func (s *server) adapterCalls(text string) (calls []call) {
	for i := range adapters {
		calls = append(calls, s.postJSON("/v1/completions", object{"model": adapterName(i), "prompt": text, "seed": 1, "best_of": 2, "max_tokens": 32}))
	}
	return calls
}

// malformedCalls must each be refused with INVALID_ARGUMENT.
func (s *server) malformedCalls() []call {
	return []call{
		s.post("/v1/completions", []byte(`{"prompt":"cut off`)),
		s.post("/v1/completions", []byte("{\"prompt\":\"\xff\"}")),
		s.post("/v1/completions", []byte(`{"prompt":[1,99999999]}`)),
		s.post("/v1/completions", []byte(`{"prompt":"hi","n":129,"stream":true}`)),
		s.post("/v1/chat/completions", []byte(`{"messages":[{"role":"user","content":7}]}`)),
		s.post("/v1/completions", []byte(`{"prompt":"hi","guided_regex":"(a"}`)),
		s.post("/v1/completions", []byte(`{"prompt":"hi","guided_json":{"$ref":"#/nowhere"}}`)),
		s.post("/v1/models/soak:predict", []byte(`{"instances":["hi"],"parameters":{"temperature":-1}}`)),
		s.post("/v2/models/soak/infer", bytes.Repeat([]byte("["), 20000)),
		s.post("/models/soak/chat", []byte(`{"bot_name":"Bo","formatter":{"bot_template":"{nobody}"}}`)),
		// A longer text would count as a large request, which a burst may crowd out.
		s.postJSON("/v2/models/soak/generate", object{"text_input": strings.Repeat("far too long ", 1000)}),
		func(ctx context.Context) (string, error) { return s.stream(ctx, &borav1.PredictRequest{}) },
	}
}

// oversizedCall must be refused with status 413.
func (s *server) oversizedCall() call {
	return s.post("/v1/completions", make([]byte, web.MaxBodyBytes+1))
}

func describe(reply *borav1.PredictResponse) (string, error) {
	var all strings.Builder
	fmt.Fprintln(&all, reply.GetRankedBy())
	for _, candidate := range reply.GetCandidates() {
		fmt.Fprintln(&all, candidate.Text, candidate.TokenIds, candidate.FinishReason, candidate.Score, candidate.Scores)
	}
	return all.String(), checkRanking(reply)
}

// stream checks that the deltas add up.
func (s *server) stream(ctx context.Context, request *borav1.PredictRequest) (string, error) {
	stream, err := borav1.NewInferenceClient(s.grpc).PredictStream(ctx, request)
	if err != nil {
		return "", err
	}
	texts := map[int32]string{}
	var reply *borav1.PredictResponse
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", err
		}
		texts[message.GetDelta().GetIndex()] += message.GetDelta().GetText()
		reply = message.GetReply()
	}
	for _, candidate := range reply.GetCandidates() {
		if texts[candidate.Index] != candidate.Text {
			return "", fmt.Errorf("streamed %q for the candidate %q", texts[candidate.Index], candidate.Text)
		}
	}
	return describe(reply)
}

// longStream takes long enough for a signal to arrive in its middle.
func (s *server) longStream(ctx context.Context) (string, error) {
	return s.stream(ctx, &borav1.PredictRequest{
		Input:            &borav1.PredictRequest_Text{Text: "Once upon a time"},
		GenerationParams: &borav1.GenerationParams{Seed: new(int64(1)), MaxOutputTokens: new(int32(1800)), IgnoreEos: new(true)},
	})
}

func (s *server) postJSON(path string, body object) call {
	// These objects always encode.
	data, _ := json.Marshal(body)
	return s.post(path, data)
}

// refusals are the statuses that the soak expects, with a code to stand for each.
var refusals = map[int]codes.Code{
	http.StatusBadRequest:            codes.InvalidArgument,
	http.StatusNotFound:              codes.NotFound,
	http.StatusRequestEntityTooLarge: codes.OutOfRange,
	http.StatusTooManyRequests:       codes.ResourceExhausted,
	http.StatusServiceUnavailable:    codes.Unavailable,
}

func (s *server) post(path string, body []byte) call {
	return func(ctx context.Context) (string, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+path, bytes.NewReader(body))
		if err != nil {
			return "", err
		}
		request.Header.Set("Authorization", "Bearer "+apiKey)
		response, err := s.http.Do(request)
		if errors.Is(err, context.Canceled) {
			return "", err
		} else if err != nil {
			return "", status.Error(codes.Unavailable, err.Error())
		}
		defer response.Body.Close()
		reply, err := io.ReadAll(response.Body)
		if err != nil {
			return "", err
		}
		if response.StatusCode == http.StatusOK {
			// The adapters' routes answer in plain text.
			if strings.HasSuffix(path, "_lora_adapter") {
				return string(reply), nil
			}
			return textsOf(reply)
		}
		code, expected := refusals[response.StatusCode]
		if !expected || !json.Valid(reply) || code == codes.ResourceExhausted && response.Header.Get("Retry-After") == "" {
			return "", fmt.Errorf("%s: undocumented refusal %d: %s", path, response.StatusCode, reply)
		}
		return "", status.Error(code, string(reply))
	}
}

// textsOf gathers the texts and scores of any protocol's JSON response or stream of events.
func textsOf(body []byte) (string, error) {
	texts, ranking := map[int]string{}, ""
	for event := range bytes.SplitSeq(bytes.TrimSuffix(body, []byte("data: [DONE]\n\n")), []byte("\n\n")) {
		if len(event) == 0 {
			continue
		}
		var reply struct {
			Error   any
			Choices []struct {
				Index        int
				Text         string
				Message      struct{ Content string }
				Score        float64
				Scores       map[string]float64
				FinishReason string `json:"finish_reason"`
			}
			outcome.Outcome
			Details     []outcome.Outcome
			Parameters  struct{ Details string }
			Tokens      []int32
			Data        []struct{ Logits []float64 }
			Predictions []string
			Outputs     []struct{ Data []string }
			TextOutput  string `json:"text_output"`
			ModelOutput string `json:"model_output"`
		}
		if err := json.Unmarshal(bytes.TrimPrefix(event, []byte("data: ")), &reply); err != nil || reply.Error != nil {
			return "", fmt.Errorf("a bad event in a reply with status 200: %.500s", event)
		}
		for _, choice := range reply.Choices {
			texts[choice.Index] += choice.Text + choice.Message.Content
			if choice.FinishReason == "" {
				continue
			}
			if err := checkFloor(choice.Scores, choice.FinishReason, texts[choice.Index] != ""); err != nil {
				return "", err
			}
			texts[choice.Index] += fmt.Sprint(" ", choice.FinishReason, choice.Score, choice.Scores)
		}
		for _, output := range reply.Outputs {
			texts[0] += strings.Join(output.Data, "")
		}
		texts[0] += strings.Join(reply.Predictions, "") + reply.TextOutput + reply.ModelOutput
		for _, about := range append(reply.Details, reply.Outcome) {
			if err := checkOutcome(about, texts[0]); err != nil {
				return "", err
			}
			// How a stream is cut into events varies.
			if about.RankedBy != "" {
				ranking += fmt.Sprint(about)
			}
		}
		ranking += reply.Parameters.Details
		if reply.Tokens != nil || reply.Data != nil {
			texts[0] = fmt.Sprint(reply.Tokens, reply.Data)
		}
	}
	return fmt.Sprint(texts, ranking), nil
}
