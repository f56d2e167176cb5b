package conns

import (
	"io"
	"net/http"
	"sync"
	"time"

	"bora/internal/budget"
)

// Request is a request whose headers have arrived. It is pending, and counts in the set's memory,
// until it is handed over or ends. Its methods belong to its handler's goroutine.
type Request struct {
	conn        *Conn
	headerBytes int

	// The set's lock guards these. pieces is the body so far, but for the piece being filled.
	holder
	pieces           [][]byte
	dropped, working bool

	// ending guards stream, which resets an HTTP/2 request until its handler returns.
	ending sync.Mutex
	stream *http.ResponseController
	body   io.Closer
}

// Begin starts a request, which must be ended.
func (c *Conn) Begin(w http.ResponseWriter, r *http.Request) *Request {
	c.noteForDrain(r)
	request := &Request{conn: c, headerBytes: len(r.RequestURI) + len(r.Host)}
	for name, values := range r.Header {
		for _, value := range values {
			request.headerBytes += lineBytes + len(name) + len(value)
		}
	}
	if r.ProtoMajor == 2 {
		request.stream, request.body = http.NewResponseController(w), r.Body
	}
	s := c.set
	s.mu.Lock()
	defer s.unlock()
	if !c.http2.Load() {
		// net/http keeps the request's first line until the next request, with room to spare.
		c.serving, c.unfinished, c.kept = true, 0, len(r.RequestURI)*5/4
	}
	c.pending, c.handled = c.pending+1, c.handled+1
	c.recount()
	// One malformed request would make the connection look slow for good.
	if c.since != 0 && c.unhandled() > 0 && s.now()-c.since > int64(patience) {
		c.sendAway()
	}
	request.since, s.pending[request] = s.now(), struct{}{}
	s.count(&request.holder, requestBytes+request.headerBytes)
	return request
}

// HandOver has charge take over the request's memory, but for its body. The connection of work is
// not shed, so the first such request on it is charged for the connection too.
func (r *Request) HandOver(isWork bool, charge func(bytes int) error) error {
	c, s := r.conn, r.conn.set
	s.mu.Lock()
	defer s.unlock()
	if r.pieces = nil; r.dropped || r.gone || c.gone {
		return budget.ErrExhausted
	}
	bytes := requestBytes + r.headerBytes
	s.count(&r.holder, bytes)
	if isWork && c.working == 0 {
		bytes += c.restingBytes()
	}
	if err := charge(bytes); err != nil {
		return err
	}
	r.leave()
	if r.working = isWork; isWork {
		c.working, c.hasWorked = c.working+1, true
		c.recount()
	}
	return nil
}

// leave makes the request no longer pending.
func (r *Request) leave() {
	if !r.gone {
		r.pieces, r.conn.pending = nil, r.conn.pending-1
		delete(r.conn.set.pending, r)
		r.conn.set.forget(&r.holder)
	}
}

// End must be called before the handler returns.
func (r *Request) End() {
	r.ending.Lock()
	r.stream = nil
	r.ending.Unlock()
	c := r.conn
	c.set.mu.Lock()
	defer c.set.unlock()
	r.leave()
	if r.working {
		c.working--
	}
	// net/http goes on holding the request while it reads the rest of an HTTP/1 body, or waits to write.
	if !c.http2.Load() {
		c.unfinished = r.headerBytes
	} else {
		c.waitsBehindWrite(requestBytes + r.headerBytes)
	}
	c.recount()
}

// shed drops a long body, whose sender then gets a refusal. Any other request is cut off.
func (r *Request) shed() (end func()) {
	c := r.conn
	if len(r.pieces) > 0 {
		kept := r.counted
		for _, piece := range r.pieces {
			kept -= cap(piece)
		}
		c.set.count(&r.holder, kept)
		r.pieces, r.dropped = nil, true
		return func() {}
	}
	bytes := r.counted
	if r.leave(); !c.http2.Load() {
		return c.shed()
	}
	c.waitsBehindWrite(bytes)
	c.recount()
	return func() {
		r.ending.Lock()
		defer r.ending.Unlock()
		if r.stream != nil {
			// These fail only on a closed connection.
			_, _ = r.stream.SetWriteDeadline(time.Unix(1, 0)), r.body.Close()
		}
	}
}
