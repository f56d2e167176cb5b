package calibration

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/quant"
	"bora/tokenizer"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, ref string) *model.Source {
	source := must(model.Open(t.Context(), ref, model.OpenOptions{}))
	t.Cleanup(func() { source.Close() })
	return source
}

func write(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func set(setting string) (text Text, err error) {
	err = text.Set(setting)
	return text, err
}

// spelled returns the chat and the plain text as tiny-mistral reads them.
func spelled(t *testing.T, text Text, target Target) (chat, plain string) {
	prompts, vocabulary := must(text.Prompts(target)), must(tokenizer.Load(testmodel.Dir()))
	if len(prompts) != 2 || prompts[0][0] != 1 || prompts[1][0] != 1 {
		t.Fatalf("want two prompts that open with BOS, got %v", prompts)
	}
	return strings.TrimSpace(vocabulary.Decode(prompts[0][1:], true)), strings.TrimSpace(vocabulary.Decode(prompts[1][1:], true))
}

func TestPromptsBeginAsRequestsDo(t *testing.T) {
	source := open(t, testmodel.Dir())
	if chat, plain := spelled(t, Text{}, Target{Source: source}); !strings.Contains(chat, "innkeeper.\n[INST] Hi!") || plain != builtInText {
		t.Errorf("the chat is %q and the text %q", chat, plain)
	}
	for template, want := range map[string]string{
		`{{ bos_token }}{{ strftime_now('%Y-%m-%d') }}{{ messages[-1].content }}`: "2025-06-15*She",
		`{% for broken in messages`: "system: You are Mira, an innkeeper.\nuser: Hi!",
	} {
		source.TemplateFile = write(t, "chat_template.jinja", template)
		if chat, _ := spelled(t, Text{}, Target{Source: source}); !strings.HasPrefix(chat, want) {
			t.Errorf("with the template %s the chat is %q", template, chat)
		}
	}
}

func TestTokenizerFromElsewhere(t *testing.T) {
	source := open(t, testmodel.Fixture("sliding-window"))
	var warning string
	target := Target{Source: source, Warn: func(message string) { warning = message }}
	if prompts := must(Text{}.Prompts(target)); prompts != nil || !strings.Contains(warning, "without calibration") {
		t.Errorf("a model without a tokenizer gives %v, and the warning %q", prompts, warning)
	}
	if _, err := must(set(testmodel.Prose())).Prompts(target); err == nil || !strings.Contains(err.Error(), "tokenizer") {
		t.Errorf("a file for a model without a tokenizer gives %v", err)
	}
	// The tokenizer has ten times the model's ids.
	target.Tokenizer = testmodel.Dir()
	prompts := must(Text{}.Prompts(target))
	if highest := slices.Max(slices.Concat(prompts...)); int(highest) >= source.Config.Vocabulary {
		t.Errorf("the prompts have token %d", highest)
	}
	target.Tokenizer = filepath.Join(testmodel.Dir(), "tokenizer.json")
	if got := must(Text{}.Prompts(target)); !reflect.DeepEqual(got, prompts) {
		t.Errorf("the tokenizer's file gives %v, and its folder %v", got, prompts)
	}
}

func TestADamagedTokenizerIsRefused(t *testing.T) {
	target := Target{Source: open(t, testmodel.Dir()), Tokenizer: write(t, "tokenizer.json", "{")}
	if _, err := (Text{}).Prompts(target); err == nil || !strings.Contains(err.Error(), "--calibrate off") {
		t.Errorf("the error is %v", err)
	}
}

func TestFileAsEditorsSaveIt(t *testing.T) {
	target := Target{Source: open(t, testmodel.Dir())}
	for _, content := range []string{"a\nb", "\uFEFFa\r\nb", "\xff\xfea\x00\n\x00b\x00"} {
		if chat, plain := spelled(t, must(set(write(t, "text", content))), target); plain != "a\nb" || !strings.Contains(chat, "[INST]") {
			t.Errorf("%q gives %q beside the chat %q", content, plain, chat)
		}
	}
	for content, want := range map[string]string{"": "no text", "\uFEFF \r\n": "no text", "caf\xe9": "not UTF-8", "\uFEFFcaf\xe9 ": "not UTF-8", "a\x00b": "not UTF-8"} {
		if _, err := set(write(t, "text", content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", content, err, want)
		}
	}
}

func TestLongFileIsCut(t *testing.T) {
	// maxFileBytes falls inside a character.
	text := must(set(write(t, "text", strings.Repeat("光", maxFileBytes))))
	if got := len(slices.Concat(must(text.Prompts(Target{Source: open(t, testmodel.Dir())}))...)); got != maxTokens {
		t.Errorf("there are %d tokens", got)
	}
	short := open(t, testmodel.Fixture("gpt2-classifier"))
	if got := len(must(text.Prompts(Target{Source: short}))[1]); got != short.Config.MaxPositions {
		t.Errorf("a context of %d is given %d tokens", short.Config.MaxPositions, got)
	}
}

func TestWhatIsNotCalibrated(t *testing.T) {
	original, stored, synthetic := open(t, testmodel.Dir()), open(t, "../model/testdata/format-v1/q4"), open(t, "synthetic:smollm2-135m")
	for _, c := range []struct {
		setting string
		target  Target
		refusal string
	}{
		{Off, Target{Source: original}, ""},
		{"", Target{Source: original, Profile: quant.None}, ""},
		{"", Target{Source: stored}, ""},
		{Off, Target{Source: stored}, "stored in profile q4"},
		{testmodel.Prose(), Target{Source: stored}, "stored in profile q4"},
		{"", Target{Source: synthetic, Tokenizer: testmodel.Dir()}, ""},
		{Off, Target{Source: synthetic}, ""},
		{testmodel.Prose(), Target{Source: synthetic}, "synthetic"},
	} {
		text := must(set(c.setting))
		c.target.Warn = func(message string) { t.Errorf("%q: %s", c.setting, message) }
		if err := text.Check(c.target.Source); (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%q gives %v, want %q", c.setting, err, c.refusal)
		}
		if prompts := must(text.Prompts(c.target)); prompts != nil {
			t.Errorf("%q gives %v", c.setting, prompts)
		}
	}
}
