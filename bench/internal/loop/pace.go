package loop

import (
	"context"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// Pace makes the clients behave like people, who join one by one and pause between requests.
type Pace struct {
	// Think is the mean pause between a reply and the same client's next request.
	Think time.Duration
	// Joining is the most first requests that are under way at once. No cache helps
	// those, so all of them together would swamp a server that can carry the rest.
	Joining int
}

// pause is triangular, from a third of the mean to twice the mean, and likeliest at two thirds.
func (p Pace) pause() time.Duration {
	const least, mode, most = 1.0 / 3, 2.0 / 3, 2.0
	u := rand.Float64()
	share := most - math.Sqrt((1-u)*(most-least)*(most-mode))
	if u < (mode-least)/(most-least) {
		share = least + math.Sqrt(u*(most-least)*(mode-least))
	}
	return time.Duration(share * float64(p.Think))
}

// crowd makes a run's clients keep to its Pace. Without a Pace, no client waits.
type crowd struct {
	plan    Plan
	joining chan struct{}
	cold    atomic.Int64 // the clients that are still in warm-up
	// settledAt is one mean pause after the last warm-up, by when the queue that the warm-ups caused has
	// drained.
	settledAt atomic.Pointer[time.Time]
}

func newCrowd(plan Plan) *crowd {
	c := &crowd{plan: plan}
	if plan.Pace != nil {
		c.joining = make(chan struct{}, plan.Pace.Joining)
		c.cold.Store(int64(plan.Clients))
	}
	return c
}

// await returns when the client may send this turn.
func (c *crowd) await(ctx context.Context, client, turn int) error {
	pace := c.plan.Pace
	if pace == nil {
		return ctx.Err()
	}
	if turn > -c.plan.Warmup {
		return sleep(ctx, pace.pause())
	}
	if err := sleep(ctx, pace.Think/time.Duration(c.plan.Clients)*time.Duration(client)); err != nil {
		return err
	}
	select {
	case c.joining <- struct{}{}:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// returned notes the end of a turn that await let through.
func (c *crowd) returned(turn int) {
	if c.plan.Pace == nil {
		return
	}
	if turn == -c.plan.Warmup {
		<-c.joining
	}
	if turn == -1 && c.cold.Add(-1) == 0 {
		c.settledAt.Store(new(time.Now().Add(c.plan.Pace.Think)))
	}
}

// settled reports whether the load is whole and steady, so that requests may count.
func (c *crowd) settled() bool {
	at := c.settledAt.Load()
	return c.plan.Pace == nil || at != nil && !time.Now().Before(*at)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
