package sampler

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"
)

func TestTheReferenceAgreesWithLlamaCpp(t *testing.T) {
	lines, err := os.ReadFile("testdata/llamacpp.jsonl")
	if err != nil || len(lines) == 0 {
		t.Fatal("no cases:", err)
	}
	for line := range bytes.Lines(lines) {
		var c struct {
			Params        Params
			Breakers      [][]int32
			History       []int32
			Logits        []float32
			Probabilities []float64
		}
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		if c.Params.DRY.Breakers, err = NewBreakers(c.Breakers); err != nil {
			t.Fatal(err)
		}
		// Only top-p and min-p depend on where the temperature comes.
		c.Params.TemperatureLast = c.Params.TopP < 1 || c.Params.MinP > 0
		got := c.Params.Probabilities(c.Params.Scores(c.Logits, c.History, 0), 0, 0)
		// The file has six digits.
		if !slices.EqualFunc(got, c.Probabilities, func(a, b float64) bool { return math.Abs(a-b) < 2e-6 }) {
			t.Errorf("got %.6g for %s", got, line)
		}
	}
}

func TestXTCRemovesNothingRatherThanAProtectedToken(t *testing.T) {
	for protected, want := range map[int32][]int{0: {40, 30, 20, 10}, 1: {40, 30, 20, 10}, 2: {0, 0, 67, 33}, 3: {0, 0, 67, 33}} {
		params := Neutral()
		params.XTC = XTC{Probability: 1, Threshold: 0.15, Protected: []int32{protected}}
		if got := shares(logOf(0.4, 0.3, 0.2, 0.1), params); !slices.Equal(got, want) {
			t.Errorf("with token %d protected: got %v, want %v", protected, got, want)
		}
	}
}

func TestXTCsCoinIsFairAtEveryDraw(t *testing.T) {
	xtc := XTC{Probability: 0.3}
	var steps, acted [8]float64
	for step := range 16000 {
		uniform := Uniform(7, 2, step)
		steps[int(uniform*8)]++
		if xtc.Acts(uniform) {
			acted[int(uniform*8)]++
		}
	}
	for i := range steps {
		// Four standard deviations.
		if share := acted[i] / steps[i]; math.Abs(share-0.3) > 0.04 {
			t.Errorf("XTC acts at %.3f of the draws from %d/8", share, i)
		}
	}
}

func TestDRYReadsThePromptAndNeverBans(t *testing.T) {
	params := Neutral()
	params.DRY = DRY{Multiplier: 5, Base: 1.75, AllowedLength: 2}
	// The penalty for so long a repeat overflows even a float64.
	prompt := slices.Repeat([]int32{1}, 2000)
	if got := params.Scores([]float32{0, 0, 0}, prompt, len(prompt)); !slices.Equal(got, []float64{0, -math.MaxFloat32, 0}) {
		t.Errorf("got %v", got)
	}
}

func TestBreakersOutOfRangeAreRefused(t *testing.T) {
	var many [][]int32
	for head := range int32(40000) {
		many = append(many, []int32{head, 1})
	}
	for name, sequences := range map[string][][]int32{"negative": {{-1}}, "huge": {{1 << 20}}, "long": {make([]int32, 65)}, "many": many} {
		if _, err := NewBreakers(sequences); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
