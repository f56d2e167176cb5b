package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"bora/server/internal/conns"
)

const (
	maxHeaderBytes = 64 << 10
	// maxStreams lets one HTTP/2 connection, such as a proxy's, fill the queue.
	maxStreams = 4096
	// maxFrameBytes is the least that HTTP/2 allows. A connection keeps a buffer for its largest frame.
	maxFrameBytes = 16 << 10
	// farewell is how long the last replies get to leave once draining is over.
	farewell = 2 * time.Second
)

// port is an open socket, and the HTTP server that accepts from it.
type port struct {
	listener  *net.TCPListener
	server    *http.Server
	accepting sync.WaitGroup
	// err says, once accepting is done, why the port stopped by itself.
	err error
}

func bind(protocol, addr string) (*net.TCPListener, error) {
	// net.Listen would take an empty address as every interface.
	if addr == "" {
		return nil, fmt.Errorf("the %s address is empty: give HOST:PORT", protocol)
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("opening the %s port: %w", protocol, err)
	}
	return listener.(*net.TCPListener), nil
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
	return &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}, nil
}

func (p *port) serve(handler http.Handler, clients *conns.Set, limits limits) {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	// TLS, if there is any, has ended in clients.
	protocols.SetUnencryptedHTTP2(true)
	p.server = &http.Server{
		Handler:           handler,
		Protocols:         &protocols,
		ConnState:         conns.Observe,
		ConnContext:       conns.Attach,
		ReadHeaderTimeout: limits.header,
		ReadTimeout:       limits.request,
		IdleTimeout:       limits.idle,
		MaxHeaderBytes:    maxHeaderBytes,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxFrameBytes, WriteByteTimeout: limits.stall},
		// It would read a body where nothing counts it.
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     slog.NewLogLogger(clients.Logger.Handler(), slog.LevelWarn),
	}
	p.accepting.Go(func() {
		if err := p.server.Serve(clients.Listener(p.listener)); !errors.Is(err, http.ErrServerClosed) {
			p.err = fmt.Errorf("serving on %s: %w", p.listener.Addr(), err)
			clients.Logger.Error("a port has failed", "error", err)
		}
	})
}

// close cuts the connections that have not finished after the farewell.
func (p *port) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	if p.server.Shutdown(ctx) != nil {
		// Close can only repeat the listener's error.
		_ = p.server.Close()
	}
	p.accepting.Wait()
	return p.err
}
