// Package accuracy compares a back end's teacher-forced outputs with those that
// transformers gave in float32, as recorded by scripts/reference/models. Its functions belong to
// the goroutine that owns the device.
package accuracy

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"bora/internal/calibration"
	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/internal/tools/eval"
	"bora/quant"
)

// Case is one comparison.
type Case struct {
	// Model and LoRA are what model.Open takes.
	Model, LoRA string
	// Unmerged, unless empty, is an adapter that runs in a slot.
	Unmerged string
	// Expected names a file of ../expected, without its extension, or is such a path from the root.
	Expected string
	Profile  quant.Profile
	// MaxLength, unless 0, leaves out the longer prompts.
	MaxLength int
	// Calibrated runs the built-in chat, as the commands do by default. The model needs a tokenizer.
	Calibrated bool
	// Outliers is the share of the values that count toward the mean but not toward the worst.
	Outliers float64
}

// TinyMistral is the test checkpoint at prompt lengths from 1 to 1,100.
func TinyMistral(profile quant.Profile) Case {
	return Case{Model: testmodel.Dir(), Expected: "tiny-mistral", Profile: profile}
}

// Fixture is one of the small random models, at lengths from 1 to 130.
func Fixture(name string, profile quant.Profile) Case {
	return Case{Model: testmodel.Fixture(name), Expected: name, Profile: profile}
}

// Unmerged is an adapter of every projection, with ranks and alphas of their own, run in a slot.
func Unmerged(profile quant.Profile) Case {
	return Case{Model: testmodel.Fixture("sliding-window"), Unmerged: testmodel.Fixture("lora-unmerged"), Expected: "lora-unmerged", Profile: profile}
}

// Families has a generator and a classifier of each family, and an unmerged adapter, in the profile none.
func Families() []Case {
	cases := []Case{Fixture("mistral3-ministral3", quant.None), Fixture("gpt2-classifier", quant.None)}
	for base, family := range map[string]string{
		"ministral": "ministral", "ministral3": "ministral3", "qwen2": "qwen2", "qwen3": "qwen3", "llama3-tied-f16-shards": "llama",
	} {
		classifier := Fixture("lora-"+family+"-classifier", quant.None)
		classifier.Model, classifier.LoRA = testmodel.Fixture(base), classifier.Model
		cases = append(cases, Fixture(base, quant.None), classifier)
	}
	return append(cases, Fixture("sliding-window", quant.None), Unmerged(quant.None), Fixture("mistral-classifier", quant.None))
}

// Difference summarizes the absolute differences from transformers: in the
// logprobs of its five likeliest tokens, or in a classifier's scores.
type Difference struct {
	Mean, Worst float64
}

type prompt struct {
	Length int
	IDs    []int
	Values []float64
}

// Measure runs a case on the device, and fails the test if it cannot or if an output is not finite.
func Measure(t testing.TB, dev device.Device, c Case) Difference {
	t.Helper()
	var expected struct {
		Tokens  []int32
		Prompts []prompt
	}
	path := c.Expected + ".json"
	if !filepath.IsAbs(path) {
		path = testmodel.Path("expected/" + path)
	}
	if err := checkpoint.ReadJSON(path, &expected); err != nil {
		t.Fatal(err)
	}
	tokens := expected.Tokens
	if c.MaxLength > 0 {
		tokens = tokens[:min(c.MaxLength, len(tokens))]
	}
	prompts := map[int]prompt{}
	for _, p := range expected.Prompts {
		prompts[p.Length-1] = p
	}

	source, err := model.Open(t.Context(), c.Model, model.OpenOptions{LoRA: c.LoRA})
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	options := model.LoadOptions{Profile: c.Profile, KV: device.KV16, MaxContext: len(tokens)}
	if c.Calibrated {
		if options.Calibration, err = (calibration.Text{}).Prompts(calibration.Target{Source: source, Profile: c.Profile}); err != nil {
			t.Fatal(err)
		}
	}
	if c.Unmerged != "" {
		adapter, err := source.OpenAdapter(t.Context(), c.Unmerged, model.AdapterOptions{})
		if err != nil {
			t.Fatal(err)
		}
		dev, options.Adapters = adaptedDevice{dev, adapter}, device.AdapterSlots{Count: adaptedSlot, MaxRank: adapter.Rank}
	}
	teacher, err := eval.LoadTeacher(t.Context(), dev, source, options)
	if err != nil {
		t.Fatal(err)
	}
	defer teacher.Close()

	var sum float64
	var gaps []float64
	wanted := func(position int) bool { return prompts[position].Length > 0 }
	err = teacher.Run(t.Context(), tokens, wanted, func(position int, row []float32) {
		normalizer := 0.0
		if !source.Config.Classifier {
			normalizer = eval.LogSumExp(row)
		}
		for i, id := range prompts[position].IDs {
			gap := math.Abs(float64(row[id]) - normalizer - prompts[position].Values[i])
			sum, gaps = sum+gap, append(gaps, gap)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	count := float64(len(gaps))
	mean := sum / count
	if math.IsNaN(mean) || math.IsInf(mean, 0) {
		t.Fatalf("%s: the mean difference over %v values is %v", c.Expected, count, mean)
	}
	slices.Sort(gaps)
	t.Logf("%s in %q on %s: mean %.5f, worst %.5f, over %v values", c.Expected, c.Profile, dev.Info().Kind, mean, slices.Max(gaps), count)
	return Difference{Mean: mean, Worst: gaps[len(gaps)-1-int(c.Outliers*count)]}
}

// Check fails the test if the case's difference exceeds the limit in either figure.
func Check(t testing.TB, dev device.Device, c Case, limit Difference) {
	t.Helper()
	if got := Measure(t, dev, c); got.Mean > limit.Mean || got.Worst > limit.Worst {
		t.Errorf("%s differs from transformers by %+v, more than %+v", c.Expected, got, limit)
	}
}
