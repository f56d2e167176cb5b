package conns

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// Conn is a client's connection. net/http takes it for a plain one even under TLS, because what
// it reads and writes must pass here unencrypted.
type Conn struct {
	net.Conn
	socket net.Conn
	read   func([]byte) (int, error)
	set    *Set
	http2  atomic.Bool

	holdings
	inWrite, hasBacklog atomic.Bool

	// accepted, used and sentAway are moments: of the accept, of the last read or write, and of GOAWAY.
	accepted       int64
	used, sentAway atomic.Int64
	// browser says that the last request came from one.
	browser, goAwayDue atomic.Bool

	// writing guards outgoing, and keeps GOAWAY from landing inside another write.
	writing  sync.Mutex
	outgoing frameCursor
}

func newConn(set *Set, socket net.Conn) *Conn {
	c := &Conn{Conn: socket, socket: socket, read: socket.Read, set: set, accepted: set.now()}
	c.used.Store(c.accepted)
	if set.TLS != nil {
		c.secure()
	}
	return c
}

type connKey struct{}

// Attach is an http.Server's ConnContext.
func Attach(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

// Of returns the connection of a request's context.
func Of(ctx context.Context) *Conn { return ctx.Value(connKey{}).(*Conn) }

func (c *Conn) Read(into []byte) (int, error) {
	n, err := c.read(into)
	if n > 0 {
		c.used.Store(c.set.now())
		if c.arrived(into[:n]) {
			c.awaitHandlers()
		}
	}
	return n, err
}

func (c *Conn) Write(data []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	n, err := c.write(data)
	c.used.Store(c.set.now())
	if c.http2.Load() {
		c.outgoing.advance(data[:n])
		c.goAwayIfDue()
	}
	return n, err
}

func (c *Conn) write(data []byte) (int, error) {
	c.inWrite.Store(true)
	n, err := c.Conn.Write(data)
	c.inWrite.Store(false)
	if c.hasBacklog.Load() {
		c.clearBacklog()
	}
	return n, err
}

// CloseWrite lets net/http end a reply before it drops a request that it has not read.
func (c *Conn) CloseWrite() error {
	return c.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

// Close takes the connection out of its set.
func (c *Conn) Close() error {
	defer c.set.remove(c)
	return c.Conn.Close()
}
