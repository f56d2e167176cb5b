package conns

import (
	"bytes"
	"net"
	"net/http"
)

const (
	// preface is how a client opens HTTP/2.
	preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	// readAheadBytes is the size of net/http's buffer for reading HTTP/1.
	readAheadBytes = 4 << 10
)

// holdings is what net/http holds for a connection, as far as the bytes that were read show it.
// The set's lock guards it.
type holdings struct {
	holder
	// unfinished is for the HTTP/1 headers so far. backlog is for HTTP/2 frames and requests that wait behind a write.
	unfinished, backlog int
	// kept and tlsBuffers are for buffers that have grown and stay so.
	kept, tlsBuffers int
	// readAhead is for what may be headers of the next HTTP/1 request, which came with this one.
	readAhead int
	// pending and working count requests, before and after they were handed over.
	pending, working int
	// handled counts all that have begun.
	handled int
	// excused counts the HTTP/2 requests that reading no longer waits for.
	excused   int
	hasWorked bool
	// serving is set from an HTTP/1 request's headers until the connection is idle again.
	serving bool
	// prefaceSeen is -1 once the connection has begun otherwise.
	prefaceSeen int
	incoming    frameCursor
}

// restingBytes is what the connection holds between requests.
func (c *Conn) restingBytes() int {
	bytes := plainBytes + c.kept + c.tlsBuffers
	if c.incoming.sawContinued {
		bytes += continuedBytes
	}
	if c.set.TLS != nil {
		bytes += tlsBytes
	}
	if c.http2.Load() {
		bytes += http2Bytes
	}
	return bytes
}

// recount follows every change to the holdings.
func (c *Conn) recount() {
	bytes, owing := c.unfinished, c.unfinished > 0 || c.handled == 0
	if c.http2.Load() {
		bytes = c.backlog + c.unhandled()*unhandledBytes
		if c.incoming.continued && c.working > 0 {
			bytes += continuedBytes
		}
		owing = bytes > 0 || c.incoming.continued
	}
	if !owing {
		c.since = 0
	} else if c.since == 0 {
		c.since = c.set.now()
	}
	if c.working == 0 {
		bytes += c.restingBytes()
	}
	c.set.count(&c.holder, bytes)
}

// arrived counts what net/http is about to parse, and reports whether reading has run ahead of the handlers.
func (c *Conn) arrived(data []byte) (ahead bool) {
	c.set.mu.Lock()
	defer c.set.unlock()
	defer c.recount()
	if c.prefaceSeen >= 0 && c.prefaceSeen < len(preface) {
		if n := min(len(data), len(preface)-c.prefaceSeen); string(data[:n]) != preface[c.prefaceSeen:][:n] {
			c.prefaceSeen = -1
		} else if c.prefaceSeen += n; c.prefaceSeen == len(preface) {
			c.http2.Store(true)
			data = data[n:]
		}
	}
	if c.http2.Load() {
		c.waitsBehindWrite(frameBytes * c.incoming.advance(data))
		return c.isAhead()
	}
	if !c.serving {
		// A long line's buffer is up to twice its size.
		c.unfinished += 2*len(data) + linesBytes(data)
	}
	// During a request net/http reads a single byte, to notice a hang-up.
	if len(data) > 1 {
		tail := data[max(len(data)-readAheadBytes, 0):]
		if c.readAhead = linesBytes(tail); c.readAhead > 0 {
			c.readAhead = linesBytes(tail[bytes.LastIndex(tail, []byte("\n\r\n"))+1:])
		}
	}
	return false
}

func linesBytes(text []byte) int { return lineBytes * bytes.Count(text, []byte("\n")) }

// Observe is an http.Server's ConnState.
func Observe(conn net.Conn, state http.ConnState) {
	c := conn.(*Conn)
	if state != http.StateIdle || c.http2.Load() {
		return
	}
	c.set.mu.Lock()
	defer c.set.unlock()
	c.serving, c.unfinished, c.kept = false, 0, c.kept+c.readAhead
	c.recount()
}

// shed closes the socket itself, as closing TLS would wait for the client.
func (c *Conn) shed() (end func()) {
	c.set.forget(&c.holder)
	return func() { _ = c.socket.Close() }
}
