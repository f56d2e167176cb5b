package tuner

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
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

// Store is the file, in the user's cache folder, of a build on a kind of card.
type Store struct {
	// Model describes the kind of card.
	Model string
	// Build is a checksum of the compiled kernels.
	Build  string
	Driver int
}

func (s Store) path(library int) (string, error) {
	folder, err := os.UserCacheDir()
	digest := sha256.Sum256(fmt.Appendln(nil, s.Model, s.Build, s.Driver, library))
	return filepath.Join(folder, "bora", fmt.Sprintf("cuda-products-%x.json", digest[:8])), err
}

// Choices returns those saved with a version of cuBLASLt. A file that is missing,
// damaged or of another version costs only the time to tune again.
func (s Store) Choices(library int) Choices {
	path, err := s.path(library)
	if err != nil {
		return Choices{}
	}
	var file choicesFile
	data, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(data, &file) != nil || file.Version != choicesVersion || file.Choices == nil {
		return Choices{}
	}
	return file.Choices
}

// SaveChoices replaces the saved choices in one step, since replicas may share the folder.
func (s Store) SaveChoices(library int, choices Choices) error {
	path, err := s.path(library)
	if err != nil {
		return err
	}
	data, err := json.MarshalIndent(choicesFile{choicesVersion, choices}, "", "  ")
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
