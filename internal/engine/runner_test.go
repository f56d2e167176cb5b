package engine

import (
	"errors"
	"fmt"
	"slices"

	"bora/internal/device"
	"bora/sampler"
)

const fakeVocabulary = 50

// The fake model's state after each token is a hash of all tokens so far, and its
// "KV" is that state. So a wrong, stale or unwritten page anywhere is found.
func nextState(state uint64, token int32) uint64 {
	return (state+uint64(token)+1)*0x9e3779b97f4a7c15 | 1
}

func stateOf(tokens []int32) (state uint64) {
	for _, token := range tokens {
		state = nextState(state, token)
	}
	return state
}

func fakeToken(state uint64, uniform float32, params *sampler.Params) int32 {
	token := int32((state>>32 + uint64(uniform*1e6)) % fakeVocabulary)
	for slices.ContainsFunc(params.Bias, func(b sampler.TokenBias) bool { return b.Token == token }) {
		token = (token + 1) % fakeVocabulary
	}
	return token
}

func fakeScore(state uint64) float32 { return float32(state >> 44) }

// soloTokens is what a candidate must get, worked out with no scheduler or pages.
func soloTokens(r Request, candidate int) []int32 {
	var tokens []int32
	for state := stateOf(r.Prompt); len(tokens) < r.MaxTokens; {
		params := r.Params
		if len(tokens) < r.MinTokens {
			params = banning(params, r.EndTokens)
		}
		token := fakeToken(state, sampler.Uniform(r.Seed, candidate, len(tokens)), &params)
		tokens, state = append(tokens, token), nextState(state, token)
		if slices.Contains(r.EndTokens, token) {
			break
		}
	}
	return tokens
}

type slot struct {
	token int32
	state uint64
}

// fakeRunner runs the fake model, and fails on any batch that breaks the rules of
// package device.
type fakeRunner struct {
	device.Runner
	device.Tensor
	limits  Limits
	pages   [][pageTokens]slot
	results [][]device.Sample
	last    []device.Sample
	scores  []float32
	rows    int
	// onSubmit, unless nil, sees each batch first.
	onSubmit func(*device.Batch) error
}

func newFakeRunner(limits Limits) *fakeRunner {
	return &fakeRunner{limits: limits, pages: make([][pageTokens]slot, limits.Pages)}
}

func (f *fakeRunner) Submit(b *device.Batch) error {
	if f.onSubmit != nil {
		if err := f.onSubmit(b); err != nil {
			return err
		}
	}
	if len(b.Tokens) > f.limits.Rows || len(b.Outputs) > f.limits.Outputs || len(f.results) == device.MaxInFlight {
		return fmt.Errorf("%d rows, %d outputs and %d steps in flight", len(b.Tokens), len(b.Outputs), len(f.results))
	}
	states, err := f.forward(b)
	if err != nil {
		return err
	}
	f.rows += len(states)
	f.last, f.scores = nil, nil
	for i, output := range b.Outputs {
		if i > 0 && output.Row < b.Outputs[i-1].Row {
			return errors.New("outputs are out of order")
		}
		f.scores = append(f.scores, -1, fakeScore(states[output.Row]))
		if output.Params != nil {
			token := fakeToken(states[output.Row], output.Uniform, output.Params)
			f.last = append(f.last, device.Sample{TokenLogprob: sampler.TokenLogprob{Token: token, Logprob: -1}})
		}
	}
	f.results = append(f.results, f.last)
	return nil
}

func (f *fakeRunner) forward(b *device.Batch) (states []uint64, err error) {
	writer := map[int32]bool{}
	for _, c := range b.Copies {
		f.pages[c.To] = f.pages[c.From]
	}
	for _, group := range b.Groups {
		for _, span := range group.Spans {
			table := slices.Concat(group.Shared, span.Pages)
			first, end := int(span.Position), int(span.Position+span.Rows)
			if span.Rows < 1 || len(table) != pagesFor(end) || first < len(group.Shared)*pageTokens {
				return nil, fmt.Errorf("bad span %+v after %v", span, group.Shared)
			}
			for i, id := range table {
				if writer[id] {
					return nil, fmt.Errorf("page %d is used in the step that writes it", id)
				}
				writer[id] = i >= first/pageTokens
			}
			var state uint64
			for position := range end {
				at := &f.pages[table[position/pageTokens]][position%pageTokens]
				if position >= first {
					at.token = b.Tokens[len(states)]
					if at.token < 0 {
						at.token = f.last[device.Sampled(at.token)].Token
					}
					at.state = nextState(state, at.token)
					states = append(states, at.state)
				}
				if state = nextState(state, at.token); at.state != state {
					return nil, fmt.Errorf("position %d holds another sequence's KV", position)
				}
			}
		}
	}
	if len(states) != len(b.Tokens) {
		return nil, fmt.Errorf("%d tokens for %d rows", len(b.Tokens), len(states))
	}
	return states, nil
}

func (f *fakeRunner) Wait() ([]device.Sample, error) {
	samples := f.results[0]
	f.results = f.results[1:]
	return samples, nil
}

func (f *fakeRunner) Width() int { return 2 }

func (f *fakeRunner) Read(rows []float32) error {
	copy(rows, f.scores)
	return nil
}
