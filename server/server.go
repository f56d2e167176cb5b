// Package server puts a model on the network: Bora's gRPC service, and the OpenAI,
// KServe and Chaiverse protocols. It translates, authenticates and counts, and
// leaves everything else to the predict path. A Server is safe for concurrent use.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"bora/internal/predict"
	"bora/server/internal/gate"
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
	// APIKey, unless empty, is required on every route but health and metrics.
	APIKey string
	// TLSCert and TLSKey are PEM files. With them, both ports speak only TLS.
	TLSCert, TLSKey string
	// Pprof serves Go's profiles under /debug/pprof/, behind the API key.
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
	// bodyBytes is for the bodies of all requests under way.
	bodyBytes int64
}

var standardLimits = limits{
	header: 10 * time.Second, request: 30 * time.Second, stall: 30 * time.Second, idle: 5 * time.Minute,
	bodyBytes: 256 << 20,
}

const (
	maxHeaderBytes = 64 << 10
	// maxStreams lets one HTTP/2 connection, such as a proxy's, fill the queue.
	maxStreams = 4096
	// farewell is how long the last replies get to leave once draining is over.
	farewell = 2 * time.Second
)

// Server is a pair of open ports.
type Server struct {
	gate       *gate.Gate
	rpc        *web.GRPC
	bodies     *web.Budget
	http, grpc *port
}

type port struct {
	listener net.Listener
	server   *http.Server
	// stopped is closed when the port no longer accepts, and err then says why.
	stopped chan struct{}
	err     error
}

// Listen opens both ports and serves on them, as live but not yet ready.
func Listen(config Config) (*Server, error) { return listen(config, standardLimits) }

func listen(config Config, limits limits) (*Server, error) {
	tlsConfig, err := loadTLS(config.TLSCert, config.TLSKey)
	if err != nil {
		return nil, err
	}
	if config.Logger == nil {
		config.Logger = slog.Default()
	}
	// A key read from a file often ends in a newline, which no header can carry.
	key := strings.TrimSpace(config.APIKey)
	if key == "" && config.APIKey != "" {
		return nil, errors.New("the API key is only white space")
	}
	httpListener, err := bind("HTTP", config.HTTPAddr)
	if err != nil {
		return nil, err
	}
	grpcListener, err := bind("gRPC", config.GRPCAddr)
	if err != nil {
		return nil, errors.Join(err, httpListener.Close())
	}

	g := gate.New(gate.Options{Names: config.Names, APIKey: key, Version: config.Version, Logger: config.Logger})
	s := &Server{gate: g, rpc: web.NewGRPC(g, native.Service(g), kserve.Service(g)), bodies: &web.Budget{Limit: limits.bodyBytes}}
	s.http = s.serve(httpListener, routes(g, config.Pprof), tlsConfig, limits)
	s.grpc = s.serve(grpcListener, nil, tlsConfig, limits)
	return s, nil
}

func bind(protocol, addr string) (net.Listener, error) {
	// net.Listen would take an empty address as every interface.
	if addr == "" {
		return nil, fmt.Errorf("the %s address is empty: give HOST:PORT", protocol)
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("opening the %s port: %w", protocol, err)
	}
	return listener, nil
}

func loadTLS(certFile, keyFile string) (*tls.Config, error) {
	if certFile == "" && keyFile == "" {
		return nil, nil
	}
	if certFile == "" || keyFile == "" {
		return nil, errors.New("TLS needs both a certificate and its key")
	}
	certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("loading the TLS certificate %s and key %s: %w", certFile, keyFile, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}, nil
}

func (s *Server) serve(listener net.Listener, routes []web.Route, tlsConfig *tls.Config, limits limits) *port {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	p := &port{listener: listener, stopped: make(chan struct{}), server: &http.Server{
		Handler:           &web.Router{Gate: s.gate, GRPC: s.rpc, Bodies: s.bodies, Routes: routes, StallTimeout: limits.stall},
		Protocols:         &protocols,
		TLSConfig:         tlsConfig.Clone(),
		ReadHeaderTimeout: limits.header,
		ReadTimeout:       limits.request,
		IdleTimeout:       limits.idle,
		MaxHeaderBytes:    maxHeaderBytes,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxStreams, WriteByteTimeout: limits.stall},
		ErrorLog:          slog.NewLogLogger(s.gate.Logger.Handler(), slog.LevelWarn),
	}}
	go func() {
		defer close(p.stopped)
		var err error
		if tlsConfig != nil {
			err = p.server.ServeTLS(listener, "", "")
		} else {
			err = p.server.Serve(listener)
		}
		if !errors.Is(err, http.ErrServerClosed) {
			p.err = fmt.Errorf("serving on %s: %w", listener.Addr(), err)
			s.gate.Logger.Error("a port has failed", "error", p.err)
		}
	}()
	return p
}

// HTTPAddr is the HOST:PORT that the HTTP port is bound to.
func (s *Server) HTTPAddr() string { return s.http.listener.Addr().String() }

// GRPCAddr is the HOST:PORT that the gRPC port is bound to.
func (s *Server) GRPCAddr() string { return s.grpc.listener.Addr().String() }

// Ready starts serving a model that has loaded and warmed up.
func (s *Server) Ready(service predict.Service) { s.gate.Open(service) }

// Shutdown drains the server and closes its ports. Readiness fails at once, and new
// work gets 503 or UNAVAILABLE, while running requests go on until they finish or
// ctx ends. Those that are left then fail as unavailable, which is logged but is no
// error: only a port that had failed is.
func (s *Server) Shutdown(ctx context.Context) error {
	if left := s.gate.Drain(ctx); left > 0 {
		s.gate.Logger.Warn("the grace period is over", "requests_cut_off", left)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	var closing sync.WaitGroup
	for _, p := range []*port{s.http, s.grpc} {
		closing.Go(func() {
			if p.server.Shutdown(ctx) != nil {
				// Close can only repeat the listener's error.
				_ = p.server.Close()
			}
			<-p.stopped
		})
	}
	closing.Wait()
	s.rpc.Stop()
	return errors.Join(s.http.err, s.grpc.err)
}
