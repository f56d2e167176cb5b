package testmodel

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

// FuzzJSON fuzzes a parser of decoded JSON, starting from the fixtures' files of that name.
func FuzzJSON[T any](f *testing.F, fileName string, parse func(*testing.T, T)) {
	paths, _ := filepath.Glob(filepath.Join(Fixture("*"), fileName))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		var decoded T
		if json.Unmarshal(content, &decoded) == nil {
			parse(t, decoded)
		}
	})
}
