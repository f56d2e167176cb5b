package loop

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// These tests run on synctest's clock, so their times are exact.

// A server that shares itself among its requests gets faster as they drain, so
// every latency is whole only if the load is kept up to the end.
func TestLoadStaysWholeUntilTheLastCountedReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients, slices = 5, 10
		var running atomic.Int64
		samples, err := Run(t.Context(), Plan{Clients: clients, Warmup: 1, Samples: 13}, func(client, turn int) Call[int] {
			return func(ctx context.Context) (int, error) {
				if turn < 0 {
					running.Add(1)
					return turn, sleep(ctx, time.Minute+time.Duration(client)*97*time.Millisecond)
				}
				for range slices {
					if err := sleep(ctx, time.Duration(running.Load())*10*time.Millisecond); err != nil {
						running.Add(-1)
						return turn, err
					}
				}
				return turn, nil
			}
		})
		if err != nil || len(samples) != 13 {
			t.Fatalf("%d samples, error %v", len(samples), err)
		}
		for _, sample := range samples {
			if sample.Result < 0 || sample.Latency != 500*time.Millisecond {
				t.Errorf("turn %d took %v", sample.Result, sample.Latency)
			}
		}
		if got := Throughput(clients, samples); math.Abs(got-10) > 1e-9 {
			t.Errorf("throughput %v, want 10", got)
		}
	})
}

func TestOthersKeepSendingWhileASlowCountedRequestRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var surplus atomic.Int64
		samples, err := Run(t.Context(), Plan{Clients: 2, Samples: 2}, func(client, turn int) Call[int] {
			return func(ctx context.Context) (int, error) {
				if turn > 0 {
					surplus.Add(1)
				}
				return client, sleep(ctx, []time.Duration{time.Second, 9500 * time.Millisecond}[client])
			}
		})
		if err != nil || len(samples) != 2 || samples[1].Result != 1 || surplus.Load() != 9 {
			t.Errorf("samples %v, %d surplus requests, error %v", samples, surplus.Load(), err)
		}
	})
}

// Two workers that take a second each serve 2 requests/s, whatever the queue.
func TestThroughputIsTheServersRate(t *testing.T) {
	for _, plan := range []Plan{
		{Clients: 2, Warmup: 1, Samples: 7},
		{Clients: 6, Warmup: 1, Samples: 4},
		{Clients: 6, Warmup: 1, Samples: 5, PerClient: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			workers := make(chan struct{}, 2)
			samples, err := Run(t.Context(), plan, func(int, int) Call[int] {
				return func(ctx context.Context) (int, error) {
					workers <- struct{}{}
					defer func() { <-workers }()
					return 0, sleep(ctx, time.Second)
				}
			})
			if got := Throughput(plan.Clients, samples); err != nil || len(samples) != plan.Total() || got != 2 {
				t.Errorf("%+v: %d samples at %v requests/s, error %v", plan, len(samples), got, err)
			}
		})
	}
}

func TestAnyFailureEndsTheRun(t *testing.T) {
	failure := fmt.Errorf("the server gave up: %w", context.Canceled)
	for name, failing := range map[string]int{"warm-up": -1, "counted": 0, "surplus": 3} {
		synctest.Test(t, func(t *testing.T) {
			_, err := Run(t.Context(), Plan{Clients: 2, Warmup: 1, Samples: 1, PerClient: true}, func(client, turn int) Call[int] {
				return func(ctx context.Context) (int, error) {
					if client == 0 && turn == failing {
						return 0, failure
					}
					return 0, sleep(ctx, time.Duration(1+10*client)*time.Second)
				}
			})
			if !errors.Is(err, failure) {
				t.Errorf("%s request: got %v", name, err)
			}
		})
	}
}
