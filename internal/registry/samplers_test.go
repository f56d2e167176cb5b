package registry

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"bora/internal/predict"
)

func TestABannedStringIsNeverShown(t *testing.T) {
	service := start(t, Options{})
	const base = "seed: 1, best_of: 8, max_output_tokens: 40, ignore_eos: true, top_k: 5"
	// The bans are pairs of tokens that the model writes when it is free to.
	var bans []string
	for _, candidate := range mustPredict(t, service, textRequest(t, "Once upon a time", base)).Candidates {
		for pair := range slices.Chunk(candidate.Tokens[:12], 2) {
			text := string(service.TokenBytes(pair[0].ID)) + string(service.TokenBytes(pair[1].ID))
			if text == strings.ToValidUTF8(text, "") && len(strings.TrimSpace(text)) > 2 {
				bans = append(bans, text)
			}
		}
	}
	if len(bans) < 8 {
		t.Fatalf("only %q to ban", bans)
	}
	for _, asWords := range []bool{false, true} {
		request := textRequest(t, "Once upon a time", base)
		for _, ban := range bans {
			if asWords {
				request.Params.BadWords = append(request.Params.BadWords, ban)
			} else {
				request.Params.BannedStrings = append(request.Params.BannedStrings, strings.ToUpper(ban))
			}
		}
		streamed := make([]string, 8)
		reply, err := service.Predict(t.Context(), request, func(delta predict.Delta) error {
			streamed[delta.Candidate] += delta.Text
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		for _, got := range reply.Candidates {
			holds := func(ban string) bool { return strings.Contains(got.Text, ban) }
			if got.Text != streamed[got.Index] || len(got.Tokens) != 40 || slices.ContainsFunc(bans, holds) {
				t.Errorf("with %q banned, got %q in %d tokens, streamed as %q", bans, got.Text, len(got.Tokens), streamed[got.Index])
			}
		}
	}
}

func TestABadWordIsNotWrittenHoweverItIsSplit(t *testing.T) {
	service := start(t, Options{})
	// Every token that is a part of the word is favoured, so that it is tried in many ways.
	const word = "the"
	request := textRequest(t, "Hi", "seed: 2, best_of: 8, max_output_tokens: 60, temperature: 5")
	request.Params.LogitBias = map[int32]float64{}
	for id := range int32(service.Info().Vocabulary) {
		if text := string(service.TokenBytes(id)); text != "" && strings.Contains(" "+word, text) {
			request.Params.LogitBias[id] = 100
		}
	}
	holdsWord := func(c predict.Candidate) bool { return strings.Contains(c.Text, word) }
	if !slices.ContainsFunc(mustPredict(t, service, request).Candidates, holdsWord) {
		t.Fatal("the word is not written even when it may be")
	}
	request.Params.BadWords = []string{word}
	if got := mustPredict(t, service, request).Candidates; slices.ContainsFunc(got, holdsWord) {
		t.Errorf("got %+v", got)
	}
}

func TestAReplyEndsThoughEverythingIsBanned(t *testing.T) {
	service := start(t, Options{})
	request := textRequest(t, "Hi", "seed: 1, max_output_tokens: 8, min_output_tokens: 8")
	for r := range rune(128) {
		request.Params.BannedStrings = append(request.Params.BannedStrings, string(r))
	}
	got := mustPredict(t, service, request).Candidates[0]
	if got.FinishReason != "length" || strings.ContainsFunc(got.Text, func(r rune) bool { return r < 128 }) {
		t.Errorf("got %+v", got)
	}
}

func TestTokenBans(t *testing.T) {
	service := start(t, Options{})
	request := forcing(textRequest(t, "Hi", "max_output_tokens: 3"), eosID)
	request.Params.BanEndTokens = true
	if got := mustPredict(t, service, request).Candidates[0]; got.FinishReason != "length" {
		t.Errorf("with the end tokens banned, got %+v", got)
	}
	request = forcing(textRequest(t, "Hi", "temperature: 0, max_output_tokens: 1"), newlineID)
	request.Params.BannedTokens = []int32{newlineID, newlineID}
	if got := mustPredict(t, service, request).Candidates[0]; got.Tokens[0].ID == newlineID {
		t.Errorf("a bias won over a ban: %+v", got)
	}
}

func TestEachSamplerReachesTheDevice(t *testing.T) {
	service := start(t, Options{})
	// A few tokens are favoured, so that they repeat.
	replies := func(params string) (texts []string) {
		request := textRequest(t, "Once upon a time", "seed: 3, best_of: 4, max_output_tokens: 32, ignore_eos: true, "+params)
		request.Order, request.Params.LogitBias = predict.AsSampled, map[int32]float64{300: 8, 301: 8, 302: 8}
		for _, candidate := range mustPredict(t, service, request).Candidates {
			texts = append(texts, candidate.Text)
		}
		return texts
	}
	if !reflect.DeepEqual(replies("temperature: 0, top_p: 0"), replies("temperature: 0")) {
		t.Error("top_p 0 changed a greedy reply")
	}
	three := fmt.Sprintf("[%q, %q, %q]", service.TokenBytes(300), service.TokenBytes(301), service.TokenBytes(302))
	for _, test := range []struct{ base, added string }{
		{"top_k: 0", "dry_multiplier: 2"}, {"top_k: 0", "top_n_sigma: 0.5"}, {"top_k: 0", "xtc_probability: 1"},
		{"dry_multiplier: 0.5", "dry_base: 20"}, {"dry_multiplier: 2", "dry_allowed_length: 9"},
		{"dry_multiplier: 2", "dry_penalty_last_n: 3"}, {"dry_multiplier: 2", "dry_sequence_breakers: " + three},
		{"xtc_probability: 1", "xtc_threshold: 0.6"}, {"repetition_penalty: 3", "repetition_penalty_range: 1"},
		{"temperature: 3, min_p: 0.1", "temperature_last: true"},
	} {
		if reflect.DeepEqual(replies(test.base), replies(test.base+", "+test.added)) {
			t.Errorf("%s changes nothing beside %s", test.added, test.base)
		}
	}
}

func TestXTCSparesAStepAtWhichTheLineOrTheReplyMayEnd(t *testing.T) {
	service := start(t, Options{})
	for token, spared := range map[int32]bool{eosID: true, newlineID: true, 300: false} {
		// At this temperature the likeliest token is taken, unless XTC has removed it.
		request := textRequest(t, "Hi", "temperature: 0, max_output_tokens: 1, xtc_probability: 1, xtc_threshold: 1e-20")
		request.Params.LogitBias = map[int32]float64{token: 100, 301: 80}
		if got := mustPredict(t, service, request).Candidates[0].Tokens[0].ID; (got == token) != spared {
			t.Errorf("with %d the likeliest, got %d", token, got)
		}
	}
}
