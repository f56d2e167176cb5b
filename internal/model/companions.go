package model

import (
	"cmp"
	"os"
	"path/filepath"

	"bora/internal/checkpoint"
	"bora/internal/textfile"
)

const (
	tokenizerConfigFile = "tokenizer_config.json"
	jinjaTemplateFile   = "chat_template.jinja"
	jsonTemplateFile    = "chat_template.json"
)

// Companions are what goes with a model's weights.
type Companions struct {
	// Dir has the tokenizer. It is empty for a synthetic model.
	Dir string
	// TemplateFile is the path of the chat template, or empty to look for it in Dir.
	TemplateFile string
	// SettingsFile is the path of bora_config.json, or empty.
	SettingsFile string
	// EndTokens are those of config.json and generation_config.json, in order of id.
	EndTokens []int32
	Sampling  SamplingDefaults
}

// findFile returns the path of a folder's file, or "" if it is not there.
func findFile(name, dir string) string {
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}

// findTemplate returns the path of the file with a folder's chat template, or "".
// A damaged file counts, so that the template's loader reports it.
func findTemplate(dir string) string {
	if path := findFile(jinjaTemplateFile, dir); path != "" {
		return path
	}
	for _, name := range []string{jsonTemplateFile, tokenizerConfigFile} {
		var file struct {
			Template any `json:"chat_template"`
		}
		path := findFile(name, dir)
		if path != "" && (checkpoint.ReadJSON(path, &file) != nil || file.Template != nil && file.Template != "") {
			return path
		}
	}
	return ""
}

// findPadToken returns the id of the added token that a folder's tokenizer pads
// with, or nil. Faults in these files are for the tokenizer's loader to report.
func findPadToken(dir string) *int32 {
	var config struct {
		Pad any `json:"pad_token"`
	}
	if checkpoint.ReadJSON(filepath.Join(dir, tokenizerConfigFile), &config) != nil || config.Pad == nil {
		return nil
	}
	if object, ok := config.Pad.(map[string]any); ok {
		config.Pad = object["content"]
	}
	var file struct {
		Added []struct {
			ID      int32  `json:"id"`
			Content string `json:"content"`
		} `json:"added_tokens"`
	}
	if checkpoint.ReadJSON(filepath.Join(dir, "tokenizer.json"), &file) == nil {
		for _, token := range file.Added {
			if config.Pad == token.Content {
				return &token.ID
			}
		}
	}
	return nil
}

// withAdapter lays an adapter's files over its base's. It was trained with the
// tokenizer and the template that it brings, so each replaces the base's on its own.
func (c Companions) withAdapter(dir string) Companions {
	c.SettingsFile = cmp.Or(findFile(checkpoint.SettingsFile, dir), c.SettingsFile)
	has := func(name string) bool { return findFile(name, dir) != "" }
	switch template := findTemplate(dir); {
	case !has("tokenizer.json") && !has("tekken.json") && !has("vocab.json"):
		c.TemplateFile = cmp.Or(template, c.TemplateFile)
	case template == "":
		c.Dir, c.TemplateFile = dir, cmp.Or(c.TemplateFile, findTemplate(c.Dir))
	default:
		c.Dir, c.TemplateFile = dir, ""
	}
	return c
}

// storeCompanions writes all that a stored checkpoint has but its weights and config.json.
func (s *Source) storeCompanions(writer *checkpoint.Writer) error {
	paths := map[string]string{
		checkpoint.GenerationFile: s.generationFile,
		checkpoint.SettingsFile:   s.SettingsFile,
	}
	for _, name := range checkpoint.TokenizerFiles(func(name string) bool { return findFile(name, s.Dir) != "" }) {
		paths[name] = filepath.Join(s.Dir, name)
	}
	// Either file outranks a template that stays in tokenizer_config.json.
	if filepath.Base(s.TemplateFile) == jinjaTemplateFile {
		paths[jinjaTemplateFile], paths[jsonTemplateFile] = s.TemplateFile, ""
	} else if s.TemplateFile != "" {
		paths[jinjaTemplateFile], paths[jsonTemplateFile] = "", s.TemplateFile
	}
	// The template for tools counts only beside the chat_template.jinja that is in use.
	delete(paths, checkpoint.ToolTemplateFile)
	if main := paths[jinjaTemplateFile]; main != "" {
		if toolUse := findFile(checkpoint.ToolTemplateFile, filepath.Dir(main)); toolUse != "" {
			paths[jinjaTemplateFile], paths[jsonTemplateFile] = "", ""
			if err := storeTemplates(writer, main, toolUse); err != nil {
				return err
			}
		}
	}
	for name, path := range paths {
		if path == "" {
			continue
		}
		if err := writer.CopyAs(name, path); err != nil {
			return err
		}
	}
	return nil
}

// storeTemplates puts a template and the one for tools in one file, since a stored
// checkpoint has no subfolders.
func storeTemplates(writer *checkpoint.Writer, mainPath, toolUsePath string) error {
	var templates []map[string]string
	for _, file := range [][2]string{{"default", mainPath}, {"tool_use", toolUsePath}} {
		source, err := textfile.Read(file[1])
		if err != nil {
			return err
		}
		templates = append(templates, map[string]string{"name": file[0], "template": string(source)})
	}
	return writer.CreateJSON(jsonTemplateFile, map[string]any{"chat_template": templates})
}
