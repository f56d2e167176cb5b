// Package web carries HTTP and gRPC requests to their handlers. Both kinds arrive
// through net/http, so that one pipeline checks the key, admits, limits, contains
// panics and counts. A Router is safe for concurrent use; an Exchange belongs to
// its request.
package web

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"bora/internal/budget"
	"bora/server/internal/conns"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
)

// MaxBodyBytes bounds an HTTP request's body and a gRPC message.
const MaxBodyBytes = 4 << 20

// unknownRoute labels every request that matches no route.
const unknownRoute = "unknown"

// Route is one HTTP endpoint.
type Route struct {
	Method string
	// Path may hold one placeholder, such as {model}, that stands for any text but
	// the empty one. It may span slashes, which http.ServeMux allows only at the end.
	Path   string
	Access gate.Access
	Handle func(*Exchange) error
	// ErrorBody gives a failure its JSON shape. Nil means {"error": "message"}.
	ErrorBody func(*fault.Fault) any
}

// match returns the text that the placeholder stands for in path.
func (r *Route) match(path string) (string, bool) {
	prefix, rest, hasPlaceholder := strings.Cut(r.Path, "{")
	if !hasPlaceholder {
		return "", path == r.Path
	}
	_, suffix, _ := strings.Cut(rest, "}")
	path, hasPrefix := strings.CutPrefix(path, prefix)
	path, hasSuffix := strings.CutSuffix(path, suffix)
	return path, hasPrefix && hasSuffix && path != ""
}

// Mount makes a route's handler of a standard one.
func Mount(handler http.Handler) func(*Exchange) error {
	return func(x *Exchange) error {
		handler.ServeHTTP(x.writer, x.Request)
		return nil
	}
}

// Router is the handler of a port.
type Router struct {
	Gate    *gate.Gate
	GRPC    *GRPC
	Origins *Origins
	// Routes are tried in order.
	Routes []Route
	// StallTimeout is how long a write waits for a client that does not read.
	StallTimeout time.Duration
}

func (router *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conn := conns.Of(r.Context())
	arrival := conn.Begin(w, r)
	defer arrival.End()
	writer := newWriter(w, conn, router.StallTimeout)
	defer writer.finish()
	ctx, account := router.openAccount(r)
	defer account.Close()
	r = r.WithContext(context.WithValue(ctx, writerKey{}, writer))
	if speaksGRPC(r) {
		router.serveGRPC(writer, r, arrival, account)
		return
	}

	route, placeholder := router.find(w, r)
	ctx, call := router.Gate.Begin(r.Context(), route.Path, route.Access, r.Header.Get(requestIDHeader))
	ctx, endSpan := call.Trace(ctx, r.Header)
	w.Header().Set(requestIDHeader, call.ID)
	r = r.WithContext(ctx)
	x := &Exchange{Request: r, Call: call, Placeholder: placeholder, ErrorBody: route.ErrorBody, writer: writer}
	body := r.Body
	err := router.admit(writer, r, call, route.Access == gate.Public && r.Method != http.MethodPost)
	if route.Access == gate.Public {
		r.Body, r.ContentLength = http.NoBody, 0
	} else if err == nil {
		err = takeOn(writer, r, arrival)
	}
	// Many clients read nothing until they have sent all, and would see a broken pipe.
	if err != nil && fault.Of(err).Retriable() {
		_, _ = io.CopyN(io.Discard, body, MaxBodyBytes)
	}
	if r.ProtoMajor == 2 {
		// This frees what has arrived unread. The flush would otherwise wait for the client uncounted.
		_ = body.Close()
		defer writer.Flush()
	}
	if err == nil {
		err = gate.Contain(func() error { return route.Handle(x) })
	}
	code := codes.OK
	if err != nil {
		// Work that the budget ends may only notice that its context has.
		if account.Refused() {
			err = budget.ErrExhausted
		}
		failure := call.Fail(err)
		x.fail(failure)
		code = failure.Code
	}
	endSpan(code)
	call.End(code)
}

func speaksGRPC(r *http.Request) bool {
	return r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc")
}

// admit checks a call's origin and key.
func (router *Router) admit(w http.ResponseWriter, r *http.Request, call *gate.Call, isProbe bool) error {
	if err := router.Origins.check(w.Header(), r, isProbe); err != nil {
		return err
	}
	if err := call.Admit(r.Header.Get("Authorization")); err != nil {
		return err
	}
	if call.Admitted() && conns.Of(r.Context()).Late() {
		return gate.ErrDraining
	}
	return nil
}

// takeOn waits for a request's body, and charges the budget for it. Probes are not taken on, so
// that they are answered under any load.
func takeOn(w *writer, r *http.Request, arrival *conns.Request) error {
	cost, err := receive(w, r, arrival)
	if err != nil {
		return err
	}
	return arrival.HandOver(true, func(bytes int) error { return budget.Take(r.Context(), bytes+cost) })
}

const requestIDHeader = "X-Request-Id"

// find returns the request's route, or one that refuses it.
func (router *Router) find(w http.ResponseWriter, r *http.Request) (*Route, string) {
	if isPreflight(r) {
		return &Route{Path: "preflight", Access: gate.Public, Handle: preflight}, ""
	}
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	refusing := &Route{Path: unknownRoute, Access: gate.Public}
	var allowed []string
	for i := range router.Routes {
		route := &router.Routes[i]
		placeholder, ok := route.match(r.URL.Path)
		if !ok {
			continue
		}
		if route.Method == method {
			return route, placeholder
		}
		if !slices.Contains(allowed, route.Method) {
			allowed = append(allowed, route.Method)
		}
		refusing.ErrorBody = route.ErrorBody
	}
	path := fault.Clip(r.URL.Path)
	refusal := fault.New(codes.NotFound, http.StatusNotFound, "no route is named %q", path)
	if len(router.Routes) == 0 {
		refusal.Reason = "this port speaks only gRPC; use the HTTP port"
	} else if len(allowed) > 0 {
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		refusal = fault.New(codes.Unimplemented, http.StatusMethodNotAllowed, "%q takes %s", path, strings.Join(allowed, " or "))
	}
	refusing.Handle = func(*Exchange) error { return refusal }
	return refusing, ""
}
