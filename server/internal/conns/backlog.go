package conns

import "time"

// An HTTP/2 client can make net/http hold memory that no handler sees: by not taking a write, behind
// which all else waits, and with malformed requests, which net/http answers by itself.

const (
	// mostUnhandled is how many requests reading may be ahead of their handlers.
	mostUnhandled = 32
	// patience is how long a handler may take to start.
	patience = 2 * time.Second
)

// waitsBehindWrite counts bytes until the write under way, if there is one, has been taken.
func (c *Conn) waitsBehindWrite(bytes int) {
	if !c.inWrite.Load() {
		return
	}
	// A write that ends after the second look sees the flag.
	if c.hasBacklog.Store(true); c.inWrite.Load() {
		c.backlog += bytes
	}
}

func (c *Conn) clearBacklog() {
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	c.hasBacklog.Store(false)
	c.backlog = 0
	c.recount()
}

// unhandled counts the requests whose handlers are about to start, or never will.
func (c *Conn) unhandled() int { return max(c.incoming.streams-c.handled, 0) }

func (c *Conn) isAhead() bool { return !c.gone && c.unhandled() > c.excused+mostUnhandled }

// awaitHandlers keeps a burst of good requests from counting as so many malformed ones. If no
// handlers come, the client is asked to open another connection, which starts with a clean count.
func (c *Conn) awaitHandlers() {
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	for giveUp := c.set.now() + int64(patience); c.isAhead(); {
		c.set.mu.Unlock()
		time.Sleep(time.Millisecond)
		c.set.mu.Lock()
		if c.set.now() > giveUp && c.isAhead() {
			c.excused = c.unhandled()
			c.sendAway()
		}
	}
}
