package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"bora/internal/device"
)

// call is where the loop leaves a job's results for the goroutine that waits for
// them. It holds the whole reply, so a slow reader holds up nobody.
type call struct {
	// request is nil for a classifier's job, which has scores instead of candidates.
	request   *Request
	scores    [][]float32
	streaming bool
	// news is signalled when the job ends and, if streaming, after each step.
	news                chan struct{}
	started, firstToken time.Time

	mu         sync.Mutex
	candidates []candidate
	err        error
}

type candidate struct {
	decoder Text
	text    []byte
	tokens  []device.Sample
	finish  Finish
	// The caller has seen this much of text and tokens.
	reportedBytes, reportedTokens int
}

func newGenerateCall(request *Request, streaming bool) *call {
	c := &call{request: request, streaming: streaming, news: make(chan struct{}, 1)}
	c.candidates = make([]candidate, request.Candidates)
	for i := range c.candidates {
		c.candidates[i].decoder = noText{}
		if request.NewText != nil {
			c.candidates[i].decoder = request.NewText()
		}
	}
	return c
}

// addToken extends a candidate, and reports whether that finished it. An error
// fails this request alone.
func (c *call) addToken(index int, sample device.Sample) (finished bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("decoding token %d panicked: %v", sample.Token, fault)
		}
		c.err = err
	}()
	if math.IsNaN(float64(sample.Logprob)) {
		return false, errLogitsNotFinite
	}
	if c.firstToken.IsZero() {
		c.firstToken = time.Now()
	}
	sample.Top = slices.Clone(sample.Top)
	c.candidates[index].add(sample, c.request)
	return c.candidates[index].finish != Unfinished, nil
}

var errLogitsNotFinite = errors.New("the model's logits are not finite: its weights or activations overflow")

func (c *candidate) add(sample device.Sample, request *Request) {
	c.tokens = append(c.tokens, sample)
	if slices.Contains(request.EndTokens, sample.Token) {
		c.text, c.finish = append(c.text, c.decoder.Flush()...), Stopped
		return
	}
	text, stopped := c.decoder.Add(sample.Token, len(c.tokens) > request.MinTokens)
	c.text = append(c.text, text...)
	if stopped {
		c.finish = Stopped
	} else if len(c.tokens) == request.MaxTokens {
		c.text, c.finish = append(c.text, c.decoder.Flush()...), Length
	}
}

// unreported returns what the candidates have gained since it was last called.
func (c *call) unreported() ([]Piece, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var pieces []Piece
	for i := range c.candidates {
		if grown := &c.candidates[i]; grown.reportedTokens < len(grown.tokens) {
			pieces = append(pieces, grown.since(i, grown.reportedBytes, grown.reportedTokens))
			grown.reportedBytes, grown.reportedTokens = len(grown.text), len(grown.tokens)
		}
	}
	return pieces, c.err
}

// whole returns the candidates, once all have finished.
func (c *call) whole() []Piece {
	pieces := make([]Piece, len(c.candidates))
	for i := range c.candidates {
		pieces[i] = c.candidates[i].since(i, 0, 0)
	}
	return pieces
}

func (c *candidate) since(index, bytes, tokens int) Piece {
	return Piece{Candidate: index, Text: string(c.text[bytes:]), Tokens: slices.Clip(c.tokens[tokens:]), Finish: c.finish}
}

type noText struct{}

func (noText) Add(int32, bool) (string, bool) { return "", false }
func (noText) Flush() string                  { return "" }
