package settings

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"bora/internal/prompt"
)

const (
	cleanJSON = `{
	"reward_model": "default",
	"generation_params": {"temperature": 0.0, "top_k": 40.0, "min_p": 5e-2, "stopping_words": ["<\/s>", "\n", "\ud83d\ude00"], "seed": 9007199254740993},
	"formatter": {"memory_template": "", "bot_template": "{bot_name}: {message}\n", "truncate_by_message": true}
}
`
	cleanYAML = `---
# Tuned on the staging bots.
reward_model: default
generation_params:
  temperature: 0   # greedy
  top_k: 40
  min_p: 5e-2
  top_p:
  stopping_words: ["</s>", "\n", 😀]
  seed: 9007199254740993
formatter:
  memory_template: ""
  bot_template: |
    {bot_name}: {message}
  truncate_by_message: true
`
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := File{
		RewardModel: "default",
		GenerationParams: Params{
			Temperature: new(0.0), TopK: new(40), MinP: new(0.05), Seed: new(int64(9007199254740993)),
			StoppingWords: []string{"</s>", "\n", "😀"},
		},
		Formatter: prompt.FormatterSettings{MemoryTemplate: new(""), BotTemplate: new("{bot_name}: {message}\n"), TruncateByMessage: new(true)},
	}
	for _, clean := range []string{cleanJSON, cleanYAML} {
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range []string{clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), clean + "\n\n", wide} {
			var got File
			if err := Decode([]byte(file), &got); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%q: got %+v, %v", file, got, err)
			}
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for file, want := range map[string]string{
		`{"generation_params": {"temprature": 1}}`: `unknown key "temprature"`,
		"formater: {}": `unknown key "formater"`,
		`{"generation_params": {"seed": 1, "seed": 2}}`:     `"seed" is given twice`,
		"reward_model: a\nreward_model: b":                  `"reward_model" already defined`,
		"generation_params:\n  top_k: 0.5":                  "generation_params.top_k: expected a whole number",
		"generation_params:\n  temperature: 0,7":            "generation_params.temperature: expected a number, found string",
		"generation_params:\n  stopping_words:\n  - You:":   "generation_params.stopping_words: expected text in quotes",
		"formatter:\n  memory_template: {memory}":           "formatter.memory_template: expected text in quotes",
		"formatter:\n  bot_template: {bot_name}: hi\n  x":   "line",
		"reward_model: a\n---\nreward_model: b":             "more than one YAML document",
		" \n":                                               "the file is empty",
		"formatter:\n\tmemory_template: a":                  "not tabs",
		"{\n// note\n\"reward_model\": \"a\", \"b\": 1: 2}": "line 2: invalid character '/'",
		"[1]":                   "expected keys with values, found array",
		"reward_model: caf\xe9": "UTF-8",
	} {
		if err := Decode([]byte(file), &File{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(cleanJSON)
	f.Add(cleanYAML)
	f.Add("generation_params: {structured_outputs: {json: {a: &a {b: [2020-01-31]}, c: {<<: [*a, {b: [1, 2]}], d: *a}}}}")
	f.Fuzz(func(t *testing.T, file string) {
		var plain, marked File
		if Decode([]byte(file), &plain) != nil || strings.HasPrefix(file, "\ufeff") || file != strings.ToValidUTF8(file, "") {
			return
		}
		if err := Decode([]byte("\ufeff"+file), &marked); err != nil || !reflect.DeepEqual(plain, marked) {
			t.Errorf("a byte order mark changes the result: %v", err)
		}
	})
}

func TestAnEscapeOutsideDoubleQuotesIsRefused(t *testing.T) {
	for file, want := range map[string]string{
		`generation_params: {stopping_words: ['You:', '\n']}`:      `generation_params.stopping_words: only double quotes make an escape of a backslash: write "\n" or, if the backslash is meant, "\\n"`,
		`formatter: {bot_template: '{bot_name}: {message}</s>\n'}`: `formatter.bot_template: only double quotes make an escape of a backslash: write "{bot_name}: {message}</s>\n"`,
		`{'scorers': [{'suffix': \t}]}`:                            `scorers.suffix: only double quotes`,
	} {
		if err := Decode([]byte(file), &File{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", file, err)
		}
	}
	if got := decoded(t, `reward_suffix: "\\n"`).RewardSuffix; got != `\n` {
		t.Errorf("a backslash that is meant gives %q", got)
	}
}

func decoded(t *testing.T, text string) (file File) {
	t.Helper()
	if err := Decode([]byte(text), &file); err != nil {
		t.Fatal(err)
	}
	return file
}

// YAML 1.1, which some libraries still follow, would make booleans of these.
func TestWordsStayText(t *testing.T) {
	var settings File
	err := Decode([]byte("generation_params: {banned_strings: [No, on, y]}"), &settings)
	if got := strings.Join(settings.GenerationParams.BannedStrings, " "); err != nil || got != "No on y" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestASlipInPastingIsNamed(t *testing.T) {
	for file, want := range map[string]string{
		"```yaml\nscorers: []\n```":                  "code fence",
		"// ranking\n{\n\"scorers\": []\n}":          "begins with #",
		"formatter:\u00a0{}\nscorers: []":            "no-break space",
		"scorers: [{name: a, model: m, min: -.inf}]": "is -Inf, but must be finite",
	} {
		if err := Decode([]byte(file), &File{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", file, err)
		}
	}
}
