// Package gate stands between the protocols and the model. It owns the life cycle
// (loading, ready, draining), the model's names and the API keys, and it counts and
// logs every request. It is safe for concurrent use.
package gate

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"bora/internal/budget"
	"bora/internal/predict"
	"bora/server/internal/conns"
	"bora/server/internal/fault"
	"bora/server/internal/keys"
)

const (
	// anyName among the model's names makes it answer to every name.
	anyName = "*"
	// fallbackName is what a model without a name of its own calls itself.
	fallbackName = "default"
	// drainInterval is how often a drain looks whether it is over.
	drainInterval = 10 * time.Millisecond
)

// Options configure a Gate.
type Options struct {
	Names []string
	// Keys is nil if none is asked for.
	Keys    *keys.Ring
	Version string
	Logger  *slog.Logger
	// MemoryBytes is the size of Gate.Memory.
	MemoryBytes int64
	// Connections is for the metrics.
	Connections func() conns.Usage
}

// Gate admits requests to one model.
type Gate struct {
	Options
	// Started is when the ports opened.
	Started time.Time
	// Memory is for the requests of clients that have a key, and GuestMemory for the rest.
	Memory, GuestMemory *budget.Budget

	metrics *metrics
	unknown unknownFields
	// closed ends when draining is over, and with it whatever still runs.
	closed context.Context
	close  context.CancelFunc

	mu       sync.Mutex
	service  predict.Service
	opened   bool
	draining bool
	admitted int
}

// New returns a gate that is live, but not ready.
func New(options Options) *Gate {
	if len(options.Names) == 0 {
		options.Names = []string{anyName}
	}
	g := &Gate{Options: options, Started: time.Now()}
	g.Memory, g.GuestMemory = budget.New(options.MemoryBytes), budget.New(options.MemoryBytes/10)
	g.closed, g.close = context.WithCancel(context.Background())
	g.metrics = newMetrics(g)
	go g.Keys.Follow(g.closed)
	return g
}

// Open makes the gate ready.
func (g *Gate) Open(service predict.Service) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.service, g.opened = service, true
}

// OpenWithoutModel makes the gate ready for routes that never call Model.
func (g *Gate) OpenWithoutModel() { g.Open(nil) }

// state returns the service, which is nil while it loads.
func (g *Gate) state() (service predict.Service, draining bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.service, g.draining
}

// ErrDraining refuses work that comes too late in a drain.
var ErrDraining = fault.Unavailable("the server is shutting down")

// Ready says why clients should take new work elsewhere, or returns nil.
func (g *Gate) Ready() error {
	if _, draining := g.state(); draining {
		return ErrDraining
	}
	return g.able()
}

// able says why the gate can do no work, or returns nil.
func (g *Gate) able() error {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if !opened {
		return fault.Unavailable("the model is still loading")
	}
	return g.Live()
}

// Live fails only when a restart is the cure.
func (g *Gate) Live() error {
	if service, _ := g.state(); service != nil && service.Stats().Stopped {
		return predict.ErrUnavailable
	}
	return nil
}

// Drain fails readiness at once, but admits work until none is running and none is expected, or ctx
// ends. It cancels the requests that are left and returns their number.
func (g *Gate) Drain(ctx context.Context, expecting func() bool) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.draining = true
	for ctx.Err() == nil && (g.admitted > 0 || expecting()) {
		g.mu.Unlock()
		time.Sleep(drainInterval)
		g.mu.Lock()
	}
	g.close()
	return g.admitted
}

// Closed is closed when draining is over.
func (g *Gate) Closed() <-chan struct{} { return g.closed.Done() }

func (g *Gate) admit() error {
	if err := g.able(); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed.Err() != nil {
		return ErrDraining
	}
	g.admitted++
	return nil
}

func (g *Gate) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.admitted--
}

// Authenticate checks an Authorization header against the keys, if there are any.
func (g *Gate) Authenticate(authorization string) error {
	if _, known := g.Keys.Find(authorization); !known {
		return errNoKey
	}
	return nil
}
