package prompt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"bora/tokenizer"
)

// ErrNoChatTemplate means that a checkpoint, such as a base model's, has none.
var ErrNoChatTemplate = errors.New("the checkpoint has no chat template: give one with --chat-template")

// LoadChatTemplate reads the chat template of the tokenizer in folder, from the
// first of chat_template.jinja, chat_template.json and tokenizer_config.json to
// have one. file, unless empty, replaces it: a Jinja file, or JSON like those.
func LoadChatTemplate(folder, file string, t *tokenizer.Tokenizer) (*ChatTemplate, error) {
	variables, err := readSpecialTokens(folder, t)
	if err != nil {
		return nil, err
	}
	paths := []string{file}
	if file == "" {
		paths = inFolder(folder, "chat_template.jinja", "chat_template.json", "tokenizer_config.json")
	}
	for _, path := range paths {
		source, err := readTemplateSource(path)
		if file == "" && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNoTemplateInFile)) {
			continue
		}
		var template *ChatTemplate
		if err == nil {
			template, err = newChatTemplate(source, variables, t)
		}
		if err != nil {
			return nil, fmt.Errorf("chat template %s: %w", path, err)
		}
		return template, nil
	}
	return nil, ErrNoChatTemplate
}

func inFolder(folder string, names ...string) []string {
	for i, name := range names {
		names[i] = filepath.Join(folder, name)
	}
	return names
}

func readText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err == nil && (!utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0) {
		err = errors.New("the file is not UTF-8 text")
	}
	return bytes.TrimPrefix(data, []byte("\uFEFF")), err
}

var errNoTemplateInFile = errors.New("the file has no chat_template")

func readTemplateSource(path string) (string, error) {
	data, err := readText(path)
	if err != nil || !strings.EqualFold(filepath.Ext(path), ".json") {
		return string(data), err
	}
	var file struct {
		ChatTemplate any `json:"chat_template"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return "", err
	}
	switch template := file.ChatTemplate.(type) {
	case nil:
		return "", errNoTemplateInFile
	case string:
		if template == "" {
			return "", errNoTemplateInFile
		}
		return template, nil
	case []any:
		for _, entry := range template {
			named, _ := entry.(map[string]any)
			if source, ok := named["template"].(string); ok && named["name"] == "default" {
				return source, nil
			}
		}
	}
	return "", errors.New(`chat_template is neither a string nor a list with a template named "default"`)
}

// readSpecialTokens returns bos_token, eos_token and their like.
func readSpecialTokens(folder string, t *tokenizer.Tokenizer) (map[string]any, error) {
	variables := map[string]any{}
	// A folder with only tekken.json names none, and Mistral's are always these.
	for name, content := range map[string]string{"bos_token": "<s>", "eos_token": "</s>"} {
		if id, ok := t.TokenID(content); ok && t.IsSpecial(id) {
			variables[name] = content
		}
	}
	for _, path := range inFolder(folder, "special_tokens_map.json", "tokenizer_config.json") {
		data, err := readText(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var file map[string]any
		if err == nil {
			err = json.Unmarshal(data, &file)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for name, value := range file {
			if !strings.HasSuffix(name, "_token") {
				continue
			}
			if token, ok := value.(map[string]any); ok {
				value = token["content"]
			}
			if content, ok := value.(string); ok {
				variables[name] = content
			} else if value == nil {
				delete(variables, name)
			}
		}
	}
	return variables, nil
}
