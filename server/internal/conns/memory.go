package conns

import (
	"cmp"
	"slices"
	"time"
)

// What connections hold, in bytes of heap and stack. The server's tests compare these with the runtime's count.
const (
	// plainBytes is for any connection's goroutine and buffers. TLS and HTTP/2 each add to it.
	plainBytes, tlsBytes, http2Bytes = 20 << 10, 12 << 10, 40 << 10
	// lineBytes is for a header once it has been parsed, however short it is.
	lineBytes = 128
	// continuedBytes is for HTTP/2 headers of several frames. Their buffer is never given back.
	continuedBytes = 320 << 10
	// frameBytes is for the queued answer to a frame.
	frameBytes = 256
	// unhandledBytes is for an HTTP/2 request whose headers are not known here, and may be the largest.
	unhandledBytes = 256 << 10
	// requestBytes is for a request's goroutines and buffers.
	requestBytes = 32 << 10
)

// Usage is what a Set holds, and has shed since it was made.
type Usage struct{ Connections, Bytes, Shed int }

// Usage leaves out the bytes of requests that have been handed over.
func (s *Set) Usage() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Usage{len(s.open), s.held, s.shed}
}

// holder is a connection or a request. The set's lock guards it.
type holder struct {
	// counted is its part of what the set holds.
	counted int
	// since is the moment from which its client has owed the rest of something, or 0.
	since int64
	// gone says that it has ended or been shed, and counts no more.
	gone bool
}

func (s *Set) count(h *holder, bytes int) {
	if h.gone {
		bytes = 0
	}
	s.held, h.counted = s.held+bytes-h.counted, bytes
}

func (s *Set) forget(h *holder) {
	h.gone = true
	s.count(h, 0)
}

// unlock ends a change to what the set holds, and sheds what no longer fits.
func (s *Set) unlock() {
	var endings []func()
	if s.held > s.MemoryBytes {
		endings = s.makeRoom()
	}
	s.mu.Unlock()
	for _, end := range endings {
		end()
	}
}

// slow is longer than a usual client takes over a handshake or a request.
const slow = time.Second

const (
	classWorking = iota
	classUsual
	classSlow
)

// victim is something that can be shed. shed needs the set's lock, and its result must not have it.
type victim struct {
	// The highest class goes first, and within it the highest rank.
	class int
	rank  float64
	shed  func() (end func())
}

// makeRoom frees a sixteenth of the memory, so that the search for victims is seldom repeated.
//
// Idle connections may keep three quarters. Beyond that they go, the longest idle first, and those
// that never brought work before any that did.
//
// Of the unfinished, the slow go first, the oldest first. If that is not enough, memory is being taken
// in a rush, and the rest go by bytes held times time taken: by time alone, a flood of uploads would
// push out a small request from far away. A connection that brings work, such as a proxy's, goes last.
func (s *Set) makeRoom() (endings []func()) {
	var idle, unfinished []victim
	now, idleBytes := s.now(), 0
	owing := func(h *holder, class int, shed func() func()) {
		if age := now - h.since; age > int64(slow) {
			unfinished = append(unfinished, victim{classSlow, float64(age), shed})
		} else {
			unfinished = append(unfinished, victim{class, float64(h.counted) * float64(age), shed})
		}
	}
	for c := range s.open {
		class := classUsual
		if c.hasWorked {
			class = classWorking
		}
		switch {
		case c.gone:
		case c.since != 0:
			owing(&c.holder, class, c.shed)
		case c.pending+c.working == 0:
			idle, idleBytes = append(idle, victim{class, float64(now - c.used.Load()), c.shed}), idleBytes+c.counted
		}
	}
	for r := range s.pending {
		owing(&r.holder, classUsual, r.shed)
	}
	shedFrom := func(victims []victim, target int) {
		slices.SortFunc(victims, func(a, b victim) int { return cmp.Or(b.class-a.class, cmp.Compare(b.rank, a.rank)) })
		for i := 0; i < len(victims) && s.held > target; i++ {
			endings, s.shed = append(endings, victims[i].shed()), s.shed+1
		}
	}
	target := s.MemoryBytes - s.MemoryBytes/16
	shedFrom(idle, max(target, s.held-idleBytes+s.MemoryBytes/4*3))
	shedFrom(unfinished, target)
	return endings
}
