package gate

import (
	"context"
	"errors"
	"sync"

	"bora/internal/predict"
	"bora/server/internal/fault"
)

const (
	// MaxPrompts is the most prompts that one request may hold.
	MaxPrompts = 1024
	// promptsAtOnce keeps one request with many prompts from filling the queue.
	promptsAtOnce = 16
)

// Model is the loaded service, with its work measured and ended by draining.
type Model struct {
	predict.Service
	// Name is the one to answer under.
	Name string
	// label names the model in metrics, where a client's own name for the base must not.
	label string
	gate  *Gate
}

// IsAdapter is false for the base, under whichever name.
func (m Model) IsAdapter() bool { return m.label != m.gate.BaseNames()[0] }

// DefaultBestOf is the number of candidates for a request that sets none.
func (m Model) DefaultBestOf() int {
	if bestOf := m.Info().Defaults.BestOf; bestOf != nil {
		return *bestOf
	}
	return 1
}

var errGraceOver = fault.Unavailable("the server shut down before the request finished")

// untilClosed runs work under a context that also ends when draining is over.
func untilClosed[T any](ctx context.Context, g *Gate, work func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.closed, cancel)()
	result, err := work(ctx)
	if err != nil && g.closed.Err() != nil {
		err = errGraceOver
	}
	return result, err
}

// Predict is the service's, within the prefix cache of the key's name, with its tokens and timing recorded.
func (m Model) Predict(ctx context.Context, request *predict.Request, onDelta func(predict.Delta) error) (*predict.Reply, error) {
	call := CallOf(ctx)
	request.Tenant = call.holder.Name
	reply, err := untilClosed(ctx, m.gate, func(ctx context.Context) (*predict.Reply, error) {
		return m.Service.Predict(ctx, request, onDelta)
	})
	if err != nil {
		return nil, err
	}
	call.promptTokens.Add(int64(reply.PromptTokens))
	call.cachedTokens.Add(int64(reply.CachedTokens))
	call.outputTokens.Add(int64(reply.GeneratedTokens()))
	m.gate.metrics.replies.observe(ctx, m.label, request, reply)
	return reply, nil
}

// Classify is the service's, within the prefix cache of the key's name, with its tokens recorded.
func (m Model) Classify(ctx context.Context, request *predict.ClassifyRequest) ([]predict.Classification, error) {
	call := CallOf(ctx)
	request.Tenant = call.holder.Name
	classes, err := untilClosed(ctx, m.gate, func(ctx context.Context) ([]predict.Classification, error) {
		return m.Service.Classify(ctx, request)
	})
	for _, class := range classes {
		call.promptTokens.Add(int64(class.Tokens))
	}
	return classes, err
}

// EachPrompt calls work, concurrently, for each index below count. The first error
// ends the rest. When the queue is full, it goes on with fewer at once, so that a
// request is never refused because of its own prompts, nor once one has been answered.
func EachPrompt(ctx context.Context, count int, work func(ctx context.Context, index int) error) error {
	if count == 1 {
		return work(ctx, 0)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		index int
		// alone means that no other prompt was under way when this one started.
		alone bool
		err   error
	}
	var workers sync.WaitGroup
	results := make(chan result, promptsAtOnce)
	pending := make([]int, count)
	for index := range pending {
		pending[index] = index
	}
	// lone is the context of a prompt that runs alone.
	lone := ctx
	for running, width := 0, promptsAtOnce; running > 0 || len(pending) > 0; running-- {
		for ; running < width && len(pending) > 0; running++ {
			index, alone, ctx := pending[0], width == 1, ctx
			if alone {
				ctx = lone
			}
			pending = pending[1:]
			workers.Go(func() {
				results <- result{index, alone, Contain(func() error { return work(ctx, index) })}
			})
		}
		switch done := <-results; {
		case done.err == nil:
			lone = predict.Admitted(ctx)
		case errors.Is(done.err, predict.ErrOverloaded) && !done.alone:
			pending, width = append(pending, done.index), max(running-1, 1)
		case done.err != nil:
			cancel()
			workers.Wait()
			return done.err
		}
	}
	return nil
}
