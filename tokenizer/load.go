package tokenizer

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"bora/internal/inuse"
	"bora/internal/textfile"
)

// Load reads a tokenizer from a file, or from a folder's tokenizer.json, else
// its tekken.json, else its vocab.json and merges.txt. The settings beside it,
// such as tokenizer_config.json, name and add tokens as in transformers, but no
// tokenizer_class replaces a file's rules. If there is no tokenizer of any kind,
// the error wraps fs.ErrNotExist. Files that equal those of a Tokenizer in use give that one.
func Load(path string) (*Tokenizer, error) {
	file, err := locate(path)
	if err != nil {
		return nil, err
	}
	s, err := readSettings(filepath.Dir(file))
	if err != nil {
		return nil, err
	}
	data, err := textfile.Read(file)
	if err != nil {
		return nil, err
	}
	build := parse
	if filepath.Base(file) == "vocab.json" {
		build = parseVocab
	}
	// These may be read while building, which also reports their faults.
	_, _ = s.read("tekken.json"), s.read("merges.txt")
	key := origin{sha256.Sum256(data), filepath.Base(file), s.digests, s.modelType, s.Class, s.stored.ByFirstRelease()}
	return loaded.Get(key, func() (*Tokenizer, error) {
		t, err := build(data, s)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		t.named, t.warnings, t.original = s.namedTokens(t), s.warnings, t
		return t, nil
	})
}

// origin is all that a Tokenizer is built from.
type origin struct {
	contents                           [sha256.Size]byte
	name, otherFiles, modelType, class string
	byFirstRelease                     bool
}

// loaded spares each adapter and scorer that brings a copy of a tokenizer some 50 MB, and its parsing.
var loaded inuse.Map[origin, Tokenizer]

func locate(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return path, err
	}
	for _, name := range []string{"tokenizer.json", "tekken.json", "vocab.json"} {
		file := filepath.Join(path, name)
		if _, err := os.Lstat(file); !errors.Is(err, fs.ErrNotExist) {
			return file, err
		}
	}
	if _, err := os.Stat(filepath.Join(path, "tokenizer.model")); err == nil {
		return "", fmt.Errorf("%s has its tokenizer only as tokenizer.model, which is not supported: %s", path, howToConvert)
	}
	return "", fmt.Errorf("%s has neither tokenizer.json nor tekken.json: %w", path, fs.ErrNotExist)
}

const howToConvert = `this writes the tokenizer.json that is needed: ` +
	`python -c "from transformers import AutoTokenizer as T; T.from_pretrained('MODEL').save_pretrained('FOLDER')"`

func parse(data []byte, s *settings) (*Tokenizer, error) {
	var file struct {
		huggingFaceFile
		tekkenFile
	}
	err := json.Unmarshal(data, &file)
	if file.Model != nil {
		err = cmp.Or(file.Model.check(), err)
	}
	switch {
	case errors.As(err, new(*json.SyntaxError)):
		return nil, fmt.Errorf("not a JSON file (tokenizer.json or tekken.json is needed): %w", err)
	case err != nil:
		return nil, err
	case file.Model != nil:
		s.nameDefaults(file.hasAddedToken)
		s.mendTekkenPattern(&file.huggingFaceFile)
		t, err := s.build(&file.huggingFaceFile)
		if err != nil && s.stored.ByFirstRelease() {
			return s.buildByClass(data, err)
		}
		return t, err
	case file.Config != nil:
		return file.tekkenFile.build()
	}
	return nil, errors.New(`neither a tokenizer.json (no "model") nor a tekken.json (no "config")`)
}

// parseVocab reads what transformers 4 saved of a slow tokenizer, whose rules are its class's.
func parseVocab(data []byte, s *settings) (*Tokenizer, error) {
	f := &huggingFaceFile{Model: &modelFile{}}
	if err := json.Unmarshal(data, &f.Model.Vocab); err != nil {
		return nil, err
	}
	rules := s.classRules()
	if rules == "" {
		return nil, errors.New("no tokenizer_class or model_type says that this is GPT-2's or Qwen's kind: " + howToConvert)
	}
	if err := json.Unmarshal([]byte(rules), f); err != nil {
		return nil, err
	}
	merges, err := textfile.Read(filepath.Join(s.folder, "merges.txt"))
	if err != nil {
		return nil, errors.New(err.Error()) // a half is not "no tokenizer"
	}
	f.Model.Merges = readMerges(strings.FieldsFunc(string(merges), func(r rune) bool { return r == '\n' }))
	s.nameDefaults(func(string) bool { return true })
	t, err := s.build(f)
	if err != nil {
		return nil, err
	}
	if bos, ok := t.ids[s.named["bos_token"].Content]; ok && s.AddBOS {
		t.before = []int32{bos}
	}
	if eos, ok := t.ids[s.named["eos_token"].Content]; ok && s.AddEOS {
		t.after = []int32{eos}
	}
	return t, nil
}
