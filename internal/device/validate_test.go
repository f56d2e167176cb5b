package device

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"bora/sampler"
)

// decoding is eight candidates, 40 tokens into their replies to 1,024.
func decoding() (*Validator, *Batch) {
	batch := &Batch{Tokens: make([]int32, 8), Groups: []Group{{Shared: make([]int32, 64)}}}
	for row := range int32(8) {
		batch.Groups[0].Spans = append(batch.Groups[0].Spans, Span{Position: 1064, Rows: 1, Pages: []int32{1, 2, 3}})
		batch.Outputs = append(batch.Outputs, Output{Row: row, Params: new(sampler.Neutral())})
	}
	return &Validator{
		Plan: Plan{MaxRows: 2048, MaxOutputs: 512, MaxContext: 4096}, Pages: 1 << 20,
		Demands: Demands{Vocabulary: 131072, Tokens: 131072, Positions: math.MaxInt32},
	}, batch
}

func TestInvalidBatchesAreRefused(t *testing.T) {
	for message, spoil := range map[string]func(*Batch){
		"exceed the plan":           func(b *Batch) { b.Copies = make([]PageCopy, 2049) },
		"page copy: page -1":        func(b *Batch) { b.Copies = []PageCopy{{To: -1}} },
		"page 1048576 is outside":   func(b *Batch) { b.Groups[0].Shared[3] = 1 << 20 },
		"page -2 is outside":        func(b *Batch) { b.Groups[0].Spans[1].Pages[0] = -2 },
		"cannot follow 64 shared":   func(b *Batch) { b.Groups[0].Spans[0].Position = 1023 },
		"a span of 0 rows":          func(b *Batch) { b.Groups[0].Spans[0].Rows = 0 },
		"past the context of 4096":  func(b *Batch) { b.Groups[0].Spans[0].Position = math.MaxInt32 },
		"1065 tokens has 64 pages":  func(b *Batch) { b.Groups[0].Spans[0].Pages = nil },
		"8 rows for 9 tokens":       func(b *Batch) { b.Tokens = append(b.Tokens, 1) },
		"8 rows for 7 tokens":       func(b *Batch) { b.Tokens = b.Tokens[1:] },
		"token 131072 is outside":   func(b *Batch) { b.Tokens[2] = 131072 },
		"previous step sampled 0":   func(b *Batch) { b.Tokens[2] = Sampled(0) },
		"output 7: row 8":           func(b *Batch) { b.Outputs[7].Row = 8 },
		"output 7: row 0":           func(b *Batch) { b.Outputs[7].Row = 0 },
		"no sampling parameters":    func(b *Batch) { b.Outputs[0].Params = nil },
		"1025 biases":               func(b *Batch) { b.Outputs[0].Params.Bias = make([]sampler.TokenBias, 1025) },
		"21 top logprobs":           func(b *Batch) { b.Outputs[0].TopLogprobs = 21 },
		"multiplier 1, base 0":      func(b *Batch) { b.Outputs[0].Params.DRY.Multiplier = 1 },
		"129 protected tokens":      func(b *Batch) { b.Outputs[0].Params.XTC.Protected = make([]int32, 129) },
		"the draw 1 is out":         func(b *Batch) { b.Outputs[0].Uniform = 1 },
		"temperature NaN, top-p 1 ": func(b *Batch) { b.Outputs[0].Params.Temperature = float32(math.NaN()) },
		"group 1: it has no spans":  func(b *Batch) { b.Groups = append(b.Groups, Group{}) },
		"names adapter 1":           func(b *Batch) { b.Groups[0].Adapter = 1 },
		"given token -1":            func(b *Batch) { b.Outputs[0] = Output{Want: WantLogprob, Token: -1} },
		"that reports gives scores": func(b *Batch) { b.Outputs[0].Want = WantScores },
	} {
		validator, batch := decoding()
		spoil(batch)
		if err := validator.Accept(batch); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, want an error with %q", err, message)
		}
	}
}

func TestAHeldStepIsResumedOnce(t *testing.T) {
	validator, batch := decoding()
	batch.Held = true
	hold := func() error { return validator.Accept(batch) }
	resume := func(outputs, earlierSteps int, first Masking) func() error {
		return func() error {
			_, err := validator.AcceptMasks(append([]Masking{first}, make([]Masking, outputs-1)...), earlierSteps)
			return err
		}
	}
	for i, c := range []struct {
		call func() error
		want string
	}{
		{resume(8, 0, Masking{}), "no step is held"},
		{hold, "<nil>"},
		{hold, "the step before it is held"},
		{resume(8, 1, Masking{}), "has been waited for"},
		{resume(7, 0, Masking{}), "7 maskings are given for 8"},
		{resume(8, 0, Masking{Mask: -1}), "mask -1 is not among"},
		{resume(8, 0, Masking{Mask: 513}), "mask 513 is not among"},
		{resume(8, 0, Masking{Unbiased: true}), "mask 0 is not among"},
		{resume(8, 0, Masking{Mask: 512}), "<nil>"},
		{resume(8, 0, Masking{}), "no step is held"},
		{func() error { validator.Vocabulary = 0; return hold() }, "does not sample"},
	} {
		if got := fmt.Sprint(c.call()); !strings.Contains(got, c.want) {
			t.Errorf("call %d: got %s, want %q", i, got, c.want)
		}
	}
}

func TestSampledTokensComeFromThePreviousStep(t *testing.T) {
	validator, batch := decoding()
	batch.Outputs = batch.Outputs[:3]
	for step, output := range []int32{-1, 2, 3} {
		batch.Tokens[0] = Sampled(output)
		if err := validator.Accept(batch); (err == nil) != (step < 2) {
			t.Errorf("step %d: got %v", step, err)
		}
	}
}
