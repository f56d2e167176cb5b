package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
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

func fakeToken(state uint64, uniform float32, params *sampler.Params, mask []uint32) int32 {
	token := int32((state>>32 + uint64(uniform*1e6)) % fakeVocabulary)
	for mask != nil && mask[token/32]>>(token%32)&1 == 0 || slices.ContainsFunc(params.Bias, func(b sampler.TokenBias) bool { return b.Token == token }) {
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
		var mask []uint32
		if r.NewGuide != nil {
			mask = make([]uint32, device.MaskWords(fakeVocabulary))
			if verdict, _ := r.NewGuide().Allow(tokens, mask); verdict != Masked {
				mask = nil
			}
		}
		token := fakeToken(state, sampler.Uniform(r.Seed, candidate, len(tokens)), &params, mask)
		tokens, state = append(tokens, token), nextState(state, token)
		if slices.Contains(r.EndTokens, token) {
			break
		}
	}
	return tokens
}

type fakeSlot struct {
	token int32
	state uint64
}

// fakeRunner runs the fake model, and fails on any batch that breaks the rules of
// package device.
type fakeRunner struct {
	device.Runner
	validator device.Validator
	pages     [][pageTokens]fakeSlot
	results   [][]device.Sample
	last      []device.Sample
	// adapters has the state that each slot's sequences start from.
	adapters map[int32]uint64
	rows     int
	// onSubmit, unless nil, sees each batch first.
	onSubmit func(*device.Batch) error
	host     *fakeHost

	masks     device.Masks
	masksSent int
	// outputs are the latest step's, and states its rows'.
	outputs []device.Output
	states  []uint64
}

// fakeHost makes a transfer's copies at a random later time, and grows a page at a time.
type fakeHost struct {
	runner   *fakeRunner
	random   *rand.Rand
	pages    [][pageTokens]fakeSlot
	ready    int
	underWay [][]device.HostCopy
	finished int
}

func (h *fakeHost) Grow(wanted int) int {
	if h.ready < min(wanted, len(h.pages)) {
		h.ready++
	}
	return h.ready
}

func (h *fakeHost) Start(transfer []device.HostCopy) error {
	h.underWay = append(h.underWay, slices.Clone(transfer))
	return device.CheckTransfer(transfer, len(h.runner.pages), h.ready)
}

func (h *fakeHost) Finished() (int, error) {
	for len(h.underWay) > 0 && h.random.IntN(2) == 0 {
		_ = h.Wait()
	}
	return h.finished, nil
}

func (h *fakeHost) Wait() error {
	for _, c := range h.underWay[0] {
		if c.Restore {
			h.runner.pages[c.Page] = h.pages[c.HostPage]
		} else {
			h.pages[c.HostPage] = h.runner.pages[c.Page]
		}
	}
	h.underWay, h.finished = h.underWay[1:], h.finished+1
	return nil
}

// checkUnused fails if a transfer that is under way names one of a step's pages.
func (h *fakeHost) checkUnused(pages []int32) error {
	for _, transfer := range h.underWay {
		for _, c := range transfer {
			if slices.Contains(pages, c.Page) {
				return fmt.Errorf("page %d is used during the copy %+v", c.Page, c)
			}
		}
	}
	return nil
}

func newFakeRunner(limits Limits) *fakeRunner {
	validator := device.Validator{
		Plan: device.Plan{MaxRows: limits.Rows, MaxOutputs: limits.Outputs, MaxContext: 1 << 20}, Pages: limits.Pages,
		Demands: device.Demands{Tokens: fakeVocabulary, Vocabulary: fakeVocabulary, Adapters: limits.Adapters, Positions: 1 << 20},
	}
	f := &fakeRunner{validator: validator, adapters: map[int32]uint64{}, pages: make([][pageTokens]fakeSlot, limits.Pages)}
	f.masks = device.Masks{Vocabulary: fakeVocabulary, Words: make([]uint32, limits.Outputs*device.MaskWords(fakeVocabulary))}
	f.host = &fakeHost{runner: f, random: rand.New(rand.NewPCG(uint64(limits.Pages), 0)), pages: make([][pageTokens]fakeSlot, limits.HostPages)}
	return f
}

func newFakeClassifier(limits Limits) *fakeRunner {
	f := newFakeRunner(limits)
	f.validator.Vocabulary, f.validator.Scores = 0, 2
	return f
}

func fakeLogprob(state uint64, token int32) float32 {
	return -fakeScore(nextState(state, token)) / (1 << 20)
}

func fakeAnswer(state uint64, output device.Output, mask []uint32) device.Sample {
	switch output.Want {
	case device.WantScores:
		return device.Sample{Scores: []float32{-1, fakeScore(state)}}
	case device.WantSample:
		output.Token = fakeToken(state, output.Uniform, output.Params, mask)
	}
	return device.Sample{TokenLogprob: sampler.TokenLogprob{Token: output.Token, Logprob: fakeLogprob(state, output.Token)}}
}

func (f *fakeRunner) Submit(b *device.Batch) error {
	if f.onSubmit != nil {
		if err := f.onSubmit(b); err != nil {
			return err
		}
	}
	if len(f.results) == device.MaxInFlight {
		return errors.New("too many steps are in flight")
	}
	if err := f.validator.Accept(b); err != nil {
		return err
	}
	states, err := f.forward(b)
	if err != nil {
		return err
	}
	f.rows += len(states)
	if f.outputs, f.states = slices.Clone(b.Outputs), states; !b.Held {
		f.sample(make([]device.Masking, len(b.Outputs)))
	}
	return nil
}

func (f *fakeRunner) Masks() device.Masks { return f.masks }

func (f *fakeRunner) Resume(maskings []device.Masking) error {
	sent, err := f.validator.AcceptMasks(maskings, len(f.results))
	if f.masksSent += sent; err == nil {
		f.sample(maskings)
	}
	// So that no mask serves twice, and the race detector sees a late write.
	clear(f.masks.Words)
	return err
}

func (f *fakeRunner) sample(maskings []device.Masking) {
	f.last = nil
	for i, output := range f.outputs {
		var mask []uint32
		if maskings[i].Mask > 0 {
			mask = f.masks.At(maskings[i].Mask)
		}
		if maskings[i].Unbiased {
			output.Params = &sampler.Params{}
		}
		f.last = append(f.last, fakeAnswer(f.states[output.Row], output, mask))
	}
	f.results = append(f.results, f.last)
}

func (f *fakeRunner) forward(b *device.Batch) (states []uint64, err error) {
	writer := map[int32]bool{}
	for _, c := range b.Copies {
		f.pages[c.To] = f.pages[c.From]
	}
	for _, group := range b.Groups {
		for _, span := range group.Spans {
			table := slices.Concat(group.Shared, span.Pages)
			if err := f.host.checkUnused(table); err != nil {
				return nil, err
			}
			first, end := int(span.Position), int(span.Position+span.Rows)
			for i, id := range table {
				if writer[id] {
					return nil, fmt.Errorf("page %d is used in the step that writes it", id)
				}
				writer[id] = i >= first/pageTokens
			}
			state := f.adapters[group.Adapter]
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
	return states, nil
}

func (f *fakeRunner) Wait() ([]device.Sample, error) {
	samples := f.results[0]
	f.results = f.results[1:]
	return samples, nil
}
