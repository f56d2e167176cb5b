package loop

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesRunFrom10To60SecondsAroundAMeanOf30(t *testing.T) {
	pauses, sum := make([]float64, 100_000), 0.0
	for i := range pauses {
		pauses[i] = Pace{Think: 30 * time.Second}.pause().Seconds()
		sum += pauses[i]
	}
	// The deviation is 10.8 s, so 0.3 s is over eight standard errors.
	least, mean, most := slices.Min(pauses), sum/float64(len(pauses)), slices.Max(pauses)
	if least < 10 || least > 11 || math.Abs(mean-30) > 0.3 || most < 58 || most > 60 {
		t.Errorf("pauses run from %v to %v, with a mean of %v", least, most, mean)
	}
}

// The server carries 20 later turns a second, but only 5 first turns. The
// clients ask for 13 a second, so it would fall far behind if all joined in 30 s.
func TestACrowdJoinsWithoutSwampingTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients = 400
		plan := Plan{Clients: clients, Warmup: 1, Samples: 10 * clients, Pace: &Pace{Think: 30 * time.Second, Joining: 8}}
		var (
			worker         = make(chan struct{}, 1)
			mutex          sync.Mutex
			cold, mostCold int
			lastWarmedUp   time.Time
			firstSent      [clients]time.Time
		)
		samples, err := Run(t.Context(), plan, func(client, turn int) Call[time.Time] {
			return func(ctx context.Context) (time.Time, error) {
				sent, work := time.Now(), 50*time.Millisecond
				if turn < 0 {
					work, firstSent[client] = 200*time.Millisecond, sent
					mutex.Lock()
					cold++
					mostCold = max(mostCold, cold)
					mutex.Unlock()
					defer func() {
						mutex.Lock()
						defer mutex.Unlock()
						cold, lastWarmedUp = cold-1, time.Now()
					}()
				}
				worker <- struct{}{}
				defer func() { <-worker }()
				return sent, sleep(ctx, work)
			}
		})
		if err != nil || len(samples) != plan.Samples || mostCold != 8 {
			t.Fatalf("%d samples, %d first turns at once, error %v", len(samples), mostCold, err)
		}
		if gap := firstSent[1].Sub(firstSent[0]); gap != 30*time.Second/clients {
			t.Errorf("the second client joined %v after the first", gap)
		}
		for _, sample := range samples {
			if sample.Result.Before(lastWarmedUp.Add(plan.Pace.Think)) || sample.Latency > 3*time.Second {
				t.Fatalf("a request counted %v after the last warm-up, and took %v", sample.Result.Sub(lastWarmedUp), sample.Latency)
			}
		}
		if got, want := Throughput(clients, samples), clients/30.1; math.Abs(got/want-1) > 0.04 {
			t.Errorf("throughput %v, want %v", got, want)
		}
	})
}

func TestAFailureWakesThoseWhoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure, began := errors.New("broken"), time.Now()
		plan := Plan{Clients: 100, Warmup: 1, Samples: 1, Pace: &Pace{Think: time.Minute, Joining: 1}}
		_, err := Run(t.Context(), plan, func(int, int) Call[int] {
			return func(ctx context.Context) (int, error) { return 0, errors.Join(failure, sleep(ctx, 5*time.Second)) }
		})
		if !errors.Is(err, failure) || time.Since(began) != 5*time.Second {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}
