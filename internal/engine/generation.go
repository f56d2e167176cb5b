package engine

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bora/internal/device"
)

// generation is the reader of a Request: where the loop leaves its tokens for the goroutine that
// waits for them. It holds the whole reply, so a slow reader holds up nobody.
type generation struct {
	request *Request
	job     *job
	// atCut is signalled when the candidates wait for a verdict.
	atCut                 chan struct{}
	firstToken, lastToken time.Time
	tokenGaps             []time.Duration
	// abandoned is set once nobody waits for it.
	abandoned atomic.Bool

	mu         sync.Mutex
	prompt     []device.Sample
	candidates []candidate
	err        error
}

type candidate struct {
	// stops is nil if the request has no stopping words.
	stops  Stopper
	tokens []device.Sample
	finish Finish
	// The caller has seen this much.
	reportedTokens int
	reportedFinish Finish
}

func (g *generation) describe(output *device.Output, seq *sequence) {
	if seq == nil {
		output.TopLogprobs = int32(g.request.PromptTopLogprobs)
	} else {
		g.request.describeOutput(output, seq)
	}
}

func (g *generation) take(l *Lane, t target, sample device.Sample, collected time.Time) {
	seq := t.sequence
	if seq == nil {
		l.settle(g.job, g.addPromptLogprob(sample))
		return
	}
	g.noteToken(collected)
	finished := false
	err := g.update(func() error {
		var ruled ruling
		if t.ruling != nil {
			ruled = *t.ruling
		}
		sample, err := own(sample)
		if err := cmp.Or(ruled.err, err); err != nil {
			return err
		}
		final, stuck := []device.Sample{sample}, false
		if ruled.deadEnd() {
			final, stuck = l.scheduler.backOut(seq, g.request)
		} else {
			if seq.tokens = append(seq.tokens, sample.Token); g.request.MaxTokens > 0 {
				l.generatedTokens++
			}
			if g.request.NewCensor != nil {
				final, stuck = l.scheduler.censor(seq, g.request, sample, ruled.Mask > 0)
			}
		}
		finished = g.candidates[seq.index].extend(final, stuck, g.request)
		return nil
	})
	if finished {
		l.scheduler.publishReply(seq)
		l.scheduler.finish(seq)
	}
	l.settle(g.job, err)
	if g.job.awaitsVerdict() {
		signal(g.atCut)
	}
}

// noteToken is given the time at which the token's step was collected.
func (g *generation) noteToken(collected time.Time) {
	if g.firstToken.IsZero() {
		g.firstToken = collected
	} else if collected.After(g.lastToken) {
		g.tokenGaps = append(g.tokenGaps, collected.Sub(g.lastToken))
	}
	g.lastToken = collected
}

// update changes the results. An error or a panic fails this request alone.
func (g *generation) update(change func() error) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("decoding a reply panicked: %v", fault)
		}
		g.err = cmp.Or(g.err, err)
	}()
	return change()
}

// fail ends the request from outside the loop.
func (g *generation) fail(err error) {
	_ = g.update(func() error { return err })
	signal(g.job.news)
}

// own returns a sample that outlasts the runner's next step.
func own(sample device.Sample) (device.Sample, error) {
	if math.IsNaN(float64(sample.Logprob)) {
		return sample, errLogitsNotFinite
	}
	sample.Top = slices.Clone(sample.Top)
	return sample, nil
}

func (g *generation) addPromptLogprob(sample device.Sample) error {
	return g.update(func() (err error) {
		sample, err = own(sample)
		g.prompt = append(g.prompt, sample)
		return err
	})
}

// drop prunes a candidate, unless it has ended.
func (g *generation) drop(l *Lane, index int) {
	if seq := &g.job.sequences[index]; !seq.finished {
		l.scheduler.finish(seq)
		l.settle(g.job, g.update(func() error {
			g.candidates[index].finish = Pruned
			return nil
		}))
	}
}

var errLogitsNotFinite = errors.New("the model's logits are not finite: its weights or activations overflow")

// extend adds tokens that are final, and reports whether the candidate has finished. One that is
// stuck has no way to go on after them.
func (c *candidate) extend(final []device.Sample, stuck bool, request *Request) (finished bool) {
	for i := 0; i < len(final) && c.finish == Unfinished; i++ {
		c.add(final[i], request)
	}
	if stuck && c.finish == Unfinished {
		c.finish = Length
	}
	return c.finish != Unfinished
}

func (c *candidate) add(sample device.Sample, request *Request) {
	if request.MaxTokens == 0 {
		c.finish = Length
		return
	}
	c.tokens = append(c.tokens, sample)
	if slices.Contains(request.EndTokens, sample.Token) || c.stops != nil && c.stops(sample.Token, len(c.tokens) > request.MinTokens) {
		c.finish = Stopped
	} else if len(c.tokens) == request.MaxTokens {
		c.finish = Length
	}
}

// unreported returns what the candidates have gained since it was last called.
func (g *generation) unreported() ([]Piece, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var pieces []Piece
	for i := range g.candidates {
		if grown := &g.candidates[i]; grown.reportedTokens < len(grown.tokens) || grown.reportedFinish != grown.finish {
			pieces = append(pieces, g.since(i, grown.reportedTokens))
			grown.reportedTokens, grown.reportedFinish = len(grown.tokens), grown.finish
		}
	}
	return pieces, g.err
}

// whole returns the candidates as they stand.
func (g *generation) whole() []Piece {
	g.mu.Lock()
	defer g.mu.Unlock()
	pieces := make([]Piece, len(g.candidates))
	for i := range g.candidates {
		pieces[i] = g.since(i, 0)
	}
	return pieces
}

func (g *generation) since(index, tokens int) Piece {
	from := &g.candidates[index]
	piece := Piece{Candidate: index, Tokens: slices.Clip(from.tokens[tokens:]), Finish: from.finish}
	if tokens == 0 {
		piece.Prompt = g.prompt
	}
	return piece
}
