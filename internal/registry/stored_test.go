package registry

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
)

// storedWith is a checkpoint that the first release stored, with a tokenizer and one more file.
func storedWith(t *testing.T, name, content string) string {
	folder := t.TempDir()
	tokenizer, err := os.ReadFile(filepath.Join(testmodel.Dir(), "tokenizer.json"))
	if err == nil {
		err = os.CopyFS(folder, os.DirFS("../model/testdata/format-v1/s0"))
	}
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, folder, "tokenizer.json", string(tokenizer))
	writeFile(t, folder, name, content)
	return folder
}

func TestWhatTheFirstReleaseStoredOpens(t *testing.T) {
	const pasted = `generation_params: {stopping_words: ['\n']}`
	for _, c := range []struct {
		name, content string
		// refusal is what start-up says unless it has the options.
		refusal string
		options Options
		warning string
	}{
		{name: "tekken.json", content: "{"},
		{name: "added_tokens.json", content: `{"<a>": 9000}`, warning: "keeps the ids that it had"},
		{name: "adapter_config.json", content: `{"base_model_name_or_path": "org/base"}`, warning: "no part of the stored checkpoint"},
		{name: "generation_config.json", content: `{"num_beams": 4}`, warning: "num_beams"},
		{name: "generation_config.json", content: `{"stop_strings": [""], "suppress_tokens": [5]}`, warning: "stopping_words"},
		{name: "bora_config.json", content: `{"generation_params": {"stopping_words": ["\\n"]}}`},
		{name: "bora_config.json", content: `{"reward_model": "default"}`},
		{"bora_config.json", pasted, "give --config", Options{HasConfig: true}, "--config replaces"},
		{"bora_config.json", `{"reward_model": "http://127.0.0.1:1/"}`, "--reward-model", Options{RewardModel: settings.LogprobModel}, ""},
	} {
		t.Run(fmt.Sprint(c.name, " ", c.content), func(t *testing.T) {
			c.options.Model = storedWith(t, c.name, c.content)
			if c.refusal != "" {
				wantRefusal(t, Options{Model: c.options.Model}, c.refusal)
			}
			service, log := startLogged(t, c.options)
			if !strings.Contains(log, c.warning) || !strings.Contains(log, "calibrated=unknown") {
				t.Errorf("start-up prints:\n%s", log)
			}
			if banned := service.Info().Defaults.BannedTokens; (len(banned) == 1) != strings.Contains(c.content, "suppress_tokens") {
				t.Errorf("%v are banned", banned)
			}
			mustPredict(t, service, textRequest(t, "", "max_output_tokens: 2"))
		})
	}
	// An original is refused, and --config does not hide the fault.
	wantRefusal(t, Options{Model: withFile(t, "bora_config.json", pasted), HasConfig: true}, "only double quotes")
	wantRefusal(t, Options{Model: withFile(t, "generation_config.json", `{"stop_strings": [""]}`)}, "stopping_words")
}
