// Package loop is the closed loop: a fixed number of clients, each sending its
// next request when the last returns, or after a pause. Run starts one goroutine
// for each client.
package loop

import (
	"context"
	"sync"
	"time"
)

// Plan says how many requests are sent and which of them count.
type Plan struct {
	Clients int
	// Warmup is how many requests each client sends before any of its own counts.
	Warmup int
	// Samples is how many requests count: in all, or for each client under PerClient.
	Samples   int
	PerClient bool
	// Pace, unless nil, needs a Warmup of 1 or more, and excludes PerClient. Nothing
	// counts until every client has warmed up.
	Pace *Pace
	// OnCounted, unless nil, is called as each counted request returns, one call at a time.
	OnCounted func()
}

// Total is the number of requests that count.
func (p Plan) Total() int {
	if p.PerClient {
		return p.Samples * p.Clients
	}
	return p.Samples
}

// Sample is one counted request.
type Sample[T any] struct {
	Result T
	// Latency runs from sending the request to its reply.
	Latency time.Duration
	// Cycle runs from the client's previous reply to this one.
	Cycle time.Duration
}

// Call sends one prepared request.
type Call[T any] func(context.Context) (T, error)

// Run returns the counted requests, or the first error of any request. prepare
// builds a client's request number turn, which is negative during warm-up; it
// is called in that client's goroutine.
//
// Whether a request counts is settled when it starts, so that slow ones are not
// left out. The load stays whole until the last of them returns, and only then
// are the others cancelled.
func Run[T any](ctx context.Context, plan Plan, prepare func(client, turn int) Call[T]) ([]Sample[T], error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var (
		mutex   sync.Mutex
		claimed int
		samples []Sample[T]
	)
	crowd := newCrowd(plan)
	claim := func(turn int) bool {
		if !crowd.settled() {
			return false
		}
		if turn < 0 || plan.PerClient {
			return turn >= 0 && turn < plan.Samples
		}
		mutex.Lock()
		defer mutex.Unlock()
		claimed++
		return claimed <= plan.Samples
	}
	record := func(sample Sample[T]) {
		mutex.Lock()
		defer mutex.Unlock()
		samples = append(samples, sample)
		if plan.OnCounted != nil {
			plan.OnCounted()
		}
		if len(samples) == plan.Total() {
			stop(nil)
		}
	}

	var clients sync.WaitGroup
	for client := range plan.Clients {
		clients.Go(func() {
			previous := time.Now()
			for turn := -plan.Warmup; crowd.await(ctx, client, turn) == nil; turn++ {
				call := prepare(client, turn)
				counted := claim(turn)
				sent := time.Now()
				result, err := call(ctx)
				returned := time.Now()
				crowd.returned(turn)
				if err != nil {
					stop(err)
				} else if counted {
					record(Sample[T]{Result: result, Latency: returned.Sub(sent), Cycle: returned.Sub(previous)})
				}
				previous = returned
			}
		})
	}
	clients.Wait()
	//nolint:errorlint // Only stop(nil) or the caller leaves this very value; a request's error may wrap it.
	if cause := context.Cause(ctx); cause != context.Canceled || len(samples) < plan.Total() {
		return nil, cause
	}
	return samples, nil
}

// Throughput is in requests a second. Every client is always inside a cycle, so
// the rate is their number over the mean cycle (Little's law). Unlike a count
// over a window, this has no error from requests that straddle the window's ends.
func Throughput[T any](clients int, samples []Sample[T]) float64 {
	var busy time.Duration
	for _, sample := range samples {
		busy += sample.Cycle
	}
	return float64(clients*len(samples)) / busy.Seconds()
}
