package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bora/internal/budget"
	"bora/internal/testkit/testmodel"
)

const (
	// For so many requests under overload, one more distinct request is sent over every protocol.
	requestsPerDistinct, leastDistinct = 500, 12
	// maxOutstanding bounds the load, should the server stop answering.
	maxOutstanding = 512
	// capacityShare of the requests under overload are sent beforehand, to measure capacity.
	capacityShare, leastForCapacity = 0.05, 200

	// The shares of the mix; the rest are good requests that wait for their reply.
	malformedShare, oversizedShare, adapterShare, constrainedShare, hangUpShare = 0.1, 0.002, 0.1, 0.1, 0.1
)

// The outcomes that are not failures.
const (
	served            = "served, equal to its solo run"
	servedAdapter     = "served by an adapter, equal to its solo run"
	servedConstrained = "served under a constraint, equal to its solo run"
	servedLarge       = "served in a burst of the largest, equal to its solo run"
	noMemory          = "refused: memory in use (429, RESOURCE_EXHAUSTED)"
	unloaded          = "refused: adapter unloaded (404)"
	queueFull         = "refused: queue full (429, RESOURCE_EXHAUSTED)"
	malformed         = "refused: malformed (400, INVALID_ARGUMENT)"
	oversized         = "refused: body too large (413)"
	hungUp            = "the client hung up first"
	unavailable       = "refused after SIGTERM (503, UNAVAILABLE, port closed)"
	wrong             = "WRONG"
)

// trial is a call, and what should come of it.
type trial struct {
	call call
	want string
	// refusal is codes.OK if the call should get solo, its reply from the idle server.
	refusal codes.Code
	solo    string
	// patience is how long the client waits.
	patience time.Duration
}

// load sends the mix and judges each answer.
type load struct {
	server                                *server
	prose                                 string
	good, adapted, constrained, malformed []trial
	oversized                             trial
	random                                *rand.Rand
	// terminated is set before SIGTERM is sent.
	terminated atomic.Bool

	mu       sync.Mutex
	outcomes map[string][]time.Duration
	failures []error
}

func newLoad(ctx context.Context, s *server, requests int) (*load, error) {
	prose, err := os.ReadFile(testmodel.Prose())
	if err != nil {
		return nil, err
	}
	l := &load{
		server: s, prose: string(prose), random: rand.New(rand.NewPCG(1, 1)), outcomes: map[string][]time.Duration{},
		oversized: trial{call: s.oversizedCall(), want: oversized, refusal: codes.OutOfRange},
	}
	for _, call := range s.malformedCalls() {
		l.malformed = append(l.malformed, trial{call: call, want: malformed, refusal: codes.InvalidArgument})
	}
	words := strings.Fields(l.prose)
	var calls []call
	for range max(requests/requestsPerDistinct, leastDistinct) {
		calls = append(calls, s.callsFor(l.random, words)...)
	}
	if l.good, err = runAlone(ctx, calls, served); err != nil {
		return nil, err
	}
	calls = nil
	for seed := range 3 {
		calls = append(calls, s.constrainedCalls(strings.Join(words[200*seed:200*seed+40], " "), int64(seed))...)
	}
	if l.constrained, err = runAlone(ctx, calls, servedConstrained); err != nil {
		return nil, err
	}
	for i := range adapters {
		if err := s.changeAdapter(ctx, "load", i); err != nil {
			return nil, err
		}
	}
	if l.adapted, err = runAlone(ctx, s.adapterCalls(strings.Join(words[:80], " ")), servedAdapter); err == nil && l.adapted[0].solo == l.adapted[1].solo {
		err = errors.New("two adapters give the same reply")
	}
	return l, err
}

func runAlone(ctx context.Context, calls []call, want string) (trials []trial, _ error) {
	for _, call := range calls {
		reply, err := call(ctx)
		if err != nil {
			return nil, fmt.Errorf("a solo run: %w", err)
		}
		trials = append(trials, trial{call: call, want: want, solo: reply})
	}
	return trials, nil
}

// next draws a request of the mix.
func (l *load) next() trial {
	from, patience := l.good, time.Hour
	switch kind := l.random.Float64(); {
	case kind < malformedShare:
		from = l.malformed
	case kind < malformedShare+oversizedShare:
		from = []trial{l.oversized}
	case kind < malformedShare+oversizedShare+adapterShare:
		from = l.adapted
	case kind < malformedShare+oversizedShare+adapterShare+constrainedShare:
		from = l.constrained
	case kind > 1-hangUpShare:
		from = [][]trial{l.good, l.constrained}[l.random.IntN(2)]
		patience = time.Duration(l.random.Int64N(int64(200 * time.Millisecond)))
	}
	t := from[l.random.IntN(len(from))]
	t.patience = patience
	return t
}

// judge sends a request, and records its outcome.
func (l *load) judge(ctx context.Context, t trial) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	timer, began := time.AfterFunc(t.patience, hangUp), time.Now()
	reply, err := t.call(ctx)
	gaveUp, outcome := !timer.Stop(), wrong
	switch code := status.Code(err); {
	case code == t.refusal && reply == t.solo:
		outcome = t.want
	case err == nil:
		err = fmt.Errorf("got %.500q, but the solo run gave %.500q", reply, t.solo)
	case code == codes.ResourceExhausted && strings.Contains(err.Error(), budget.ErrExhausted.Error()):
		// A burst must cost only its senders.
		if t.want == servedLarge {
			outcome = noMemory
		}
	case code == codes.ResourceExhausted && t.refusal == codes.OK:
		outcome = queueFull
	case code == codes.NotFound && t.want == servedAdapter:
		outcome = unloaded
	case gaveUp && (code == codes.Canceled || errors.Is(err, context.Canceled)):
		outcome = hungUp
	case code == codes.Unavailable && l.terminated.Load() && !strings.Contains(err.Error(), "scorer"):
		outcome = unavailable
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outcomes[outcome] = append(l.outcomes[outcome], time.Since(began))
	if outcome == wrong && len(l.failures) < 10 {
		l.failures = append(l.failures, fmt.Errorf("expected %q: %w", t.want, err))
	}
}

func (l *load) count(outcome string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.outcomes[outcome])
}

// measureCapacity returns the requests of the mix that the server answers in a
// second, from as many waiting clients as its queue holds.
func (l *load) measureCapacity(ctx context.Context, count int) (float64, error) {
	began, slots := time.Now(), make(chan struct{}, maxQueue)
	var requests sync.WaitGroup
	for range count {
		l.start(ctx, &requests, slots)
	}
	requests.Wait()
	clear(l.outcomes)
	return float64(count) / time.Since(began).Seconds(), errors.Join(l.failures...)
}

// start sends the next request as soon as there is a free slot.
func (l *load) start(ctx context.Context, requests *sync.WaitGroup, slots chan struct{}) {
	request := l.next()
	slots <- struct{}{}
	requests.Go(func() {
		l.judge(ctx, request)
		<-slots
	})
}

// send starts count requests at random times, rate in a second on average, whether
// or not earlier ones were answered. Unless nil, onSent is called after each.
func (l *load) send(ctx context.Context, count int, rate float64, onSent func(sent int) error) error {
	var requests sync.WaitGroup
	defer requests.Wait()
	due, slots := time.Now(), make(chan struct{}, maxOutstanding)
	for sent := 1; sent <= count && ctx.Err() == nil; sent++ {
		due = due.Add(time.Duration(l.random.ExpFloat64() / rate * float64(time.Second)))
		time.Sleep(time.Until(due))
		l.start(ctx, &requests, slots)
		if onSent != nil {
			if err := onSent(sent); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// report prints the outcomes, and returns the first failures.
func (l *load) report() error {
	fmt.Println("\nrequests  median ms   p99 ms  outcome")
	for _, outcome := range slices.Sorted(maps.Keys(l.outcomes)) {
		times := slices.Sorted(slices.Values(l.outcomes[outcome]))
		fmt.Printf("%8d  %9.1f  %7.1f  %s\n", len(times), 1e3*times[len(times)/2].Seconds(), 1e3*times[len(times)*99/100].Seconds(), outcome)
	}
	// A drain may serve all that comes after SIGTERM.
	for _, outcome := range []string{served, servedAdapter, servedLarge, queueFull, noMemory, unloaded, malformed, hungUp} {
		if len(l.outcomes[outcome]) == 0 {
			l.failures = append(l.failures, fmt.Errorf("no request had the outcome %q", outcome))
		}
	}
	return errors.Join(l.failures...)
}
