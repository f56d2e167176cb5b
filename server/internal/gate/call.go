package gate

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"bora/server/internal/fault"
	"bora/server/internal/keys"
)

// Access says what a route requires.
type Access int

const (
	// Inference needs an API key and a ready model, and draining waits for it.
	Inference Access = iota
	// Management is Inference for an admin's key alone.
	Management
	// Keyed needs an API key only.
	Keyed
	// Admin needs an admin's key only.
	Admin
	// Public needs nothing: probes, metrics and static files.
	Public
)

// Call is one request, from its headers to its log line.
type Call struct {
	// ID is the client's X-Request-Id, if that is fit for a log, or else random.
	ID string

	gate     *Gate
	route    string
	access   Access
	began    time.Time
	admitted bool
	// holder has no name until a key has been accepted.
	holder keys.Holder

	// A request with several prompts adds to these from several goroutines.
	promptTokens, cachedTokens, outputTokens atomic.Int64
	cause                                    atomic.Pointer[error]
}

type callKey struct{}

var plainID = regexp.MustCompile(`^[\w.:/=+-]{1,128}$`)

// Begin starts a call, which must be ended. route becomes a metric's label, so it
// must come from a fixed set.
func (g *Gate) Begin(ctx context.Context, route string, access Access, requestID string) (context.Context, *Call) {
	if !plainID.MatchString(requestID) {
		requestID = rand.Text()
	}
	call := &Call{ID: requestID, gate: g, route: route, access: access, began: time.Now()}
	return context.WithValue(ctx, callKey{}, call), call
}

// CallOf returns the call of a context that derives from Begin's.
func CallOf(ctx context.Context) *Call { return ctx.Value(callKey{}).(*Call) }

var (
	errNoKey   = fault.New(codes.Unauthenticated, http.StatusUnauthorized, "the API key is missing or wrong: send it as Authorization: Bearer KEY")
	errNoAdmin = fault.New(codes.PermissionDenied, http.StatusForbidden, "this route needs an admin's API key")
)

// Admit checks what the route's Access requires.
func (c *Call) Admit(authorization string) error {
	if c.access == Public {
		return nil
	}
	var known bool
	switch c.holder, known = c.gate.Keys.Find(authorization); {
	case !known:
		return errNoKey
	case !c.holder.Admin && (c.access == Management || c.access == Admin):
		return errNoAdmin
	case c.access == Keyed || c.access == Admin:
		return nil
	}
	err := c.gate.admit()
	c.admitted = err == nil
	return err
}

// Admitted reports whether the call is work for the model, which draining waits for.
func (c *Call) Admitted() bool { return c.admitted }

// Fail classifies err, and keeps an internal cause for the log.
func (c *Call) Fail(err error) *fault.Fault {
	failure := fault.Of(err)
	if failure.Cause != nil {
		c.cause.Store(&failure.Cause)
	}
	return failure
}

// End counts and logs the call. A client's fault is logged by its code alone,
// since its message may quote the prompt.
func (c *Call) End(code codes.Code) {
	g, elapsed := c.gate, time.Since(c.began)
	if c.admitted {
		defer g.release()
	}
	level := slog.LevelInfo
	if c.access == Public {
		level = slog.LevelDebug
	} else {
		g.metrics.countRequest(c.route, code)
	}
	attrs := append(make([]slog.Attr, 0, 9),
		slog.String("id", c.ID),
		slog.String("route", c.route),
		slog.String("code", code.String()),
		slog.Duration("elapsed", elapsed.Round(10*time.Microsecond)),
	)
	if c.holder.Name != "" {
		attrs = append(attrs, slog.String("key_name", c.holder.Name))
	}
	if prompt := c.promptTokens.Load(); prompt > 0 {
		attrs = append(attrs,
			slog.Int64("prompt_tokens", prompt),
			slog.Int64("cached_tokens", c.cachedTokens.Load()),
			slog.Int64("output_tokens", c.outputTokens.Load()))
	}
	if cause := c.cause.Load(); cause != nil {
		level = slog.LevelError
		attrs = append(attrs, slog.String("error", (*cause).Error()))
	}
	g.Logger.LogAttrs(context.Background(), level, "request", attrs...)
}

// Contain runs work and returns its panic, if any, as an error.
func Contain(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return work()
}

// maxUnknownFields bounds the memory, and the log lines, that clients can claim
// by inventing field names.
const maxUnknownFields = 256

type unknownFields struct {
	mu   sync.Mutex
	seen map[string]bool
}

// Ignored logs each of a request's unknown fields, the first time that it is seen.
func (c *Call) Ignored(fields []string) {
	unknown := &c.gate.unknown
	unknown.mu.Lock()
	defer unknown.mu.Unlock()
	if unknown.seen == nil {
		unknown.seen = map[string]bool{}
	}
	for _, field := range fields {
		if !unknown.seen[field] && len(unknown.seen) < maxUnknownFields {
			unknown.seen[field] = true
			c.gate.Logger.Warn("ignoring an unknown field", "field", field, "route", c.route, "id", c.ID)
		}
	}
}
