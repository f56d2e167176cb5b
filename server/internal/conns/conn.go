package conns

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// Conn is a client's connection. net/http takes it for a plain one even under TLS, because the
// frames of HTTP/2 must pass through Write before they are encrypted.
type Conn struct {
	net.Conn
	set       *Set
	handshake func() error

	// accepted, used and sentAway are moments: of the accept, of the last read or write, and of GOAWAY.
	accepted       int64
	used, sentAway atomic.Int64
	// browser says that the last request came from one.
	browser       atomic.Bool
	http2, dueOff atomic.Bool

	// writing guards frames, and keeps GOAWAY from landing inside another write.
	writing sync.Mutex
	frames  frameCursor
	written bool
}

func newConn(set *Set, socket net.Conn) *Conn {
	c := &Conn{Conn: socket, set: set, accepted: set.now(), handshake: func() error { return nil }}
	c.used.Store(c.accepted)
	if set.TLS != nil {
		secure := tls.Server(socket, set.TLS)
		c.Conn, c.handshake = secure, sync.OnceValue(func() error { return set.shakeHands(secure) })
	}
	return c
}

func (s *Set) shakeHands(secure *tls.Conn) error {
	err := secure.Handshake()
	if err == nil {
		return nil
	}
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		_, _ = io.WriteString(plain.Conn, "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks only TLS: use HTTPS.\n")
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
		s.Logger.Warn("a TLS handshake failed", "client", secure.RemoteAddr(), "error", err)
	}
	// This is the one error that net/http does not try to answer.
	return io.EOF
}

type connKey struct{}

// Attach is an http.Server's ConnContext.
func Attach(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

// Of returns the connection of a request's context.
func Of(ctx context.Context) *Conn { return ctx.Value(connKey{}).(*Conn) }

func (c *Conn) Read(into []byte) (int, error) {
	if err := c.handshake(); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(into)
	if n > 0 {
		c.used.Store(c.set.now())
	}
	return n, err
}

func (c *Conn) Write(data []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if !c.written && len(data) > 0 {
		// A server's first frame is short, so its length starts with a zero, unlike "HTTP/1.1".
		c.written = true
		c.http2.Store(data[0] == 0)
	}
	n, err := c.Conn.Write(data)
	c.used.Store(c.set.now())
	if c.http2.Load() {
		c.frames.advance(data[:n])
		c.goAwayIfDue()
	}
	return n, err
}

// CloseWrite lets net/http end a reply before it drops a request that it has not read.
func (c *Conn) CloseWrite() error {
	return c.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

// Close takes the connection out of its set.
func (c *Conn) Close() error {
	c.set.remove(c)
	return c.Conn.Close()
}
