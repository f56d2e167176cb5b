package registry

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/quant"
)

// templated is a classifier whose chat template closes a turn with </s>.
var templated = testmodel.Fixture("mistral-classifier")

func writeFile(t *testing.T, folder, name, content string) string {
	t.Helper()
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func shortConversation(t *testing.T) *predict.Request {
	request := conversationRequest(t)
	request.Conversation.Prompt, request.Conversation.ChatHistory = "In a lab.", request.Conversation.ChatHistory[1:]
	return request
}

func chatRequest(t *testing.T, params string, messages ...prompt.Message) *predict.Request {
	request := textRequest(t, "", params)
	request.Input = predict.Input{Chat: &prompt.Chat{Messages: messages, AddGenerationPrompt: true}}
	return request
}

// Package prompt holds the ids to TRL's, and .ci/checks/scores.sh the scores to transformers'.
func TestACandidateIsScoredAsTheClosedLastTurn(t *testing.T) {
	generatorTemplate := writeFile(t, t.TempDir(), "open.jinja", "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:")
	service := start(t, Options{Profile: quant.None, RewardModel: templated, ChatTemplate: generatorTemplate})
	messages := []prompt.Message{{Role: "system", Content: "Knows optics.\n\nIn a lab."}, {Role: "user", Content: "Why?"}}
	const context = "Knows optics.\n\nIn a lab.\n[INST] Why?[/INST] "
	for _, request := range []*predict.Request{shortConversation(t), chatRequest(t, "seed: 3, best_of: 4, max_output_tokens: 6", messages...)} {
		reply := mustPredict(t, service, request)
		if reply.RankedBy != "classifier" || reply.RewardInput != context || reply.RewardSuffix != "</s>" {
			t.Fatalf("got %+v", reply)
		}
		for _, candidate := range reply.Candidates {
			closed := &prompt.Chat{Messages: append(slices.Clip(messages), prompt.Message{Role: "assistant", Content: candidate.Text})}
			classes, err := service.Classify(t.Context(), &predict.ClassifyRequest{Inputs: []predict.Input{{Chat: closed}, {Text: new("<s>" + context + candidate.Text + "</s>")}}})
			if err != nil || classes[0].Logits[0] != candidate.Score || classes[1].Logits[0] != candidate.Score {
				t.Errorf("ranked with %g, but alone it gets %v, %v", candidate.Score, classes, err)
			}
		}
	}
}

func TestWhatShapesTheRewardModelsInput(t *testing.T) {
	file := writeFile(t, t.TempDir(), "reward.jinja", "{% for m in messages %}<{{ m.content }}>{% endfor %}")
	const formatter = `reward_formatter: {memory_template: "", prompt_template: ""}, `
	for _, test := range []struct{ flag, settings, context, suffix string }{
		{"auto", ``, "[INST] Why?[/INST] ", "</s>"},
		{"auto", `reward_formatter: {truncate_step: 64}, `, "[INST] Why?[/INST] ", "</s>"},
		{"auto", formatter, "User: Why?\nBot:", "."},
		{"off", ``, "<START>\nUser: Why?\nBot:", "."},
		{file, formatter, "<Why?><", ">"},
	} {
		file := decode[settings.File](t, `{`+test.settings+`reward_suffix: "."}`)
		service := start(t, Options{Profile: quant.None, RewardModel: templated, RewardTemplate: test.flag, Settings: file})
		if reply := mustPredict(t, service, shortConversation(t)); !strings.HasSuffix(reply.RewardInput, test.context) || reply.RewardSuffix != test.suffix {
			t.Errorf("%s, %s: got %q and %q", test.flag, test.settings, reply.RewardInput, reply.RewardSuffix)
		}
		// No template shapes a raw text.
		reply := mustPredict(t, service, textRequest(t, "The", "max_output_tokens: 3"))
		if best := reply.Candidates[0]; best.Score != scoreTexts(t, service, "The"+best.Text+".")[0] {
			t.Errorf("%s: got %+v", test.flag, reply)
		}
	}
}

func TestTheRewardModelStaysAtS0UnderQ4(t *testing.T) {
	prose, err := os.ReadFile(testmodel.Prose())
	if err != nil {
		t.Fatal(err)
	}
	var texts []string
	for words := range slices.Chunk(strings.Fields(string(prose))[:32*12], 12) {
		texts = append(texts, strings.Join(words, " "))
	}
	exact := scoreTexts(t, start(t, Options{Model: templated, Profile: quant.None}), texts...)
	movement := func(options Options) (squares float64) {
		for i, score := range scoreTexts(t, start(t, options), texts...) {
			squares += (score - exact[i]) * (score - exact[i])
		}
		return math.Sqrt(squares / float64(len(texts)))
	}
	s0, q4 := movement(Options{Model: templated, Profile: quant.S0}), movement(Options{Model: templated, Profile: quant.Q4})
	beside := movement(Options{Profile: quant.Q4, RewardModel: templated})
	t.Logf("scores from %.2f to %.2f move by an RMS of %.4f at s0 and %.4f at q4", slices.Min(exact), slices.Max(exact), s0, q4)
	if beside != s0 || q4 < 3*s0 {
		t.Errorf("beside a q4 model they move by %.4f", beside)
	}
}

func TestAnAdapterWithAScoreHeadRanks(t *testing.T) {
	adapter, base := filepath.Join(t.TempDir(), "adapter"), testmodel.Fixture("gpt2-classifier")
	settings, err := os.ReadFile(filepath.Join(testmodel.Fixture("lora-gpt2"), "adapter_config.json"))
	if err = errors.Join(err, os.CopyFS(adapter, os.DirFS(testmodel.Fixture("lora-gpt2")))); err != nil {
		t.Fatal(err)
	}
	writeFile(t, adapter, "adapter_config.json", strings.Replace(string(settings), `"gpt2-classifier"`, fmt.Sprintf("%q", base), 1))
	got := scoreTexts(t, start(t, Options{Profile: quant.None, RewardModel: adapter}), "Why?")[0]
	merged := scoreTexts(t, start(t, Options{Profile: quant.None, Model: base, LoRA: adapter}), "Why?")[0]
	if plain := scoreTexts(t, start(t, Options{Profile: quant.None, Model: base}), "Why?")[0]; got != merged || got == plain {
		t.Errorf("got %g; merged it is %g, and the base gives %g", got, merged, plain)
	}
}

func TestAClassifierIsServedAlone(t *testing.T) {
	service := start(t, Options{Model: testmodel.Fixture("gpt2-classifier"), MaxContext: 32})
	if _, err := service.Predict(t.Context(), textRequest(t, "Hi", ""), nil); !errors.Is(err, predict.ErrNoGenerator) || !service.Info().ClassifierOnly {
		t.Errorf("got %v", err)
	}
	long := classifyTexts(strings.Repeat("far too long ", 20) + "the end")
	_, err := service.Classify(t.Context(), long)
	wantInvalid(t, err, "texts", "the limit is 32")
	_, err = service.Classify(t.Context(), &predict.ClassifyRequest{Inputs: []predict.Input{chatRequest(t, "", prompt.Message{Role: "user"}).Input}})
	wantInvalid(t, err, "messages", "--chat-template")

	ids, err := service.Tokenize(t.Context(), long.Inputs[0], true)
	if err != nil {
		t.Fatal(err)
	}
	long.Inputs, long.MaxInputTokens = append(long.Inputs, predict.Input{Tokens: ids[len(ids)-32:]}), new(-1)
	classes, err := service.Classify(t.Context(), long)
	if err != nil || classes[0].Tokens != 32 || !slices.Equal(classes[0].Logits, classes[1].Logits) {
		t.Fatalf("truncation gives %+v, %v", classes, err)
	}
	logits, probs := classes[0].Logits, classes[0].Probs
	if math.Abs(probs[0]+probs[1]-1) > 1e-12 || math.Abs(math.Log(probs[1]/probs[0])-logits[1]+logits[0]) > 1e-9 ||
		classes[0].Label != fmt.Sprint("LABEL_", slices.Index(logits, slices.Max(logits))) {
		t.Errorf("got %+v", classes[0])
	}
}
