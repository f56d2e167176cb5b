// Package server puts a model on the network: Bora's gRPC service, and the OpenAI,
// KServe and Chaiverse protocols. It translates, authenticates and counts, and
// leaves everything else to the predict path. A Server is safe for concurrent use.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"bora/server/internal/conns"
	"bora/server/internal/gate"
	"bora/server/internal/keys"
	"bora/server/internal/kserve"
	"bora/server/internal/native"
	"bora/server/internal/web"
)

// Config says where and how to serve.
type Config struct {
	// HTTPAddr and GRPCAddr are HOST:PORT; port 0 takes a free one. The HTTP port
	// answers gRPC too.
	HTTPAddr, GRPCAddr string
	// Names are what the model answers to. "*", or no name at all, stands for any.
	Names []string
	// APIKey, unless empty, is an admin's key. With any key, every route but health and
	// metrics requires one.
	APIKey string
	// APIKeysFile, unless empty, is a YAML or JSON list of {name, key, admin}. It is read
	// again when it changes.
	APIKeysFile string
	// NoAuth allows an address that other machines can reach, without any key.
	NoAuth bool
	// TLSCert and TLSKey are PEM files. With them, both ports speak only TLS.
	TLSCert, TLSKey string
	// CORSOrigins are the origins, such as https://chat.example.com, whose pages may
	// call the server from a browser. "*" stands for any.
	CORSOrigins []string
	// AllowedHosts, unless empty, are the only names that a request's Host may have,
	// besides localhost and IP addresses. "*.example.com" and "*" are patterns.
	AllowedHosts []string
	// Pprof serves Go's profiles under /debug/pprof/, to admins.
	Pprof bool
	// Logger gets a line for each request. Nil means slog.Default().
	Logger *slog.Logger
	// Version is what the server reports as its own.
	Version string
}

// limits bound what clients can hold. No timeout bounds the making of a reply.
type limits struct {
	// header is for a TLS handshake and the headers, request for the body too.
	header, request time.Duration
	// stall is for a write that the client does not take.
	stall time.Duration
	// idle is for a connection without requests.
	idle time.Duration
	// linger is for more requests to reach a draining server. The pools of httpx and Node, and so
	// OpenAI's clients, do not use a connection again that has idled for longer than 5 s.
	linger time.Duration
	// memory is the bytes that all requests under way may hold.
	memory int64
	// connectionMemory is the bytes for connections, and for requests that are still arriving.
	connectionMemory int
}

var standardLimits = limits{
	header: 10 * time.Second, request: 30 * time.Second, stall: 30 * time.Second, idle: 5 * time.Minute,
	linger: 5 * time.Second, memory: 320 << 20, connectionMemory: 96 << 20,
}

// Server is a pair of open ports.
type Server struct {
	gate *gate.Gate
	rpc  *web.GRPC
	// http and grpc are the same port if only one is open.
	http, grpc *port
	clients    *conns.Set
}

// ErrNoKey is why a server with neither a key nor NoAuth does not open a port beyond loopback.
var ErrNoKey = errors.New("there is no API key")

// Listen opens both ports and serves on them, as live but not yet ready.
// bora.Model.ServeOn makes the server ready.
func Listen(config Config) (*Server, error) { return listen(config, standardLimits) }

func listen(config Config, limits limits) (*Server, error) {
	return open(config, limits, []address{{"HTTP", config.HTTPAddr}, {"gRPC", config.GRPCAddr}}, func(g *gate.Gate) ([]web.Route, []web.Service) {
		return routes(g, config.Pprof), []web.Service{native.Service(g), native.Training(g), kserve.Service(g)}
	})
}

type address struct{ protocol, hostAndPort string }

// open serves the services on every address, and the routes on the first.
func open(config Config, limits limits, addresses []address, handlers func(*gate.Gate) ([]web.Route, []web.Service)) (_ *Server, err error) {
	tlsConfig, err := loadTLS(config.TLSCert, config.TLSKey)
	if err != nil {
		return nil, err
	}
	if config.Logger == nil {
		config.Logger = slog.Default()
	}
	ring, err := keys.Open(config.APIKey, config.APIKeysFile, config.Logger)
	if err != nil {
		return nil, err
	}
	var ports []*port
	defer func() {
		if err != nil {
			for _, p := range ports {
				err = errors.Join(err, p.listener.Close())
			}
		}
	}()
	for _, address := range addresses {
		listener, err := bind(address.protocol, address.hostAndPort)
		if err != nil {
			return nil, err
		}
		ports = append(ports, &port{listener: listener})
		// Only a socket can tell what a host's name stands for. Nothing is accepted from it yet.
		if ring == nil && !config.NoAuth && !isLoopback(listener) {
			return nil, fmt.Errorf("other machines can reach the %s address %s, and %w", address.protocol, address.hostAndPort, ErrNoKey)
		}
	}
	private := ring == nil && isLoopback(ports[0].listener)
	origins, err := web.NewOrigins(config.CORSOrigins, config.AllowedHosts, private)
	if err != nil {
		return nil, err
	}

	s := &Server{http: ports[0], grpc: ports[len(ports)-1]}
	s.clients = conns.New(conns.Options{TLS: tlsConfig, Linger: limits.linger, MemoryBytes: limits.connectionMemory, Logger: config.Logger})
	s.gate = gate.New(gate.Options{Names: config.Names, Keys: ring, Version: config.Version, Logger: config.Logger, MemoryBytes: limits.memory, Connections: s.clients.Usage})
	routes, services := handlers(s.gate)
	s.rpc = web.NewGRPC(s.gate, services...)
	for _, p := range ports {
		p.serve(&web.Router{Gate: s.gate, GRPC: s.rpc, Origins: origins, Routes: routes, StallTimeout: limits.stall}, s.clients, limits)
		routes = nil
	}
	return s, nil
}

func isLoopback(listener net.Listener) bool { return listener.Addr().(*net.TCPAddr).IP.IsLoopback() }

// HTTPAddr is the HOST:PORT that the HTTP port is bound to.
func (s *Server) HTTPAddr() string { return s.http.listener.Addr().String() }

// GRPCAddr is the HOST:PORT that the gRPC port is bound to.
func (s *Server) GRPCAddr() string { return s.grpc.listener.Addr().String() }

// Shutdown drains the server and closes its ports. Readiness fails at once, and clients are told
// to drop their connections. Requests that they sent before they could know are still served, so
// it waits for a kept-alive connection until that has idled for 5 s. Later work gets 503 or
// UNAVAILABLE. Running requests go on until they finish or ctx ends. Those that are left then fail
// as unavailable, which is logged but is no error: only a port that had failed is.
func (s *Server) Shutdown(ctx context.Context) error {
	s.clients.Drain()
	if left := s.gate.Drain(ctx, s.clients.Expecting); left > 0 {
		s.gate.Logger.Warn("the grace period is over", "requests_cut_off", left)
	}
	defer s.rpc.Stop()
	var closing errgroup.Group
	for _, p := range slices.Compact([]*port{s.http, s.grpc}) {
		closing.Go(p.close)
	}
	return closing.Wait()
}
