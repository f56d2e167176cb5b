// Package testmodel locates the small checkpoints and the prose that the
// repository carries for tests; README.md says where each comes from. Its paths
// are those of the source tree, so it serves tests, not installed binaries.
// Everything here is safe for concurrent use.
package testmodel

import (
	"os"
	"path/filepath"
)

// Dir is the folder of tiny-mistral, a trained MistralForCausalLM with its
// tokenizer and chat template.
func Dir() string { return Path("tiny-mistral") }

// Prose is the path of about 30 kB of ordinary English that tiny-mistral was not trained on.
func Prose() string { return Path("prose.txt") }

// Fixture is the folder of one of the small random models or adapters that
// README.md lists. "gpt2-classifier" and "mistral-classifier" have tokenizers.
func Fixture(name string) string { return Path(filepath.Join("fixtures", name)) }

// Path is the absolute path of a file or folder beside this one.
func Path(name string) string { return filepath.Join(folder, name) }

// folder is found from the working directory, since -trimpath hides a source file's path.
var folder = func() string {
	dir, _ := os.Getwd()
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return filepath.Join(dir, "internal", "testkit", "testmodel")
}()

// LongSchema is for benchmarks: it has each common kind of value, and no reply of 64 tokens completes it.
const LongSchema = `{"type": "array", "minItems": 8, "items": {"type": "object", "additionalProperties": false,
	"required": ["name", "mood", "age", "awake", "says"], "properties": {
	"name": {"type": "string", "pattern": "^[A-Z][a-z]{2,11}$"}, "mood": {"enum": ["calm", "cross", "glad"]},
	"age": {"type": "integer", "minimum": 0, "maximum": 120}, "awake": {"type": "boolean"}, "says": {"type": "string", "maxLength": 80}}}}`
