package tuner

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// choicesVersion changes with the file's format, or with how variants are timed.
const choicesVersion = 3

// Choice is the variant that won a bucket, and the whole layer's time with it.
type Choice struct {
	Variant string        `json:"candidate"`
	Time    time.Duration `json:"nanoseconds"`
}

// Choices are by shape, rows, way of launching and rivals.
type Choices map[string]Choice

// choiceKey covers the variants, since a winner says nothing of those that it did not meet.
func choiceKey(shape Shape, variants []Variant) string {
	rivals := sha256.New()
	for _, c := range variants {
		fmt.Fprintln(rivals, c.Name)
	}
	return fmt.Sprintf("%s rows=%d graph=%t among=%x", shape.Name, variants[0].Rows, shape.Replayed(&variants[0]), rivals.Sum(nil)[:4])
}

type choicesFile struct {
	Version int     `json:"version"`
	Choices Choices `json:"choices"`
}

// Store is the files, in the user's cache folder, of a build on a card.
type Store struct {
	// Model describes the kind of card, and UUID names the very one.
	Model, UUID string
	// Build is a checksum of the compiled kernels.
	Build  string
	Driver int
}

func (s Store) path(kind string, detail any) (string, error) {
	folder, err := os.UserCacheDir()
	digest := sha256.Sum256(fmt.Appendln(nil, s.Model, s.Build, s.Driver, detail))
	return filepath.Join(folder, "bora", fmt.Sprintf("cuda-%s-%x.json", kind, digest[:8])), err
}

// Choices returns those saved with a version of cuBLASLt. A file that is missing,
// damaged or of another version costs only the time to tune again.
func (s Store) Choices(library int) Choices {
	var file choicesFile
	if !s.read("products", library, &file) || file.Version != choicesVersion || file.Choices == nil {
		return Choices{}
	}
	return file.Choices
}

// SaveChoices replaces the saved choices.
func (s Store) SaveChoices(library int, choices Choices) error {
	return s.write("products", library, choicesFile{choicesVersion, choices})
}

// PassedWGMMA says whether a pass of Hopper's product is on record.
func (s Store) PassedWGMMA() bool {
	var passed Store
	return s.read("wgmma", s.UUID, &passed) && passed == s
}

// RecordWGMMA saves or withdraws that pass.
func (s Store) RecordWGMMA(passed bool) error {
	if passed {
		return s.write("wgmma", s.UUID, s)
	}
	path, err := s.path("wgmma", s.UUID)
	if err != nil {
		// Without a folder there is no record.
		return nil
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (s Store) read(kind string, detail, value any) bool {
	path, err := s.path(kind, detail)
	if err != nil {
		return false
	}
	data, err := os.ReadFile(path)
	return err == nil && json.Unmarshal(data, value) == nil
}

// write replaces a file in one step, since replicas may share the folder.
func (s Store) write(kind string, detail, value any) error {
	path, err := s.path(kind, detail)
	if err != nil {
		return err
	}
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "cuda-*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
