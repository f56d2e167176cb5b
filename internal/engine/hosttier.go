package engine

import (
	"container/list"

	"bora/internal/device"
)

// So that making room waits for no copy, this part of the pool is kept free or saved already.
// It is the only part that both tiers hold, and so at most a quarter of the host's.
const savedPartOfPool, savedPartOfHost = 16, 4

// hostTier is the prefix cache's second tier, which takes the pages that the device's pool is
// about to evict. Like the pool it holds only ids. The zero value has no room.
//
// Copies are made in the order in which they are asked for, so a host page can be reused at once.
type hostTier struct {
	// size is what it may grow to, and ready what it has. Ids from used on have never been used.
	size, ready, used int
	freed             []int32
	// idle is a queue of *cachedPage, oldest first.
	idle list.List
	// next is the transfer that the lane has yet to start. They are numbered from 1.
	next              []device.HostCopy
	started, finished int
}

func (h *hostTier) inUse() int { return h.used - len(h.freed) }

// busy says that a transfer has been asked for, and has not finished.
func (h *hostTier) busy() bool { return len(h.next) > 0 || h.finished < h.started }

// wake keeps a page's copy from being evicted.
func (h *hostTier) wake(c *cachedPage) {
	if c.idleOnHost != nil {
		h.idle.Remove(c.idleOnHost)
		c.idleOnHost = nil
	}
}

// free drops a page's copy, if it has one.
func (h *hostTier) free(c *cachedPage) {
	if h.wake(c); c.hostPage != noPage {
		h.freed, c.hostPage = append(h.freed, c.hostPage), noPage
	}
}

// savedAhead is the number of the device's pages that are kept free or saved.
func (p *pagePool) savedAhead() int {
	return min(p.size()/savedPartOfPool, p.host.size/savedPartOfHost)
}

// hostPagesWanted stays ahead of those in use, since the host's memory takes time to get ready.
func (p *pagePool) hostPagesWanted() int { return p.host.used + 2*p.savedAhead() + 1 }

// saveAhead copies to the host the idle pages that will be evicted soonest.
func (p *pagePool) saveAhead() {
	for len(p.free)+p.saved.Len() < p.savedAhead() && p.unsaved.Len() > 0 {
		p.saveOldest()
	}
}

// saveOldest offers the host the oldest idle page that it has not been offered.
func (p *pagePool) saveOldest() {
	c, h := oldest(&p.unsaved), &p.host
	p.wake(c)
	c.idleOnDevice = p.saved.PushBack(c)
	if len(h.freed) == 0 && h.used < h.ready {
		h.freed, h.used = append(h.freed, int32(h.used)), h.used+1
	} else if victim := oldest(&h.idle); len(h.freed) == 0 && victim != nil {
		h.free(victim)
		p.index.removeIfGone(victim)
	}
	if last := len(h.freed) - 1; last >= 0 {
		c.hostPage, c.idleOnHost, h.freed = h.freed[last], h.idle.PushBack(c), h.freed[:last]
		p.transfer(c, false)
	}
}

// transfer asks for a copy between a cached page's two places.
func (p *pagePool) transfer(c *cachedPage, restore bool) {
	p.host.next = append(p.host.next, device.HostCopy{Page: c.page, HostPage: c.hostPage, Restore: restore})
	p.pages[c.page].transfer = p.host.started + 1
}
