package conns

import (
	"net/http"
	"time"
)

// roundTrip is ample for GOAWAY to reach a client, and for the requests that crossed it to arrive.
const roundTrip = time.Second

// Drain starts to see clients off. It closes no connection, since its client may be writing to it:
// HTTP/2 gets GOAWAY, and HTTP/1 learns from its next reply.
func (s *Set) Drain() {
	s.drainBegan.CompareAndSwap(0, s.now())
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.open {
		if c.http2.Load() {
			c.sendAway()
		}
	}
}

// Expecting reports whether a request may still arrive at a draining server.
func (s *Set) Expecting() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	for c := range s.open {
		if sentAway := c.sentAway.Load(); sentAway != 0 {
			if now < sentAway+int64(roundTrip) && !c.Late() {
				return true
			}
		} else if now < c.used.Load()+int64(s.Linger) && !c.Late() && !c.browser.Load() {
			return true
		}
	}
	return false
}

func (c *Conn) noteForDrain(r *http.Request) {
	// A browser sends a request again if its kept-alive connection turns out closed, so an open tab
	// need not hold up Ctrl-C.
	c.browser.Store(r.Header["Sec-Fetch-Site"] != nil)
	if r.ProtoMajor == 2 && c.set.drainBegan.Load() != 0 {
		c.sendAway()
	}
}

// Closing reports whether a reply should say Connection: close.
func (c *Conn) Closing() bool { return c.set.drainBegan.Load() != 0 && !c.http2.Load() }

// Late reports whether the client has had time to learn of the drain, so that its work is to be
// refused. An older HTTP/1 connection is never late: it learns only from a reply, which ends it.
func (c *Conn) Late() bool {
	began, moment := c.set.drainBegan.Load(), c.accepted
	if began == 0 {
		return false
	}
	if c.http2.Load() {
		moment = c.set.now()
	}
	return moment >= began+int64(c.set.Linger)
}

// sendAway does not wait for a client that has stopped reading.
func (c *Conn) sendAway() {
	if c.goAwayDue.Swap(true) {
		return
	}
	go func() {
		c.writing.Lock()
		defer c.writing.Unlock()
		c.goAwayIfDue()
	}()
}

// goAwayIfDue needs the lock on writing.
func (c *Conn) goAwayIfDue() {
	if !c.goAwayDue.Load() || c.sentAway.Load() != 0 || !c.outgoing.between() {
		return
	}
	c.sentAway.Store(c.set.now())
	// A later GOAWAY must not name a higher stream than an earlier one.
	if c.outgoing.sawGoAway {
		return
	}
	if _, err := c.write(goAwayNotice); err != nil {
		// No other frame can follow a part of this one.
		_ = c.socket.Close()
	}
}
