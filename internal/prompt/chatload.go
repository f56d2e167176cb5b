package prompt

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"bora/internal/pyjson"
	"bora/internal/textfile"
	"bora/tokenizer"
)

// ErrNoChatTemplate means that a checkpoint, such as a base model's, has none.
var ErrNoChatTemplate = errors.New("the checkpoint has no chat template: give one with --chat-template")

// LoadChatTemplate reads the chat template of the checkpoint in folder, or else takes
// the format that its tekken.json implies. file, unless empty, replaces it: a Jinja
// file, or JSON with a chat_template.
func LoadChatTemplate(folder, file string, t *tokenizer.Tokenizer) (*ChatTemplate, error) {
	var sources templateSources
	var err error
	if file == "" {
		if sources, file, err = findTemplate(folder); errors.Is(err, ErrNoChatTemplate) {
			sources.main, file, err = tekkenTemplate(folder, t)
		}
		if err != nil {
			return nil, err
		}
	} else if sources, err = readTemplate(file); err != nil {
		return nil, templateError(file, err)
	}
	template, err := newChatTemplate(sources, t.NamedTokens(), t)
	if err != nil {
		return nil, templateError(file, err)
	}
	return template, nil
}

// templateSources are a checkpoint's templates. toolUse, unless empty, is for chats with tools.
type templateSources struct{ main, toolUse string }

// FindChatTemplate returns the template of the first folder to have one, and
// the file that holds it, or ErrNoChatTemplate.
func FindChatTemplate(folders ...string) (source, path string, err error) {
	sources, path, err := findTemplate(folders...)
	return sources.main, path, err
}

func findTemplate(folders ...string) (sources templateSources, path string, err error) {
	for _, folder := range folders {
		for _, name := range []string{jinjaFile, "chat_template.json", "tokenizer_config.json"} {
			path = filepath.Join(folder, name)
			if sources, err = readTemplate(path); err == nil {
				return sources, path, nil
			} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errNoTemplateInFile) {
				return sources, path, templateError(path, err)
			}
		}
	}
	return templateSources{}, "", ErrNoChatTemplate
}

func templateError(path string, err error) error {
	if strings.Contains(err.Error(), path) {
		return fmt.Errorf("chat template: %w", err)
	}
	return fmt.Errorf("chat template %s: %w", path, err)
}

var errNoTemplateInFile = errors.New("the file has no chat_template")

// transformers saves a checkpoint's templates under these names.
const jinjaFile, toolUseFile = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"

func readTemplate(path string) (templateSources, error) {
	data, err := textfile.Read(path)
	switch {
	case err != nil:
		return templateSources{}, err
	case strings.EqualFold(filepath.Ext(path), ".json"):
		return templatesInJSON(data)
	case filepath.Base(path) != jinjaFile:
		return templateSources{main: string(data)}, nil
	}
	toolUse, err := textfile.Read(filepath.Join(filepath.Dir(path), toolUseFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return templateSources{}, err
	}
	return templateSources{string(data), string(toolUse)}, nil
}

func templatesInJSON(data []byte) (sources templateSources, err error) {
	var file struct {
		ChatTemplate any `json:"chat_template"`
	}
	if err := pyjson.Unmarshal(data, &file); err != nil {
		return sources, err
	}
	switch template := file.ChatTemplate.(type) {
	case nil:
		return sources, errNoTemplateInFile
	case string:
		if template == "" {
			return sources, errNoTemplateInFile
		}
		return templateSources{main: template}, nil
	case []any:
		for _, entry := range template {
			named, _ := entry.(map[string]any)
			switch source, _ := named["template"].(string); named["name"] {
			case "default":
				sources.main = source
			case "tool_use":
				sources.toolUse = source
			}
		}
	}
	if sources.main == "" {
		return sources, errors.New(`chat_template is neither a string nor a list with a template named "default"`)
	}
	return sources, nil
}
