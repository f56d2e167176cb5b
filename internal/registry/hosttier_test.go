package registry

import (
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
)

func TestLiveChatsComeBackFromTheHost(t *testing.T) {
	const chats, turns, window = 8, 12, 448
	prose, err := os.ReadFile(testmodel.Prose())
	if err != nil {
		t.Fatal(err)
	}
	words, random := strings.Fields(string(prose)), rand.New(rand.NewPCG(1, 2))
	say := func(c *prompt.Conversation, sender string) {
		c.ChatHistory = append(c.ChatHistory, prompt.Turn{Sender: sender, Message: strings.Join(words[random.IntN(len(words)-3):][:3], " ")})
	}
	file := decode[settings.File](t, fmt.Sprintf("{generation_params: {max_input_tokens: %d, best_of: 2, max_output_tokens: 8, repetition_penalty: 1.2}, formatter: {truncate_step: 192}}", window))
	// The pool holds a quarter of the chats.
	options := Options{Settings: file, KVTokens: chats * window / 4, Overlap: "on"}
	alone := start(t, options)
	options.KVHostTokens = new(2 * chats * window)
	tiered := start(t, options)

	conversations := make([]prompt.Conversation, chats)
	for i := range conversations {
		conversations[i] = prompt.Conversation{BotName: "Bo", UserName: "Al"}
		for range 30 + i {
			say(&conversations[i], "Al")
			say(&conversations[i], "Bo")
		}
	}
	var promptTokens, cached, cachedAlone float64
	for turn := range turns {
		for _, i := range random.Perm(chats) {
			c := &conversations[i]
			say(c, "Al")
			request := &predict.Request{Input: predict.Input{Conversation: c}, Params: settings.Params{Seed: new(int64(turn))}}
			got, want := mustPredict(t, tiered, request), mustPredict(t, alone, request)
			if !reflect.DeepEqual(got.Candidates, want.Candidates) || !got.Truncated {
				t.Fatalf("turn %d of chat %d: got %+v, and without the tier %+v", turn, i, got, want)
			}
			c.ChatHistory = append(c.ChatHistory, prompt.Turn{Sender: "Bo", Message: strings.TrimSpace(got.Candidates[0].Text)})
			if turn > 0 {
				promptTokens, cached, cachedAlone = promptTokens+float64(got.PromptTokens), cached+float64(got.CachedTokens), cachedAlone+float64(want.CachedTokens)
			}
		}
	}
	if cached < 0.75*promptTokens || cachedAlone > 0.25*promptTokens || tiered.Stats().RestoredTokens == 0 {
		t.Errorf("of %g tokens, %g were cached, and without the tier %g", promptTokens, cached, cachedAlone)
	}
}

func TestHostTierKeepsWithinTheMemory(t *testing.T) {
	for want, options := range map[string]Options{
		"that this process may still use": {KVHostTokens: new(1 << 40)},
		"must not be negative":            {KVHostTokens: new(-1)},
		"--no-prefix-cache":               {KVHostTokens: new(64), NoPrefixCache: true},
	} {
		if _, err := Open(t.Context(), withTestDefaults(options)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if pages := start(t, Options{}).Stats().HostPages; pages != 0 {
		t.Errorf("the CPU has %d host pages by default", pages)
	}
}
