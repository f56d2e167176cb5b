// Package eval measures what a quantization profile costs in accuracy, by running
// a model over a text in that profile and in profile none. Everything here
// belongs to the goroutine that owns the device.
package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"bora/internal/device"
	"bora/internal/machine"
	"bora/internal/model"
	"bora/quant"
)

// Options say what to measure.
type Options struct {
	// Profile may be empty, for the stored one or else s0.
	Profile     quant.Profile
	Calibration model.Calibration
	// KV is that of the model in Profile. The reference has 16 bits.
	KV device.KVPrecision
	// Window is the length of the pieces that the text is cut into. Each starts
	// with an empty context, and is cut shorter if the model's context is.
	Window int
	// Prefix opens each window: the tokenizer's BOS, if it adds one.
	Prefix []int32
	// Threads compare the logits. 0 means all.
	Threads int
	// Progress, unless nil, is called after each window.
	Progress func(done, total int)
}

// Result compares a profile with none. Each figure is a mean over Tokens predictions.
type Result struct {
	Profile quant.Profile `json:"profile"`
	Tokens  int           `json:"tokens"`
	Window  int           `json:"window"`
	// KLMean is KL(none ‖ profile) over the whole vocabulary, in nats.
	KLMean float64 `json:"kl_mean"`
	// Top1Agreement is the share of positions at which both have the same likeliest token.
	Top1Agreement  float64 `json:"top1_agreement"`
	Perplexity     float64 `json:"perplexity"`
	PerplexityNone float64 `json:"perplexity_none"`
}

// Run compares source, in the chosen profile, with reference in profile none. The
// two are the same unless source is a stored checkpoint. Both are on the device at once.
func Run(ctx context.Context, dev device.Device, source, reference *model.Source, text []int32, options Options) (result Result, err error) {
	if result.Profile, err = source.Profile(options.Profile); err != nil {
		return result, err
	}
	if err := checkModels(source, reference); err != nil {
		return result, err
	}
	result.Window = min(options.Window, source.Config.MaxPositions, reference.Config.MaxPositions)
	windows, err := cut(text, options.Prefix, result.Window, source.Config.Vocabulary)
	if err != nil {
		return result, err
	}
	exact, err := NewTeacher(ctx, dev, reference, quant.None, len(windows[0]))
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, exact.Close()) }()
	quantized, err := LoadTeacher(ctx, dev, source, model.LoadOptions{
		Profile: result.Profile, Calibration: options.Calibration, KV: options.KV, MaxContext: len(windows[0]),
	})
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, quantized.Close()) }()

	var sum totals
	for i, window := range windows {
		if err := sum.addWindow(ctx, exact, quantized, window, cmp.Or(options.Threads, machine.Threads())); err != nil {
			return result, err
		}
		if options.Progress != nil {
			options.Progress(i+1, len(windows))
		}
	}
	if math.IsNaN(sum.divergence) {
		return result, errors.New("the model's logits are not finite")
	}
	count := float64(sum.count)
	result.Tokens, result.KLMean, result.Top1Agreement = sum.count, sum.divergence/count, float64(sum.agreed)/count
	result.Perplexity, result.PerplexityNone = math.Exp(sum.loss/count), math.Exp(sum.exactLoss/count)
	return result, nil
}

func checkModels(source, reference *model.Source) error {
	switch {
	case source.Config.Classifier || reference.Config.Classifier:
		return errors.New("a sequence classifier predicts no tokens, so it cannot be evaluated on a text")
	case reference.StoredProfile != "" && reference.StoredProfile != quant.None:
		return fmt.Errorf("a checkpoint stored in %s no longer has the weights to compare with: give the original model as --reference", reference.StoredProfile)
	case source.Config.Vocabulary != reference.Config.Vocabulary:
		return fmt.Errorf("the model has %d tokens and the reference %d: they are not the same model", source.Config.Vocabulary, reference.Config.Vocabulary)
	}
	return nil
}

// cut returns windows of at least two tokens, the longest first.
func cut(text, prefix []int32, length, vocabulary int) ([][]int32, error) {
	if least := max(len(prefix)+1, 2); length < least {
		return nil, fmt.Errorf("the window is %d tokens: it must be at least %d", length, least)
	}
	var windows [][]int32
	for piece := range slices.Chunk(text, length-len(prefix)) {
		window := slices.Concat(prefix, piece)
		if highest := slices.Max(window); int(highest) >= vocabulary {
			return nil, fmt.Errorf("the text has token %d, but the model has only %d embedding rows", highest, vocabulary)
		}
		if len(window) > 1 {
			windows = append(windows, window)
		}
	}
	if len(windows) == 0 {
		return nil, errors.New("the text is too short: there is no token to predict")
	}
	return windows, nil
}

// totals are sums over predictions.
type totals struct {
	count, agreed               int
	divergence, loss, exactLoss float64
}

// addWindow runs both models in step, so that only one step's logits are kept.
func (t *totals) addWindow(ctx context.Context, exact, quantized *Teacher, window []int32, threads int) error {
	inputs := window[:len(window)-1]
	for start := 0; start < len(inputs); start += stepRows {
		chunk := inputs[start:min(start+stepRows, len(inputs))]
		outputs := make([]device.Output, len(chunk))
		for row := range outputs {
			outputs[row].Row = int32(row)
		}
		exactRows, err := exact.step(ctx, start, chunk, outputs)
		if err != nil {
			return err
		}
		rows, err := quantized.step(ctx, start, chunk, outputs)
		if err != nil {
			return err
		}
		// On a GPU this would otherwise take far longer than the models do.
		predictions := make([]totals, len(chunk))
		var comparing errgroup.Group
		comparing.SetLimit(threads)
		for row := range chunk {
			comparing.Go(func() error {
				predictions[row] = compare(exactRows[row], rows[row], window[start+row+1])
				return nil
			})
		}
		_ = comparing.Wait() // None fails.
		// In order, so that the sums do not depend on the threads.
		for _, one := range predictions {
			t.add(one)
		}
	}
	return nil
}

func (t *totals) add(other totals) {
	t.count, t.agreed = t.count+other.count, t.agreed+other.agreed
	t.divergence, t.loss, t.exactLoss = t.divergence+other.divergence, t.loss+other.loss, t.exactLoss+other.exactLoss
}

// compare returns the totals of one prediction.
func compare(exact, logits []float32, next int32) totals {
	exactTop, top := argMax(exact), argMax(logits)
	// One pass gives both normalizers and Σ p·(exact - logits), unnormalized.
	var exactMass, mass, gap float64
	var exactWeights, weights [512]float64
	for start := 0; start < len(exact); start += len(weights) {
		end := min(start+len(weights), len(exact))
		exponentials(exactWeights[:], exact[start:end], exact[exactTop])
		exponentials(weights[:], logits[start:end], logits[top])
		for i, weight := range exactWeights[:end-start] {
			exactMass, mass = exactMass+weight, mass+weights[i]
			gap += weight * (float64(exact[start+i]) - float64(logits[start+i]))
		}
	}
	exactNormalizer, normalizer := float64(exact[exactTop])+math.Log(exactMass), float64(logits[top])+math.Log(mass)
	one := totals{
		count: 1, divergence: gap/exactMass - exactNormalizer + normalizer,
		exactLoss: exactNormalizer - float64(exact[next]), loss: normalizer - float64(logits[next]),
	}
	if exactTop == top {
		one.agreed = 1
	}
	return one
}

func argMax(values []float32) int {
	best, largest := 0, values[0]
	for i, value := range values {
		if value > largest {
			best, largest = i, value
		}
	}
	return best
}

// LogSumExp is what must be subtracted from logits to make them logprobs.
func LogSumExp(logits []float32) float64 {
	top := logits[argMax(logits)]
	var mass float64
	for _, value := range logits {
		mass += math.Exp(float64(value - top))
	}
	return float64(top) + math.Log(mass)
}
