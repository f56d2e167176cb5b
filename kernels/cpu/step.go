package cpu

/*
#include "cpu.h"

static void run(const Path* path, const Step* step) { path->run(step); }
static void resume(const Path* path, const Step* step) { path->resume(step); }
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"

	"bora/internal/device"
	"bora/sampler"
)

// batchBuffers hold a batch as the kernels read it.
type batchBuffers struct {
	rows    []C.Row
	tables  []int32
	outputs []C.Output
	biases  []sampler.TokenBias
	choices []C.Choice
	masks   device.Masks
	// histories is scratch, and settings holds the Go memory that outputs point to.
	histories []int32
	settings  runtime.Pinner
}

// results queues the samples of the steps that have run and not been waited for.
type results struct {
	samples [device.MaxInFlight][]device.Sample
	tops    [device.MaxInFlight][]sampler.TokenLogprob
	scores  [device.MaxInFlight][]float32
	// reported is nil unless the forward pass reports.
	reported          *tensor
	submitted, waited uint
}

func (r *runner) allocateBatch() {
	plan := r.plan
	r.rows = allocate[C.Row](&r.sparse, plan.MaxRows)
	r.tables = allocate[int32](&r.sparse, plan.MaxRows*roundUp(plan.MaxContext, device.PageTokens)/device.PageTokens)
	r.outputs = allocate[C.Output](&r.sparse, plan.MaxOutputs)
	r.biases = allocate[sampler.TokenBias](&r.sparse, plan.MaxOutputs*device.MaxBiases)
	r.choices = allocate[C.Choice](&r.sparse, plan.MaxOutputs)
	r.masks.Vocabulary = r.validator.Vocabulary
	r.masks.Words = allocate[uint32](&r.sparse, plan.MaxOutputs*device.MaskWords(r.masks.Vocabulary))
	r.histories = allocate[int32](&r.sparse, r.threads*2*plan.MaxContext)
	for i := range r.samples {
		r.samples[i] = make([]device.Sample, 0, plan.MaxOutputs)
		r.tops[i] = make([]sampler.TokenLogprob, plan.MaxOutputs*device.MaxTopLogprobs)
		r.scores[i] = make([]float32, plan.MaxOutputs*r.validator.Scores)
	}
}

func (r *runner) Submit(batch *device.Batch) error {
	switch {
	case r.step == nil || r.kv.tokens == nil:
		return errors.New("a step was submitted before Prepare and AllocatePages")
	case r.submitted-r.waited == device.MaxInFlight:
		return fmt.Errorf("more than %d steps are in flight", device.MaxInFlight)
	}
	if err := r.validator.Accept(batch); err != nil {
		return err
	}
	r.setRows(batch)
	r.adapters.setRows(batch)
	r.setOutputs(batch.Outputs)
	for _, c := range batch.Copies {
		r.copies.add(&r.kv, c.To, &r.kv, c.From)
	}
	r.copies.flush(r.processor)
	r.step.row_count, r.step.output_count = C.int(len(batch.Tokens)), C.int(len(batch.Outputs))
	r.step.held = C.bool(batch.Held)
	C.run(r.kernels, r.step)
	r.step.number++
	if batch.Held {
		return nil
	}
	return r.endStep()
}

func (r *runner) Masks() device.Masks { return r.masks }

func (r *runner) Resume(maskings []device.Masking) error {
	if _, err := r.validator.AcceptMasks(maskings, int(r.submitted-r.waited)); err != nil {
		return err
	}
	for i, m := range maskings {
		if m.Mask > 0 {
			r.outputs[i].mask = first[C.uint32_t](r.masks.At(m.Mask))
		}
		if m.Unbiased {
			r.outputs[i].bias_count = 0
		}
	}
	C.resume(r.kernels, r.step)
	return r.endStep()
}

func (r *runner) Wait() ([]device.Sample, error) {
	if r.waited == r.submitted {
		return nil, errors.New("no step is in flight")
	}
	samples := r.samples[r.waited%device.MaxInFlight]
	r.waited++
	return samples, nil
}

// setRows gives each span one table of all its sequence's pages.
func (r *runner) setRows(batch *device.Batch) {
	rows, tables := r.rows[:0], r.tables[:0]
	for g, group := range batch.Groups {
		for _, span := range group.Spans {
			start := len(tables)
			tables = append(append(tables, group.Shared...), span.Pages...)
			row := C.Row{group: C.int(g), shared_pages: C.int(len(group.Shared)), pages: first[C.int32_t](tables[start:])}
			for i := range span.Rows {
				token := batch.Tokens[len(rows)]
				if token < 0 {
					token = int32(r.choices[device.Sampled(token)].chosen.token)
				}
				row.token, row.position = C.int(token), C.int(span.Position+i)
				rows = append(rows, row)
			}
		}
	}
}

func (r *runner) topLogprobs(output device.Output) int {
	return min(int(output.TopLogprobs), r.validator.Vocabulary)
}

func (r *runner) setOutputs(outputs []device.Output) {
	biases := r.biases[:0]
	for i, output := range outputs {
		if r.validator.Vocabulary == 0 || output.Want == device.WantLogprob {
			r.outputs[i] = C.Output{row: C.int(output.Row), top_logprobs: C.int(r.topLogprobs(output)), given_token: C.int(output.Token)}
			continue
		}
		params, draw := output.Params, output.Draw()
		topK := max(params.TopK, 0)
		if topK >= r.validator.Vocabulary {
			topK = 0
		}
		biases = append(biases, params.Bias...)
		r.outputs[i] = C.Output{
			row: C.int(output.Row), prompt_tokens: C.int(output.PromptTokens), top_logprobs: C.int(r.topLogprobs(output)),
			biases: first[C.TokenValue](biases[len(biases)-len(params.Bias):]), bias_count: C.int(len(params.Bias)),
			repetition_penalty: C.float(params.RepetitionPenalty),
			presence_penalty:   C.float(params.PresencePenalty),
			frequency_penalty:  C.float(params.FrequencyPenalty),
			penalty_range:      C.int(r.plan.Reach(params.PenaltyRange)),
			top_n_sigma:        C.float(params.TopNSigma), top_k: C.int(topK),
			top_p: C.float(params.TopP), top_p_temperature: C.float(draw.TopPTemperature),
			min_p_distance: C.float(draw.MinPDistance), xtc_threshold: C.float(draw.XTCThreshold),
			temperature: C.float(draw.Temperature), uniform: C.float(draw.Uniform), given_token: -1,
		}
		if c, dry := &r.outputs[i], &params.DRY; dry.Multiplier > 0 {
			c.dry_multiplier, c.dry_base = C.float(dry.Multiplier), C.float(dry.Base)
			c.dry_range, c.dry_allowed_length = C.int(r.plan.Reach(dry.Range)), C.int(min(dry.AllowedLength, r.plan.MaxContext))
			c.breakers = pin[C.uint32_t](&r.settings, dry.Breakers.Words())
		}
		if c, protected := &r.outputs[i], params.XTC.Protected; draw.XTCThreshold < 1 {
			c.protected_tokens, c.protected_count = pin[C.int32_t](&r.settings, protected), C.int(len(protected))
		}
	}
}

func tokenLogprob(pair C.TokenValue) sampler.TokenLogprob {
	return sampler.TokenLogprob{Token: int32(pair.token), Logprob: float32(pair.value)}
}

// endStep queues the samples of the step that has run.
func (r *runner) endStep() error {
	r.settings.Unpin()
	outputs, slot, width := r.outputs[:r.step.output_count], r.submitted%device.MaxInFlight, r.validator.Scores
	r.submitted++
	if r.validator.Vocabulary+width == 0 {
		return nil
	}
	r.samples[slot] = r.samples[slot][:len(outputs)]
	for i := range outputs {
		count := int(outputs[i].top_logprobs)
		top := r.tops[slot][i*device.MaxTopLogprobs:][:count:count]
		for j := range top {
			top[j] = tokenLogprob(r.choices[i].top[j])
		}
		r.samples[slot][i] = device.Sample{TokenLogprob: tokenLogprob(r.choices[i].chosen), Top: top, Scores: r.scores[slot][i*width:][:width:width]}
	}
	if r.reported == nil {
		return nil
	}
	return r.reported.Read(r.scores[slot][:len(outputs)*width])
}
