package grammar

import (
	"bytes"
	"encoding/json"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

var corpus = flag.String("corpus", "", "a pattern of paths to files of MaskBench or of the JSON Schema Test Suite")

type corpusCase struct {
	Description string
	Schema      json.RawMessage
	Tests       []struct {
		Data  json.RawMessage
		Valid bool
	}
}

// TestCorpus holds other people's schemas to their invalid instances, and to random walks.
func TestCorpus(t *testing.T) {
	if *corpus == "" {
		t.Skip("needs -corpus, since those files are not part of the project")
	}
	paths, err := filepath.Glob(*corpus)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no files: %v", err)
	}
	counts := map[string]int{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if data[0] == '{' {
			data = []byte("[" + string(data) + "]")
		}
		var cases []corpusCase
		if err := json.Unmarshal(data, &cases); err != nil {
			t.Fatal(err)
		}
		for _, c := range cases {
			c.check(blaming{t, path + " " + c.Description}, counts)
		}
	}
	t.Log(counts)
}

func (c corpusCase) check(t blaming, counts map[string]int) {
	g, err := Compile(t.Context(), testVocabulary(), Schema("schema", c.Schema))
	if err != nil {
		counts["schemas refused"]++
		return
	}
	counts["schemas compiled"]++
	for _, test := range c.Tests {
		var text bytes.Buffer
		if err := json.Compact(&text, test.Data); err != nil {
			t.Fatal(err)
		}
		switch taken := accepts(g, text.String()); {
		case !test.Valid && taken:
			t.Errorf("%s: takes the invalid %.200s", t.subject, &text)
		case !test.Valid:
			counts["invalid instances refused"]++
		case taken:
			counts["valid instances taken"]++
		default:
			counts["valid instances refused"]++
		}
	}
	judge, err := newJudge(string(c.Schema))
	if err != nil {
		counts["schemas that the validator cannot read"]++
		return
	}
	random := rand.New(rand.NewPCG(1, 3))
	for range 4 {
		if text, finished := wander(t, g, random, 200); finished {
			if counts["walks judged"]++; validate(judge, text) != nil {
				t.Errorf("%s: wrote %.300s: %.400v", t.subject, text, validate(judge, text))
			}
		}
	}
}
