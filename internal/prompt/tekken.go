package prompt

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"bora/internal/textfile"
	"bora/tokenizer"
)

//go:embed tekken.jinja
var tekkenSource string

// tekkenFormat is how the chats of mistral-common's tokenizer versions differ.
type tekkenFormat struct {
	// SystemTokens gives a system message its own block. Otherwise all of them open the
	// last user message.
	SystemTokens bool `json:"system_tokens"`
	// Thoughts writes an assistant's reasoning between [THINK] and [/THINK].
	Thoughts bool `json:"thoughts"`
	// Tools is the version whose way of writing calls and results this one has.
	Tools int `json:"tools"`
	// PartJoiner stands between the parts of a content.
	PartJoiner string `json:"part_joiner"`
	// Efforts are the values of reasoning_effort, if the model takes one.
	Efforts       []string `json:"efforts,omitempty"`
	DefaultEffort string   `json:"default_effort,omitempty"`
	OpenEnd       string   `json:"open_end"`
}

var tekkenFormats = map[string]tekkenFormat{
	"v2":  {Tools: 2, PartJoiner: joiner},
	"v3":  {Tools: 3, PartJoiner: joiner},
	"v7":  {Tools: 7, PartJoiner: joiner, SystemTokens: true},
	"v11": {Tools: 11, PartJoiner: joiner, SystemTokens: true},
	"v13": {Tools: 13, PartJoiner: joiner, SystemTokens: true, Thoughts: true},
	"v15": {Tools: 13, SystemTokens: true, Thoughts: true},
}

// tekkenTemplate returns a template that writes chats as mistral-common does for the
// folder's tekken.json, and that file. Without one the error is ErrNoChatTemplate.
func tekkenTemplate(folder string, t *tokenizer.Tokenizer) (source, path string, err error) {
	path = filepath.Join(folder, "tekken.json")
	data, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", "", ErrNoChatTemplate
	}
	var file struct {
		Config   struct{ Version string }
		Settings struct {
			Effort struct {
				Values  []string
				Default string
			} `json:"reasoning_effort"`
		} `json:"model_settings_builder"`
	}
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	format, known := tekkenFormats[file.Config.Version]
	if err == nil && !known {
		err = fmt.Errorf("the chats of its version, %q, are not known: give a template with --chat-template", file.Config.Version)
	}
	if err != nil {
		return "", path, templateError(path, err)
	}
	_, hasThoughts := t.TokenID("[THINK]")
	format.Thoughts = format.Thoughts && hasThoughts
	format.Efforts, format.DefaultEffort, format.OpenEnd = file.Settings.Effort.Values, file.Settings.Effort.Default, openEnd
	// As a literal, it is beyond the reach of a request's variables.
	literal, err := json.Marshal(format)
	return fmt.Sprintf("{%% set tekken = %s %%}%s", literal, tekkenSource), path, err
}
