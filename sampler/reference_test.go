package sampler

import (
	"math"
	"slices"
	"testing"
)

func logOf(probabilities ...float64) []float32 {
	logits := make([]float32, len(probabilities))
	for i, p := range probabilities {
		logits[i] = float32(math.Log(p))
	}
	return logits
}

// shares sweeps the draw over [0, 1) and returns each token's share in percent.
func shares(logits []float32, params Params) []int {
	counts := make([]int, len(logits))
	for i := range 100 {
		counts[params.Sample(logits, nil, 0, (float32(i)+0.5)/100)]++
	}
	return counts
}

func TestCuts(t *testing.T) {
	ban := float32(math.Inf(-1))
	for name, test := range map[string]struct {
		set  func(*Params)
		want []int
	}{
		"neutral":                  {func(*Params) {}, []int{30, 50, 20}},
		"greedy":                   {func(p *Params) { p.Temperature = 0 }, []int{0, 100, 0}},
		"temperature":              {func(p *Params) { p.Temperature = 0.5 }, []int{24, 65, 11}},
		"temperature before top-p": {func(p *Params) { p.Temperature, p.TopP = 0.5, 0.6 }, []int{0, 100, 0}},
		"top-p":                    {func(p *Params) { p.TopP = 0.6 }, []int{38, 62, 0}},
		"top-k before top-p":       {func(p *Params) { p.TopK, p.TopP = 2, 0.6 }, []int{0, 100, 0}},
		"tiny temperature":         {func(p *Params) { p.Temperature = 1e-4 }, []int{0, 100, 0}},
		"subnormal temperature":    {func(p *Params) { p.Temperature = 1e-40 }, []int{0, 100, 0}},
		"tiny top-p":               {func(p *Params) { p.TopP = 1e-4 }, []int{0, 100, 0}},
		"negative top-k":           {func(p *Params) { p.TopK = -1 }, []int{30, 50, 20}},
		"huge top-k":               {func(p *Params) { p.TopK = 9999999 }, []int{30, 50, 20}},
		"min-p":                    {func(p *Params) { p.MinP = 0.7 }, []int{0, 100, 0}},
		"ban":                      {func(p *Params) { p.Bias = []TokenBias{{1, ban}} }, []int{60, 0, 40}},
	} {
		params := Neutral()
		test.set(&params)
		got := shares(logOf(0.3, 0.5, 0.2), params)
		for token := range got {
			// A boundary can fall exactly on a draw.
			if diff := got[token] - test.want[token]; diff < -1 || diff > 1 || (got[token] == 0) != (test.want[token] == 0) {
				t.Errorf("%s: got %v, want %v", name, got, test.want)
				break
			}
		}
	}
}

func TestTiesSurviveCuts(t *testing.T) {
	params := Neutral()
	params.TopK, params.TopP = 1, 0.1
	if got := shares([]float32{2, 1, 2}, params); !slices.Equal(got, []int{50, 0, 50}) {
		t.Errorf("got %v", got)
	}
}

func TestPenalties(t *testing.T) {
	logits, history, promptTokens := []float32{4, 4, -4, 4}, []int32{0, 0, 0, 1, 2, 0, 0}, 5
	params := Neutral()
	params.PresencePenalty, params.FrequencyPenalty = 0.5, 0.25
	if got, want := params.Scores(logits, history, promptTokens), []float64{3, 4, -4, 4}; !slices.Equal(got, want) {
		t.Errorf("presence and frequency: got %v, want %v", got, want)
	}
	params = Neutral()
	params.RepetitionPenalty = 2
	if got, want := params.Scores(logits, history, promptTokens), []float64{2, 2, -8, 4}; !slices.Equal(got, want) {
		t.Errorf("repetition: got %v, want %v", got, want)
	}
}

func TestScoresThatMakeNoDistribution(t *testing.T) {
	params := Neutral()
	for _, scores := range [][]float64{{1, math.NaN()}, {1, math.Inf(1)}, {math.Inf(-1), math.Inf(-1)}} {
		if got := params.Probabilities(scores, 0, 0); got != nil {
			t.Errorf("%v: got %v", scores, got)
		}
	}
}

func TestMixIsSplitMix64(t *testing.T) {
	// The first output of Vigna's reference generator for the seed 0.
	if got := mix(0); got != 0xe220a8397b1dcdaf {
		t.Errorf("got %#x", got)
	}
}

func TestDrawsAreUniformAndIndependent(t *testing.T) {
	neighbours := map[string]func(i int) (float32, float32){
		"seeds":      func(i int) (float32, float32) { return Uniform(uint64(i), 1, 0), Uniform(uint64(i+1), 0, 0) },
		"candidates": func(i int) (float32, float32) { return Uniform(7, 0, i+1), Uniform(7, 1, i) },
		"steps":      func(i int) (float32, float32) { return Uniform(7, 0, 2*i), Uniform(7, 0, 2*i+1) },
	}
	for name, pair := range neighbours {
		var cells [8][8]float64
		for i := range 64 * 100 {
			a, b := pair(i)
			cells[int(a*8)][int(b*8)]++
		}
		var chiSquare float64
		for _, row := range cells {
			for _, count := range row {
				chiSquare += (count - 100) * (count - 100) / 100
			}
		}
		// The 99.9th percentile at 63 degrees of freedom.
		if chiSquare > 103.4 {
			t.Errorf("%s: chi-square is %.1f", name, chiSquare)
		}
	}
}
