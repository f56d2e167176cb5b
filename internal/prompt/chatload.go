package prompt

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"bora/internal/pyjson"
	"bora/tokenizer"
)

// ErrNoChatTemplate means that a checkpoint, such as a base model's, has none.
var ErrNoChatTemplate = errors.New("the checkpoint has no chat template: give one with --chat-template")

// LoadChatTemplate reads the chat template of the checkpoint in folder, or else takes
// the format that its tekken.json implies. file, unless empty, replaces it: a Jinja
// file, or JSON with a chat_template.
func LoadChatTemplate(folder, file string, t *tokenizer.Tokenizer) (*ChatTemplate, error) {
	var source string
	var err error
	if file == "" {
		if source, file, err = FindChatTemplate(folder); errors.Is(err, ErrNoChatTemplate) {
			source, file, err = tekkenTemplate(folder, t)
		}
		if err != nil {
			return nil, err
		}
	} else if source, err = readTemplateSource(file); err != nil {
		return nil, templateError(file, err)
	}
	template, err := newChatTemplate(source, t.NamedTokens(), t)
	if err != nil {
		return nil, templateError(file, err)
	}
	return template, nil
}

// FindChatTemplate returns the template of the first folder to have one, and
// the file that holds it, or ErrNoChatTemplate.
func FindChatTemplate(folders ...string) (source, path string, err error) {
	for _, folder := range folders {
		for _, name := range []string{"chat_template.jinja", "chat_template.json", "tokenizer_config.json"} {
			path = filepath.Join(folder, name)
			if source, err = readTemplateSource(path); err == nil {
				return source, path, nil
			} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errNoTemplateInFile) {
				return "", path, templateError(path, err)
			}
		}
	}
	return "", "", ErrNoChatTemplate
}

func templateError(path string, err error) error {
	return fmt.Errorf("chat template %s: %w", path, err)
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
	if err := pyjson.Unmarshal(data, &file); err != nil {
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
