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

	"bora/internal/testmodel"
)

const (
	// distinctRequests are each sent over every protocol.
	distinctRequests = 40
	// maxOutstanding bounds the load, should the server stop answering.
	maxOutstanding = 512
	// capacityRequests are sent to measure capacity.
	capacityRequests = 1000

	// The shares of the mix; the rest are good requests that wait for their reply.
	malformedShare, oversizedShare, hangUpShare = 0.1, 0.002, 0.1
)

// The outcomes that are not failures.
const (
	served      = "served, equal to its solo run"
	queueFull   = "refused: queue full (429, RESOURCE_EXHAUSTED)"
	malformed   = "refused: malformed (400, INVALID_ARGUMENT)"
	oversized   = "refused: body too large (413)"
	hungUp      = "the client hung up first"
	unavailable = "refused after SIGTERM (503, UNAVAILABLE, port closed)"
	wrong       = "WRONG"
)

// load sends the mix and judges each answer.
type load struct {
	server *server
	calls  []call
	// solo has the reply that each call got from the idle server.
	solo      []string
	malformed []call
	oversized call
	random    *rand.Rand
	// terminated is set before SIGTERM is sent.
	terminated atomic.Bool

	mu       sync.Mutex
	outcomes map[string][]time.Duration
	failures []error
}

func newLoad(ctx context.Context, s *server) (*load, error) {
	prose, err := os.ReadFile(testmodel.Prose())
	if err != nil {
		return nil, err
	}
	l := &load{
		server: s, malformed: s.malformedCalls(), oversized: s.oversizedCall(),
		random: rand.New(rand.NewPCG(1, 1)), outcomes: map[string][]time.Duration{},
	}
	for range distinctRequests {
		l.calls = append(l.calls, s.callsFor(l.random, strings.Fields(string(prose)))...)
	}
	for _, call := range l.calls {
		reply, err := call(ctx)
		if err != nil {
			return nil, fmt.Errorf("a solo run: %w", err)
		}
		l.solo = append(l.solo, reply)
	}
	return l, nil
}

// next draws a request of the mix, and returns a function that sends and judges it.
func (l *load) next() func(context.Context) {
	choice, kind := l.random.IntN(len(l.calls)), l.random.Float64()
	call, want, refusal, patience := l.calls[choice], served, codes.OK, time.Hour
	switch {
	case kind < malformedShare:
		call, want, refusal = l.malformed[choice%len(l.malformed)], malformed, codes.InvalidArgument
	case kind < malformedShare+oversizedShare:
		call, want, refusal = l.oversized, oversized, codes.OutOfRange
	case kind > 1-hangUpShare:
		patience = time.Duration(l.random.Int64N(int64(200 * time.Millisecond)))
	}
	return func(ctx context.Context) {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		timer, began := time.AfterFunc(patience, hangUp), time.Now()
		reply, err := call(ctx)
		gaveUp, outcome := !timer.Stop(), wrong
		switch code := status.Code(err); {
		case code == refusal && (err != nil || reply == l.solo[choice]):
			outcome = want
		case err == nil:
			err = fmt.Errorf("got %q, but the solo run gave %q", reply, l.solo[choice])
		case code == codes.ResourceExhausted && want == served:
			outcome = queueFull
		case gaveUp:
			outcome = hungUp
		case code == codes.Unavailable && l.terminated.Load():
			outcome = unavailable
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.outcomes[outcome] = append(l.outcomes[outcome], time.Since(began))
		if outcome == wrong && len(l.failures) < 10 {
			l.failures = append(l.failures, fmt.Errorf("expected %q: %w", want, err))
		}
	}
}

// measureCapacity returns the requests of the mix that the server answers in a
// second, from as many waiting clients as its queue holds.
func (l *load) measureCapacity(ctx context.Context) (float64, error) {
	began, slots := time.Now(), make(chan struct{}, maxQueue)
	var requests sync.WaitGroup
	for range capacityRequests {
		l.start(ctx, &requests, slots)
	}
	requests.Wait()
	clear(l.outcomes)
	return capacityRequests / time.Since(began).Seconds(), errors.Join(l.failures...)
}

// start sends the next request as soon as there is a free slot.
func (l *load) start(ctx context.Context, requests *sync.WaitGroup, slots chan struct{}) {
	request := l.next()
	slots <- struct{}{}
	requests.Go(func() {
		request(ctx)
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
	for _, outcome := range []string{served, queueFull, malformed, hungUp, unavailable} {
		if len(l.outcomes[outcome]) == 0 {
			l.failures = append(l.failures, fmt.Errorf("no request had the outcome %q", outcome))
		}
	}
	return errors.Join(l.failures...)
}
