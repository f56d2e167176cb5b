package tokenizer

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

var references = flag.String("references", "testdata", "a folder written by scripts/reference/tokenizer/expected.py")

// expectation is a line of expected.jsonl.
type expectation struct {
	Size          int
	Text          *string
	IDs           []int32
	PlainIDs      []int32 `json:"plain_ids"`
	Shown, Hidden string
}

func mustLoad(t testing.TB, path string) *Tokenizer {
	t.Helper()
	tokenizer, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

func referenceFolders(t testing.TB) []string {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(*references, "*", "expected.jsonl"))
	if len(files) == 0 {
		t.Fatalf("no references in %s", *references)
	}
	for i, file := range files {
		files[i] = filepath.Dir(file)
	}
	return files
}

func TestAgainstReference(t *testing.T) {
	for _, folder := range referenceFolders(t) {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			tokenizer := mustLoad(t, folder)
			data, err := os.ReadFile(filepath.Join(folder, "expected.jsonl"))
			if err != nil {
				t.Fatal(err)
			}
			for line := range strings.Lines(string(data)) {
				var want expectation
				if err := json.Unmarshal([]byte(line), &want); err != nil {
					t.Fatal(err)
				}
				switch {
				case want.Size != 0:
					if tokenizer.Size() != want.Size {
						t.Errorf("Size() = %d, want %d", tokenizer.Size(), want.Size)
					}
				case want.Text != nil:
					checkEncoding(t, tokenizer, want)
				default:
					checkDecoding(t, tokenizer, want)
				}
			}
		})
	}
}

func checkEncoding(t *testing.T, tokenizer *Tokenizer, want expectation) {
	got, err := tokenizer.Encode(*want.Text, false)
	if want.PlainIDs != nil {
		want.IDs = want.PlainIDs
		got, err = tokenizer.EncodeSegments(t.Context(), []Segment{{Text: *want.Text}}, false)
	}
	if err != nil || !slices.Equal(got, want.IDs) {
		t.Errorf("%.200q:\n got %v, %v\nwant %v", *want.Text, got[:min(len(got), 80)], err, want.IDs[:min(len(want.IDs), 80)])
	}
}

func checkDecoding(t *testing.T, tokenizer *Tokenizer, want expectation) {
	if got := tokenizer.Decode(want.IDs, true); got != want.Shown {
		t.Errorf("Decode(%v, true) = %q, want %q", want.IDs, got, want.Shown)
	}
	if got := tokenizer.Decode(want.IDs, false); got != want.Hidden {
		t.Errorf("Decode(%v, false) = %q, want %q", want.IDs, got, want.Hidden)
	}
	decoder, streamed := tokenizer.NewDecoder(nil), ""
	for _, id := range slices.DeleteFunc(want.IDs, tokenizer.IsSpecial) {
		chunk := decoder.Next(id)
		if !utf8.ValidString(chunk) {
			t.Errorf("%v: the chunk %q is not UTF-8", want.IDs, chunk)
		}
		streamed += chunk
	}
	// A stream cannot take back the good characters of a fallback run that later breaks.
	brokenRun := strings.Contains(want.Hidden, replacementCharacter) &&
		slices.ContainsFunc(want.IDs, func(id int32) bool { return tokenizer.token(id).fallback })
	if streamed += decoder.Flush(); streamed != want.Hidden && !brokenRun {
		t.Errorf("streaming %v gave %q, want %q", want.IDs, streamed, want.Hidden)
	}
}

func BenchmarkLoad(b *testing.B) {
	for _, folder := range referenceFolders(b) {
		b.Run(filepath.Base(folder), func(b *testing.B) {
			for b.Loop() {
				mustLoad(b, folder)
				runtime.GC() // or the next call would get the same one
			}
		})
	}
}

// BenchmarkEncode has each hard text at two lengths, to show how time grows.
func BenchmarkEncode(b *testing.B) {
	prose, err := os.ReadFile("../internal/testkit/testmodel/prose.txt")
	if err != nil {
		b.Fatal(err)
	}
	texts := [][2]string{
		{"prose", string(prose)},
		{"word-40kB", strings.Repeat("thereabout", 4_000)},
		{"word-400kB", strings.Repeat("thereabout", 40_000)},
		{"spaces-40kB", strings.Repeat(" ", 40_000)},
		{"spaces-400kB", strings.Repeat(" ", 400_000)},
	}
	for _, folder := range referenceFolders(b) {
		b.Run(filepath.Base(folder), func(b *testing.B) {
			tokenizer := mustLoad(b, folder)
			for _, text := range texts {
				b.Run(text[0], func(b *testing.B) {
					b.SetBytes(int64(len(text[1])))
					for b.Loop() {
						if _, err := tokenizer.Encode(text[1], true); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
		})
	}
}
