package registry

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
)

// The test checkpoint's ids.
const (
	bosID     = 1
	eosID     = 2
	newlineID = 5 + '\n'
)

func forcing(request *predict.Request, token int32) *predict.Request {
	request.Params.LogitBias = map[int32]float64{token: 100}
	return request
}

func TestHowRepliesEnd(t *testing.T) {
	service := start(t, Options{})
	for _, test := range []struct {
		params       string
		token        int32
		text, finish string
		tokens       int
	}{
		{``, eosID, "", "stop", 1},
		{`ignore_eos: true, max_output_tokens: 3`, eosID, "", "length", 3},
		{`ignore_eos: true, stopping_words: ["</s>"]`, eosID, "", "stop", 1},
		{`stopping_words: ["\n"]`, newlineID, "", "stop", 1},
		{`stopping_words: ["\n"], min_output_tokens: 5`, newlineID, "\n\n\n\n\n", "stop", 6},
		{`stopping_words: ["\n\n\nUser:"], max_output_tokens: 2`, newlineID, "\n\n", "length", 2},
	} {
		got := mustPredict(t, service, forcing(textRequest(t, "Hi", test.params), test.token)).Candidates[0]
		if got.Text != test.text || got.FinishReason != test.finish || len(got.Tokens) != test.tokens {
			t.Errorf("%s: got %+v", test.params, got)
		}
	}
	got := mustPredict(t, service, forcing(textRequest(t, "Hi", "min_output_tokens: 5"), eosID)).Candidates[0]
	if at := slices.IndexFunc(got.Tokens, func(token predict.Token) bool { return token.ID == eosID }); at != 5 || got.FinishReason != "stop" {
		t.Errorf("with min_output_tokens 5, got %+v", got)
	}
}

func TestEitherEndTokenEndsTheReply(t *testing.T) {
	service := start(t, Options{Model: editedModel(t, "generation_config.json", func(c map[string]any) { c["eos_token_id"] = []int{newlineID} })})
	for _, token := range []int32{eosID, newlineID} {
		if got := mustPredict(t, service, forcing(textRequest(t, "Hi", ""), token)).Candidates[0]; got.Text != "" || got.FinishReason != "stop" {
			t.Errorf("token %d: got %+v", token, got)
		}
	}
}

func TestStreamAddsUpToTheRankedReply(t *testing.T) {
	service := start(t, Options{})
	streamed := make([]predict.Candidate, 4)
	reply, err := service.Predict(t.Context(), textRequest(t, "The light", `seed: 7, best_of: 4, stopping_words: [" the ", ", and"]`), func(delta predict.Delta) error {
		c := &streamed[delta.Candidate]
		if c.FinishReason != "" {
			t.Errorf("candidate %d streams on after its end", delta.Candidate)
		}
		c.Index, c.Text, c.Tokens, c.FinishReason = delta.Candidate, c.Text+delta.Text, append(c.Tokens, delta.Tokens...), delta.FinishReason
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	texts := map[string]bool{}
	for _, candidate := range reply.Candidates {
		want := streamed[candidate.Index]
		for _, token := range want.Tokens {
			want.Score += float64(token.Logprob)
		}
		want.Score /= float64(len(want.Tokens))
		if texts[candidate.Text] = true; !reflect.DeepEqual(candidate, want) || strings.Contains(candidate.Text, " the ") {
			t.Errorf("got %+v, but streamed %+v", candidate, want)
		}
	}
	if len(texts) < 3 {
		t.Errorf("the candidates are not independent: %v", texts)
	}
}

func TestEmptyCandidateNeverWins(t *testing.T) {
	service := start(t, Options{})
	// At this temperature every text is far less likely than a lone newline.
	request := textRequest(t, "The end.", `seed: 1, best_of: 32, temperature: 50, max_output_tokens: 4`)
	likeliest := mustPredict(t, service, textRequest(t, "The end.", "temperature: 0, max_output_tokens: 1")).Candidates[0].Tokens[0].ID
	request.Params.StopTokenIDs, request.Params.LogitBias = []int32{likeliest}, map[int32]float64{likeliest: 10}
	request.Params.TopK = new(4)
	candidates := mustPredict(t, service, request).Candidates
	firstEmpty := slices.IndexFunc(candidates, func(c predict.Candidate) bool { return strings.TrimSpace(c.Text) == "" })
	if firstEmpty < 1 || candidates[firstEmpty].Score <= candidates[firstEmpty-1].Score {
		t.Fatalf("no empty candidate outscores one with text: %+v", candidates)
	}
	if slices.ContainsFunc(candidates[firstEmpty:], func(c predict.Candidate) bool { return strings.TrimSpace(c.Text) != "" }) ||
		!slices.IsSortedFunc(candidates[:firstEmpty], func(a, b predict.Candidate) int { return cmp.Compare(b.Score, a.Score) }) {
		t.Errorf("wrong order: %+v", candidates)
	}
}

func TestLogprobsAreTheModelsOwn(t *testing.T) {
	service := start(t, Options{})
	first := func(params string) predict.Token {
		return mustPredict(t, service, textRequest(t, "The light of the", "logprobs: 5, max_output_tokens: 1, "+params)).Candidates[0].Tokens[0]
	}
	plain, altered := first("temperature: 0"), first("temperature: 0.3, top_k: 2, repetition_penalty: 1.5")
	if len(plain.Top) != 5 || !reflect.DeepEqual(plain.Top, altered.Top) || plain.Top[0] != (predict.Alternative{ID: plain.ID, Logprob: plain.Logprob}) {
		t.Errorf("got %+v and %+v", plain, altered)
	}
	for _, odd := range []string{"temperature: 1e-4", "temperature: 1e-40", "temperature: 1e-60", "top_p: 1e-4", "top_p: 1e-60", "min_p: 1"} {
		if got := first(odd); got.ID != plain.ID {
			t.Errorf("%s chose %d, not %d", odd, got.ID, plain.ID)
		}
	}
}

func TestInputs(t *testing.T) {
	service := start(t, Options{})
	tokens := func(input predict.Input) []int32 {
		ids, err := service.Tokenize(t.Context(), input, true)
		if err != nil {
			t.Fatal(err)
		}
		return ids
	}
	written := "<s>[INST]Hi[/INST]"
	if ids := tokens(predict.Input{Text: &written}); ids[0] != bosID || ids[1] == bosID {
		t.Errorf("got %v", ids)
	}
	if got := mustPredict(t, service, textRequest(t, written, "")).ModelInput; got != "[INST]Hi[/INST]" {
		t.Errorf("model_input is %q", got)
	}

	long := strings.Repeat("light and ", 100) + "colours"
	cut := mustPredict(t, service, textRequest(t, long, "max_input_tokens: 10, temperature: 0"))
	ids := tokens(predict.Input{Text: &long})
	same := textRequest(t, "", "temperature: 0")
	same.Input = predict.Input{Tokens: append([]int32{bosID}, ids[len(ids)-9:]...)}
	if want := mustPredict(t, service, same); cut.PromptTokens != 10 || !reflect.DeepEqual(cut.Candidates, want.Candidates) || !strings.HasSuffix(cut.ModelInput, "colours") {
		t.Errorf("got %+v, want %+v", cut, want)
	}
}

func TestLongChatsLeaveRoomForTheReply(t *testing.T) {
	service := start(t, Options{MaxContext: 200, Settings: decode[settings.File](t, `formatter: {user_template: "You: {message}\n"}`)})
	conversation, chat := &prompt.Conversation{BotName: "Bot"}, &prompt.Chat{AddGenerationPrompt: true}
	for i := range 101 {
		conversation.ChatHistory = append(conversation.ChatHistory, prompt.Turn{Sender: "Someone", Message: fmt.Sprint("line ", i)})
		chat.Messages = append(chat.Messages, prompt.Message{Role: []string{"user", "assistant"}[i%2], Content: fmt.Sprint("line ", i)})
	}
	for want, input := range map[string]predict.Input{"You: line 100\nBot:": {Conversation: conversation}, "line 100": {Chat: chat}} {
		request := textRequest(t, "", "max_output_tokens: 80, ignore_eos: true")
		request.Input = input
		if reply := mustPredict(t, service, request); reply.PromptTokens > 120 || reply.PromptTokens < 80 || len(reply.Candidates[0].Tokens) != 80 || !strings.Contains(reply.ModelInput, want) {
			t.Errorf("got %d tokens: %q", reply.PromptTokens, reply.ModelInput)
		}
	}
}

func TestBadRequestsNameTheirField(t *testing.T) {
	service := start(t, Options{MaxContext: 128})
	refused := func(request *predict.Request, field, reason string) {
		t.Helper()
		_, err := service.Predict(t.Context(), request, nil)
		wantInvalid(t, err, field, reason)
	}
	for _, params := range []string{
		"temperature: -1", "temperature: 1e39", "top_p: 0", "top_p: 1.1", "min_p: 2", "top_k: -2", "presence_penalty: 3", "frequency_penalty: -3",
		"repetition_penalty: 0", "best_of: 0", "best_of: 129", "max_input_tokens: 0", "max_output_tokens: 0", "max_output_tokens: 128",
		"min_output_tokens: -1", "min_output_tokens: 5, max_output_tokens: 4", "min_output_tokens: 128", "logprobs: 21", `stopping_words: [""]`,
		"stopping_words: [" + strings.Repeat("a,", 257) + "]", "stopping_words: [" + strings.Repeat("a", 1025) + "]",
	} {
		field, _, _ := strings.Cut(params, ":")
		refused(textRequest(t, "Hi", params), field, "")
	}
	refused(&predict.Request{Input: predict.Input{Text: new("Hi")}, Params: settings.Params{TopP: new(math.NaN())}}, "top_p", "NaN")
	refused(forcing(textRequest(t, "Hi", ""), 1024), "logit_bias", "1024")
	batch := textRequest(t, "Hi", "best_of: 64, logprobs: 20, max_output_tokens: 40")
	batch.BatchSize = 1024
	refused(batch, "max_output_tokens", "at most 1 here")
	inflated := &prompt.Conversation{BotName: "Bot", UserName: strings.Repeat("a b ", 8000), ChatHistory: make([]prompt.Turn, 1000)}
	refused(&predict.Request{Input: predict.Input{Conversation: inflated}}, "conversation", "once formatted")
	refused(textRequest(t, strings.Repeat("Hi ", 1<<20), ""), "text", "at least")
	refused(textRequest(t, "\xff", ""), "text", "UTF-8")
	refused(&predict.Request{}, "text", "exactly one")
	refused(&predict.Request{Input: predict.Input{Tokens: []int32{}}}, "tokens", "empty")
	refused(&predict.Request{Input: predict.Input{Tokens: []int32{-1}}}, "tokens", "-1")
	refused(&predict.Request{Input: predict.Input{Tokens: make([]int32, 128)}}, "tokens", "128 tokens")
	refused(&predict.Request{Input: predict.Input{Tokens: make([]int32, 100)}, Params: settings.Params{MaxOutputTokens: new(29)}}, "tokens", "needs 29 more")
	for _, name := range []string{"", "Bo"} {
		refused(&predict.Request{Input: predict.Input{Conversation: &prompt.Conversation{BotName: name, UserName: name}}}, "conversation", "bot_name and user_name")
	}
	refused(&predict.Request{Input: predict.Input{Conversation: &prompt.Conversation{ChatHistory: make([]prompt.Turn, 10001)}}}, "conversation.chat_history", "10000")
}
