package tokenizer

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"bora/internal/pyjson"
	"bora/internal/storedmark"
	"bora/internal/textfile"
)

// settings are what the files beside a vocabulary say of it.
type settings struct {
	// From tokenizer_config.json.
	Class           string              `json:"tokenizer_class"`
	Added           map[int32]tokenSpec `json:"added_tokens_decoder"`
	AddPrefixSpace  *bool               `json:"add_prefix_space"`
	Legacy          bool                `json:"legacy"`
	AddBOS          bool                `json:"add_bos_token"`
	AddEOS          bool                `json:"add_eos_token"`
	SplitSpecial    bool                `json:"split_special_tokens"`
	FixMistralRegex *bool               `json:"fix_mistral_regex"`

	// named has bos_token and its like. One that is set to null has no Content.
	named map[string]tokenSpec
	// older says that Added is added_tokens.json, which has no flags to set.
	older bool
	// extra are special tokens without a name.
	extra []tokenSpec

	folder, modelType string
	stored            storedmark.Mark
	warnings          []string
	// digests covers the files that were read, except config.json, of which little counts.
	digests string
}

// tokenSpec is a token in a settings file: a string, which is special, or an object.
type tokenSpec addedToken

func specialToken(content string) tokenSpec { return tokenSpec{Content: content, Special: true} }

func (t *tokenSpec) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		t.Special = true
		return json.Unmarshal(data, &t.Content)
	}
	fields := struct {
		*addedToken
		Normalized *bool `json:"normalized"`
	}{addedToken: (*addedToken)(t)}
	err := json.Unmarshal(data, &fields)
	t.Normalized = *cmp.Or(fields.Normalized, new(!t.Special))
	return err
}

func (s *settings) warn(format string, arguments ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, arguments...))
}

// read decodes a file into each target, if the folder has it.
func (s *settings) read(name string, targets ...any) error {
	path := filepath.Join(s.folder, name)
	data, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	s.digests += fmt.Sprintf("%s %x\n", name, sha256.Sum256(data))
	for _, target := range targets {
		if err := pyjson.Unmarshal(data, target); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func readSettings(folder string) (*settings, error) {
	s := &settings{folder: folder, named: map[string]tokenSpec{}}
	var model struct {
		Type   string          `json:"model_type"`
		Class  string          `json:"tokenizer_class"`
		Stored storedmark.Mark `json:"quantization_config"`
	}
	_ = s.read("config.json", &model) // its faults are for the model's loader to report
	s.digests = ""
	fields := map[string]json.RawMessage{}
	if err := s.read("tokenizer_config.json", s, &fields); err != nil {
		return nil, err
	}
	s.modelType, s.stored, s.Class = model.Type, model.Stored, strings.TrimSuffix(cmp.Or(s.Class, model.Class), "Fast")
	// The older files count only where the newer field is absent, and then they win.
	var older map[string]int32
	if s.Added == nil {
		if err := cmp.Or(s.read("special_tokens_map.json", &fields), s.read("added_tokens.json", &older)); err != nil {
			return nil, err
		}
	}
	s.readSpecialTokens(fields)
	if older != nil {
		s.Added, s.older = map[int32]tokenSpec{}, true
	}
	specials := s.specialTokens()
	for content, id := range older {
		special := slices.ContainsFunc(specials, func(t tokenSpec) bool { return t.Content == content })
		s.Added[id] = tokenSpec{Content: content, Special: special, Normalized: !special}
	}
	return s, nil
}

// readSpecialTokens passes over values of other types, as transformers does.
func (s *settings) readSpecialTokens(fields map[string]json.RawMessage) {
	for name, value := range fields {
		var token tokenSpec
		if strings.HasSuffix(name, "_token") && json.Unmarshal(value, &token) == nil {
			s.named[name] = token
		}
	}
	// extra_special_tokens is a list, or has names of its own.
	var names map[string]tokenSpec
	if json.Unmarshal(fields["extra_special_tokens"], &names) == nil {
		maps.Copy(s.named, names)
	}
	for _, name := range []string{"extra_special_tokens", "additional_special_tokens"} {
		if json.Unmarshal(fields[name], &s.extra) == nil && len(s.extra) > 0 {
			break
		}
	}
}

// specialTokens are in the order in which transformers gives new ones their ids.
func (s *settings) specialTokens() []tokenSpec {
	var tokens []tokenSpec
	standard := []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}
	for _, name := range append(standard, slices.Sorted(maps.Keys(s.named))...) {
		if token := s.named[name]; token.Content != "" {
			token.Special = true
			tokens = append(tokens, token)
		}
	}
	return append(tokens, s.extra...)
}

// build applies the settings to a file, and builds it.
func (s *settings) build(f *huggingFaceFile) (*Tokenizer, error) {
	vocabulary, inFile := len(f.Model.Vocab), len(f.AddedTokens)
	s.addTokens(f)
	t, err := f.build()
	if err != nil {
		return nil, err
	}
	var stale []string
	for _, id := range slices.Sorted(maps.Keys(s.Added)) {
		content := s.Added[id].Content
		got, ok := t.ids[content]
		if !ok || got == id {
			continue
		}
		// Nothing but the settings says which row of the embedding such a token has.
		if int(got) >= vocabulary && !slices.ContainsFunc(f.AddedTokens[:inFile], spelt(content)) {
			fault := fmt.Sprintf("it lacks the token %q, to which %s gives the id %d, but the next free id is %d", content, s.addedFile(), id, got)
			if !s.stored.ByFirstRelease() {
				return nil, errors.New(fault + ": correct that id, or use the tokenizer that was saved with the model")
			}
			s.warn("%s: %s", fault, asStored)
			break
		}
		stale = append(stale, fmt.Sprintf("%q has the id %d, not %d", content, got, id))
	}
	if stale != nil {
		s.warn("the vocabulary's ids are used where %s has others: %s", s.addedFile(), stale[0])
	}
	return t, nil
}

// addedFile is where Added came from.
func (s *settings) addedFile() string {
	if s.older {
		return "added_tokens.json"
	}
	return "tokenizer_config.json"
}

// addTokens adds to the file's tokens those that only the settings have, and
// lets the settings' flags win.
func (s *settings) addTokens(f *huggingFaceFile) {
	places := make(map[string]int, len(f.AddedTokens))
	for i, token := range f.AddedTokens {
		places[token.Content] = i
	}
	add := func(token tokenSpec, yields bool) {
		i, known := places[token.Content]
		if !known {
			places[token.Content] = len(f.AddedTokens)
			f.AddedTokens = append(f.AddedTokens, addedToken(token))
		} else if !yields {
			f.AddedTokens[i] = addedToken(token)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(s.Added)) {
		add(s.Added[id], s.older)
	}
	for _, token := range s.specialTokens() {
		add(token, true)
	}
	for _, token := range s.named {
		if i, ok := places[token.Content]; ok {
			f.AddedTokens[i].Special = true
		}
	}
	for i := range f.AddedTokens {
		f.AddedTokens[i].unmatched = s.SplitSpecial && f.AddedTokens[i].Special
	}
}

func (s *settings) namedTokens(t *Tokenizer) map[string]string {
	named := map[string]string{}
	for name, token := range s.named {
		if token.Content != "" {
			named[name] = token.Content
		}
	}
	// A folder with only tekken.json names none, and Mistral's are always these.
	for name, content := range map[string]string{"bos_token": "<s>", "eos_token": "</s>"} {
		if id, ok := t.TokenID(content); ok && t.IsSpecial(id) && len(s.named) == 0 {
			named[name] = content
		}
	}
	return named
}
