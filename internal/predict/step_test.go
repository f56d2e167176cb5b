package predict

import (
	"os"
	"slices"
	"strings"
	"testing"

	"bora/internal/prompt"
	"bora/internal/rank"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/tokenizer"
)

// liveChat grows by two messages of about 40 tokens a turn.
type liveChat struct {
	*predictor
	shape    rank.Shape
	prose    []int32
	used     int
	messages []string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newLiveChat(step int, reward rank.Shape, templated bool) *liveChat {
	tok := must(tokenizer.Load(testmodel.Dir()))
	template := must(prompt.LoadChatTemplate("", "../prompt/testdata/templates/small3.jinja", tok))
	if templated {
		reward.Template = template
	}
	info := Info{MaxContext: 4096, Vocabulary: tok.Size(), Defaults: settings.Params{MaxInputTokens: new(1216), MaxOutputTokens: new(64)}}
	info.Formatter.TruncateStep = &step
	return &liveChat{
		predictor: New(Options{Info: info, Tokenizer: tok, FormatChat: template.Format}).(*predictor),
		shape:     reward,
		prose:     must(tok.Encode(string(must(os.ReadFile(testmodel.Prose()))), false)),
	}
}

func (c *liveChat) words(tokens int) string {
	c.used = (c.used + 67) % (len(c.prose) - 1024)
	return strings.TrimSpace(strings.ToValidUTF8(c.Tokenizer.Decode(c.prose[c.used:c.used+tokens], false), ""))
}

func (c *liveChat) request(kind string) *Request {
	chat := &prompt.Chat{AddGenerationPrompt: true, Messages: []prompt.Message{{Role: "system", Content: "A pilot."}}}
	conversation := &prompt.Conversation{Memory: "A pilot.", BotName: "Ann", UserName: "Bo"}
	var raw strings.Builder
	for i, message := range c.messages {
		chat.Messages = append(chat.Messages, prompt.Message{Role: []string{"user", "assistant"}[i%2], Content: message})
		conversation.ChatHistory = append(conversation.ChatHistory, prompt.Turn{Sender: []string{"Bo", "Ann"}[i%2], Message: message})
		raw.WriteString([]string{"[INST]" + message + "[/INST]", message + "</s>"}[i%2])
	}
	return &Request{Input: map[string]Input{
		"messages": {Chat: chat}, "conversation": {Conversation: conversation},
		"text": {Text: new(raw.String())}, "tokens": {Tokens: must(c.Tokenizer.Encode(raw.String(), true))},
	}[kind]}
}

// window follows one model's inputs over the turns at which the generator's is cut.
type window struct {
	previous                     []int32
	turns, cached, total, fewest int
}

func (w *window) see(ids, withReply []int32, full bool) {
	if full {
		for i := 0; i < min(len(ids), len(w.previous)) && ids[i] == w.previous[i]; i++ {
			w.cached++
		}
		if w.turns == 0 || len(ids) < w.fewest {
			w.fewest = len(ids)
		}
		w.turns, w.total = w.turns+1, w.total+len(ids)
	}
	w.previous = withReply
}

func (w *window) share() float64 { return float64(w.cached) / float64(w.total) }

// run plays turns, whose longest candidate has from 36 to longest tokens.
func (c *liveChat) run(t *testing.T, kind string, turns, longest int) (generator, scorer window) {
	t.Helper()
	for turn := range turns {
		c.messages = append(c.messages, c.words(37))
		request := c.request(kind)
		input := must(c.format(t.Context(), request, c.lengthsFor(request, c.Info().Defaults)))
		candidates := []string{c.words(36), "", c.words(36 + turn*17%(longest-35))}
		c.messages = append(c.messages, candidates[0])
		if kind == "conversation" && c.shape.Template == nil {
			candidates[0] = " " + candidates[0]
		}
		subject := c.subject(request, input, c.lengthsFor(request, c.Info().Defaults))
		scoring := must(c.shape.Scoring(t.Context(), c.Tokenizer, &subject, prompt.Replies(candidates...)))
		if length := len(scoring.IDs[2]); length > c.shape.MaxInputTokens || len(input.IDs) > 1216 {
			t.Fatalf("turn %d has %d tokens, and %d for the scorer", turn, len(input.IDs), length)
		}
		generator.see(input.IDs, slices.Concat(input.IDs, must(c.Tokenizer.Encode(candidates[0], false))), input.Cut)
		scorer.see(scoring.IDs[1], scoring.IDs[0], input.Cut)
	}
	return generator, scorer
}

func eachForm(t *testing.T, test func(t *testing.T, kind string, templated bool)) {
	for _, form := range []string{"messages", "conversation", "text", "tokens", "messages+template", "conversation+template"} {
		kind, templated := strings.CutSuffix(form, "+template")
		t.Run(form, func(t *testing.T) { test(t, kind, templated) })
	}
}

func TestSteppedWindowsStayCached(t *testing.T) {
	eachForm(t, func(t *testing.T, kind string, templated bool) {
		generator, scorer := newLiveChat(384, rank.Shape{MaxInputTokens: 1216}, templated).run(t, kind, 62, 64)
		for name, w := range map[string]window{"generator": generator, "scorer": scorer} {
			mean := w.total / w.turns
			t.Logf("%s: %.1f%% cached, of %d tokens on average", name, 100*w.share(), mean)
			if w.share() < 0.75 || mean < 940 || mean > 1060 {
				t.Errorf("%s: want 75%% of about 1,024", name)
			}
		}
		if generator, scorer = newLiveChat(0, rank.Shape{MaxInputTokens: 1216}, templated).run(t, kind, 30, 64); max(generator.share(), scorer.share()) > 0.3 {
			t.Errorf("without a step %.2f and %.2f are cached", generator.share(), scorer.share())
		}
	})
}

// The grid's origin moves once in these turns, at 64 KiB.
func TestALongHistoryStaysCached(t *testing.T) {
	eachForm(t, func(t *testing.T, kind string, templated bool) {
		c := newLiveChat(384, rank.Shape{MaxInputTokens: 1216}, templated)
		for bytes := 0; bytes < 60<<10; bytes += len(c.messages[len(c.messages)-1]) * 2 {
			c.messages = append(c.messages, c.words(37), c.words(37))
		}
		if generator, scorer := c.run(t, kind, 40, 64); min(generator.share(), scorer.share()) < 0.7 {
			t.Errorf("%.2f and %.2f are cached", generator.share(), scorer.share())
		}
	})
}

func TestCandidatesDoNotMoveAClampedGrid(t *testing.T) {
	eachForm(t, func(t *testing.T, kind string, templated bool) {
		reward := rank.Shape{MaxInputTokens: 1024, Formatter: prompt.FormatterSettings{TruncateStep: new(5000)}}
		if _, scorer := newLiveChat(0, reward, templated).run(t, kind, 60, 64); scorer.share() < 0.75 {
			t.Errorf("%.2f is cached", scorer.share())
		}
	})
}

func TestAStepLeavesASmallScorerItsContext(t *testing.T) {
	eachForm(t, func(t *testing.T, kind string, templated bool) {
		// A third goes to the step and a quarter to the candidate, and a template drops whole turns.
		if _, scorer := newLiveChat(384, rank.Shape{MaxInputTokens: 384}, templated).run(t, kind, 40, 64); scorer.fewest < 120 {
			t.Errorf("of 384 tokens only %d were context", scorer.fewest)
		}
		if _, scorer := newLiveChat(384, rank.Shape{MaxInputTokens: 1216}, templated).run(t, kind, 60, 900); scorer.fewest < 50 {
			t.Errorf("beside a long candidate only %d tokens were context", scorer.fewest)
		}
	})
}

func TestARequestsStepWins(t *testing.T) {
	for _, kind := range []string{"messages", "text", "tokens"} {
		c, stepped := newLiveChat(0, rank.Shape{}, false), newLiveChat(800, rank.Shape{}, false)
		for range 41 {
			c.messages = append(c.messages, c.words(37))
		}
		request := c.request(kind)
		lengths := c.lengthsFor(request, c.Info().Defaults)
		plain, want := must(c.format(t.Context(), request, lengths)), must(stepped.format(t.Context(), request, lengths))
		request.Formatter.TruncateStep = new(800)
		if got := must(c.format(t.Context(), request, lengths)); got.Text != want.Text || got.Text == plain.Text {
			t.Errorf("%s: %d tokens, want %d", kind, len(got.IDs), len(want.IDs))
		}
		request.Formatter.TruncateStep = new(-1)
		if _, err := c.format(t.Context(), request, lengths); err == nil || !strings.Contains(err.Error(), "formatter.truncate_step") {
			t.Errorf("%s: a negative step gives %v", kind, err)
		}
	}
}
