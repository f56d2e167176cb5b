// Package conns stands between a server's sockets and net/http. It speaks TLS, bounds the memory
// of connections and of requests that are still arriving, and sees clients off so that a drain
// loses none of their requests. It is safe for concurrent use.
package conns

import (
	"crypto/tls"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Options configure a Set.
type Options struct {
	// TLS, unless nil, is all that connections speak.
	TLS *tls.Config
	// Linger is how long a draining server expects more requests: on new connections from
	// when the drain began, and on a kept-alive connection from when it was last used.
	Linger time.Duration
	// MemoryBytes is what connections and pending requests may hold.
	MemoryBytes int
	Logger      *slog.Logger
}

// Set is a server's open connections, on all its ports.
type Set struct {
	Options
	// epoch is what moments count from. A moment of 0 has not come.
	epoch time.Time
	// drainBegan is a moment.
	drainBegan atomic.Int64

	mu         sync.Mutex
	open       map[*Conn]struct{}
	pending    map[*Request]struct{}
	held, shed int
}

// New returns a set without connections.
func New(options Options) *Set {
	return &Set{Options: options, epoch: time.Now().Add(-1), open: map[*Conn]struct{}{}, pending: map[*Request]struct{}{}}
}

// now is the present moment, in nanoseconds, which unlike a time.Time can be atomic.
func (s *Set) now() int64 { return int64(time.Since(s.epoch)) }

// Listener adds the connections that it accepts to the set. They are of type *Conn.
func (s *Set) Listener(inner net.Listener) net.Listener { return listener{inner, s} }

type listener struct {
	net.Listener
	set *Set
}

func (l listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.set.Add(socket), nil
}

// Add keeps a socket in the set until the result is closed.
func (s *Set) Add(socket net.Conn) *Conn {
	c := newConn(s, socket)
	s.mu.Lock()
	defer s.unlock()
	s.open[c] = struct{}{}
	c.recount()
	return c
}

func (s *Set) remove(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, c)
	s.forget(&c.holder)
}
