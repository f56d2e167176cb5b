package web

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"bora/internal/budget"
	"bora/server/internal/conns"
	"bora/server/internal/gate"
)

// GRPC holds the gRPC services, reflection and health among them.
type GRPC struct {
	server *grpc.Server
	// access has every method, by its full name.
	access map[string]gate.Access
	// lasting marks the streams of reflection and health, which stay open at the client's will.
	lasting map[string]bool
}

// Service is a gRPC service to be served.
type Service struct {
	Description    *grpc.ServiceDesc
	Implementation any
	// Access has, by full name, the methods that need less than gate.Inference.
	Access map[string]gate.Access
}

// NewGRPC serves the services, which reflection and health then list.
func NewGRPC(g *gate.Gate, services ...Service) *GRPC {
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(MaxBodyBytes),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
			err = contain(ctx, func() (err error) {
				reply, err = handle(ctx, request)
				return err
			})
			return reply, err
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return contain(stream.Context(), func() error { return handle(service, stream) })
		}),
	)
	rpc := &GRPC{server: server, access: map[string]gate.Access{}, lasting: map[string]bool{}}
	reflection.Register(server)
	registerHealth(server, g, services)
	rpc.grantToNewMethods(gate.Public)
	for _, service := range services {
		server.RegisterService(service.Description, service.Implementation)
		maps.Copy(rpc.access, service.Access)
	}
	rpc.grantToNewMethods(gate.Inference)
	return rpc
}

func (rpc *GRPC) grantToNewMethods(access gate.Access) {
	for service, info := range rpc.server.GetServiceInfo() {
		for _, method := range info.Methods {
			name := "/" + service + "/" + method.Name
			if _, granted := rpc.access[name]; !granted {
				rpc.access[name], rpc.lasting[name] = access, access == gate.Public && method.IsServerStream
			}
		}
	}
}

// Stop ends the calls that are left.
func (rpc *GRPC) Stop() { rpc.server.Stop() }

// contain gives a handler's error or panic its gRPC code.
func contain(ctx context.Context, handle func() error) error {
	err := gate.Contain(handle)
	if _, hasCode := status.FromError(err); hasCode {
		return err
	}
	return gate.CallOf(ctx).Fail(err)
}

const statusHeader = "Grpc-Status"

func (router *Router) serveGRPC(w *writer, r *http.Request, arrival *conns.Request, account *budget.Account) {
	rpc, route := router.GRPC, r.URL.Path
	access, known := rpc.access[route]
	if !known {
		route, access = unknownRoute, gate.Public
	}
	ctx, call := router.Gate.Begin(r.Context(), route, access, r.Header.Get(requestIDHeader))
	ctx, endSpan := call.Trace(ctx, r.Header)
	header := w.Header()
	header.Set(requestIDHeader, call.ID)
	refuse := func(refusal *status.Status) {
		header.Set("Content-Type", "application/grpc")
		header.Set(statusHeader, strconv.Itoa(int(refusal.Code())))
		header.Set("Grpc-Message", url.PathEscape(refusal.Message()))
	}

	// A body that is too large has the code of a full queue, but every replica would refuse it.
	retriable := true
	// Refusing before grpc-go sees the call spares reading its message, and leaves no
	// other spelling of a method's path that could slip past the key.
	if !known {
		refuse(status.New(codes.Unimplemented, "unknown method"))
	} else if err := router.admitGRPC(w, r, call, arrival, access); err != nil {
		failure := call.Fail(err)
		retriable = failure.Retriable()
		refuse(failure.GRPCStatus())
	} else {
		rpc.server.ServeHTTP(w, r.WithContext(ctx))
		// grpc-go takes the budget's refusal for a broken connection.
		if account.Refused() {
			refuse(call.Fail(budget.ErrExhausted).GRPCStatus())
		}
	}

	code := codes.Canceled
	if number, err := strconv.ParseUint(header.Get(statusHeader), 10, 32); err == nil && w.err == nil {
		code = codes.Code(number)
	}
	if !w.wrote {
		// The status goes out with the headers; see writer.Flush.
		header.Del("Trailer")
		if retriable && (code == codes.Unavailable || code == codes.ResourceExhausted) {
			w.WriteHeader(retriableStatus(header, r, http.StatusOK))
		}
	}
	endSpan(code)
	call.End(code)
}

// admitGRPC leaves in r a body that has been charged for, or will be as it is read.
func (router *Router) admitGRPC(w *writer, r *http.Request, call *gate.Call, arrival *conns.Request, access gate.Access) error {
	lasting := router.GRPC.lasting[r.URL.Path]
	switch err := router.admit(w, r, call, access == gate.Public && !lasting); {
	case err != nil:
		return err
	case lasting:
		// This fails only on a closed connection.
		_ = w.control.SetReadDeadline(time.Time{})
		r.Body = lastingBody{r.Body, r.Context()}
		return arrival.HandOver(false, func(bytes int) error { return budget.Take(r.Context(), bytes) })
	case access == gate.Public:
		cost, err := receive(w, r, arrival)
		if err != nil {
			return err
		}
		return budget.Take(r.Context(), max(cost-freeBytes, 0))
	}
	return takeOn(w, r, arrival)
}
