package cpu

/*
#include "cpu.h"

static void run(const Path* path, const Step* step) { path->run(step); }
*/
import "C"

import (
	"errors"
	"fmt"

	"bora/internal/device"
	"bora/sampler"
)

// batchBuffers hold a batch as the kernels read it. Submit checks every index
// on the way in, because the kernels do not.
type batchBuffers struct {
	rows    []C.Row
	tables  []int32
	outputs []C.Output
	biases  []sampler.TokenBias
	choices []C.Choice

	pageData   []byte
	pageTokens [][device.PageTokens]int32
}

// results queues the samples of the steps that have run and not been waited for.
type results struct {
	samples           [device.MaxInFlight][]device.Sample
	tops              [device.MaxInFlight][]sampler.TokenLogprob
	submitted, waited uint
}

func (r *runner) allocateBatch() {
	plan := r.plan
	r.rows = allocate[C.Row](&r.sparse, plan.MaxRows)
	r.tables = allocate[int32](&r.sparse, plan.MaxRows*roundUp(plan.MaxContext, device.PageTokens)/device.PageTokens)
	r.outputs = allocate[C.Output](&r.sparse, plan.MaxOutputs)
	r.biases = allocate[sampler.TokenBias](&r.sparse, plan.MaxOutputs*device.MaxBiases)
	r.choices = allocate[C.Choice](&r.sparse, plan.MaxOutputs)
	for i := range r.samples {
		r.samples[i] = make([]device.Sample, 0, plan.MaxOutputs)
		r.tops[i] = make([]sampler.TokenLogprob, plan.MaxOutputs*device.MaxTopLogprobs)
	}
}

func (r *runner) Submit(batch *device.Batch) error {
	switch {
	case r.step == nil || r.attends && r.pageTokens == nil:
		return errors.New("a step was submitted before Prepare and AllocatePages")
	case r.submitted-r.waited == device.MaxInFlight:
		return fmt.Errorf("more than %d steps are in flight", device.MaxInFlight)
	case len(batch.Tokens) > r.plan.MaxRows || len(batch.Outputs) > r.plan.MaxOutputs:
		return fmt.Errorf("a batch of %d rows and %d outputs exceeds the plan's %d and %d", len(batch.Tokens), len(batch.Outputs), r.plan.MaxRows, r.plan.MaxOutputs)
	}
	if err := errors.Join(r.setRows(batch), r.setTokens(batch.Tokens), r.setOutputs(batch)); err != nil {
		return err
	}
	if err := r.copyPages(batch.Copies); err != nil {
		return err
	}
	r.step.row_count, r.step.output_count = C.int(len(batch.Tokens)), C.int(len(batch.Outputs))
	C.run(r.kernels, r.step)
	r.step.number++
	r.queueSamples(batch.Outputs)
	return nil
}

func (r *runner) Wait() ([]device.Sample, error) {
	if r.waited == r.submitted {
		return nil, errors.New("no step is in flight")
	}
	samples := r.samples[r.waited%device.MaxInFlight]
	r.waited++
	return samples, nil
}

func (r *runner) checkPages(pages ...int32) error {
	for _, page := range pages {
		if r.pageTokens != nil && (page < 0 || int(page) >= len(r.pageTokens)) {
			return fmt.Errorf("page %d is outside the pool of %d", page, len(r.pageTokens))
		}
	}
	return nil
}

// setRows gives each span one table of all its sequence's pages.
func (r *runner) setRows(batch *device.Batch) error {
	rows, tables := r.rows[:0], r.tables[:0]
	for g, group := range batch.Groups {
		if err := r.checkPages(group.Shared...); err != nil {
			return err
		}
		for _, span := range group.Spans {
			start, end := int(span.Position), int(span.Position)+int(span.Rows)
			pages := (end + device.PageTokens - 1) / device.PageTokens
			switch {
			case span.Rows < 1 || len(rows)+int(span.Rows) > len(batch.Tokens):
				return fmt.Errorf("a span of %d rows does not fit a batch of %d tokens", span.Rows, len(batch.Tokens))
			case end > r.plan.MaxContext || r.positionRows > 0 && end > r.positionRows:
				return fmt.Errorf("position %d is past the context", end-1)
			case start < len(group.Shared)*device.PageTokens || len(group.Shared)+len(span.Pages) < pages:
				return fmt.Errorf("positions %d to %d do not fit %d shared pages and %d more", start, end-1, len(group.Shared), len(span.Pages))
			}
			if err := r.checkPages(span.Pages...); err != nil {
				return err
			}
			row := C.Row{group: C.int(g), shared_pages: C.int(len(group.Shared))}
			tables = append(append(tables, group.Shared...), span.Pages[:pages-len(group.Shared)]...)
			row.pages = first[C.int32_t](tables[len(tables)-pages:])
			for position := start; position < end; position++ {
				row.position = C.int(position)
				rows = append(rows, row)
			}
		}
	}
	if len(rows) != len(batch.Tokens) {
		return fmt.Errorf("a batch has %d tokens for %d rows", len(batch.Tokens), len(rows))
	}
	return nil
}

func (r *runner) setTokens(tokens []int32) error {
	previous := r.samples[(r.submitted-1)%device.MaxInFlight]
	for i, token := range tokens {
		if token < 0 {
			output := int(device.Sampled(token))
			if output >= len(previous) {
				return fmt.Errorf("row %d takes sample %d of a step that had %d", i, output, len(previous))
			}
			token = int32(r.choices[output].chosen.token)
		}
		if r.tokenRows > 0 && int(token) >= r.tokenRows {
			return fmt.Errorf("token %d is outside the embedding table of %d", token, r.tokenRows)
		}
		r.rows[i].token = C.int(token)
	}
	return nil
}

func (r *runner) topLogprobs(output device.Output) int {
	return min(int(output.TopLogprobs), r.vocabulary)
}

func (r *runner) setOutputs(batch *device.Batch) error {
	biases := r.biases[:0]
	for i, output := range batch.Outputs {
		if output.Row < 0 || int(output.Row) >= len(batch.Tokens) {
			return fmt.Errorf("output %d names row %d of %d", i, output.Row, len(batch.Tokens))
		}
		r.outputs[i] = C.Output{row: C.int(output.Row)}
		if r.vocabulary == 0 {
			continue
		}
		params := output.Params
		if params == nil || len(params.Bias) > device.MaxBiases || output.PromptTokens < 0 ||
			output.TopLogprobs < 0 || output.TopLogprobs > device.MaxTopLogprobs {
			return fmt.Errorf("output %d lacks sampling parameters, or exceeds a limit on them", i)
		}
		topK := max(params.TopK, 0)
		if topK >= r.vocabulary {
			topK = 0
		}
		biases = append(biases, params.Bias...)
		r.outputs[i] = C.Output{
			row: C.int(output.Row), prompt_tokens: C.int(output.PromptTokens), top_logprobs: C.int(r.topLogprobs(output)),
			biases: first[C.TokenValue](biases[len(biases)-len(params.Bias):]), bias_count: C.int(len(params.Bias)),
			repetition_penalty: C.float(params.RepetitionPenalty),
			presence_penalty:   C.float(params.PresencePenalty),
			frequency_penalty:  C.float(params.FrequencyPenalty),
			temperature:        C.float(params.Temperature),
			top_k:              C.int(topK), top_p: C.float(params.TopP), min_p: C.float(params.MinP),
			uniform: C.float(output.Uniform),
		}
	}
	return nil
}

func (r *runner) copyPages(copies []device.PageCopy) error {
	size := int(r.step.cache.page_bytes)
	for _, c := range copies {
		if err := r.checkPages(c.From, c.To); err != nil || r.pageTokens == nil {
			return err
		}
		copy(r.pageData[int(c.To)*size:][:size], r.pageData[int(c.From)*size:])
		r.pageTokens[c.To] = r.pageTokens[c.From]
	}
	return nil
}

func tokenLogprob(pair C.TokenValue) sampler.TokenLogprob {
	return sampler.TokenLogprob{Token: int32(pair.token), Logprob: float32(pair.value)}
}

func (r *runner) queueSamples(outputs []device.Output) {
	slot := r.submitted % device.MaxInFlight
	r.submitted++
	if r.vocabulary == 0 {
		return
	}
	r.samples[slot] = r.samples[slot][:len(outputs)]
	for i, output := range outputs {
		count := r.topLogprobs(output)
		top := r.tops[slot][i*device.MaxTopLogprobs:][:count:count]
		for j := range top {
			top[j] = tokenLogprob(r.choices[i].top[j])
		}
		r.samples[slot][i] = device.Sample{TokenLogprob: tokenLogprob(r.choices[i].chosen), Top: top}
	}
}
