package engine

import (
	"container/list"
	"slices"
	"time"

	"bora/internal/device"
)

type page struct {
	references int32
	// cached is nil unless the page is in the prefix cache.
	cached *cachedPage
	// transfer numbers the last one that names the page. No step may use it until that has finished.
	transfer int
}

// pagePool hands out KV page ids by reference count. Published pages stay in the prefix cache
// after their last release, idle, until nothing else is free, and then go on to the host tier.
type pagePool struct {
	pages []page
	// free is a stack, so that the CPU touches no more memory than it must.
	free []int32
	// The idle pages are in these two queues of *cachedPage, oldest first. All of saved are
	// older than all of unsaved, and have been offered to the host.
	saved, unsaved list.List
	index          prefixIndex
	host           hostTier
	// now is what released pages are stamped with.
	now time.Time
}

func newPagePool(count int) *pagePool {
	p := &pagePool{pages: make([]page, count), index: prefixIndex{pages: map[prefixKey]*cachedPage{}}}
	for id := range int32(count) {
		p.free = append(p.free, int32(count)-1-id)
	}
	return p
}

func (p *pagePool) size() int      { return len(p.pages) }
func (p *pagePool) idle() int      { return p.saved.Len() + p.unsaved.Len() }
func (p *pagePool) available() int { return len(p.free) + p.idle() }
func (p *pagePool) inUse() int     { return p.size() - p.available() }

// extend appends new pages to table until it is count long. They must be available.
func (p *pagePool) extend(table []int32, count int) []int32 {
	for len(table) < count {
		table = append(table, p.allocate())
	}
	return table
}

func (p *pagePool) allocate() int32 {
	if len(p.free) == 0 {
		if p.saved.Len() == 0 {
			p.saveOldest()
		}
		p.evict(oldest(&p.saved))
	}
	id := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	p.pages[id].references = 1
	return id
}

// evict frees an idle page. The cache keeps its copy on the host, if it has one.
func (p *pagePool) evict(c *cachedPage) {
	p.wake(c)
	p.pages[c.page].cached = nil
	p.free, c.page = append(p.free, c.page), noPage
	p.index.removeIfGone(c)
}

// wake takes a page out of the idle queues.
func (p *pagePool) wake(c *cachedPage) {
	// Remove leaves alone an element of another list.
	p.saved.Remove(c.idleOnDevice)
	p.unsaved.Remove(c.idleOnDevice)
	c.idleOnDevice = nil
}

// release goes backward, so that a prefix's end is evicted before its start.
func (p *pagePool) release(table []int32) {
	for _, id := range slices.Backward(table) {
		released := &p.pages[id]
		released.references--
		switch c := released.cached; {
		case released.references > 0:
		case c == nil:
			p.free = append(p.free, id)
		default:
			c.idleOnDevice, c.lastUsed = p.unsaved.PushBack(c), p.now
		}
	}
}

// held counts the cached pages that somebody holds already, and that take nothing from those available.
func (p *pagePool) held(cached []*cachedPage) (count int) {
	for _, c := range cached {
		if c.page != noPage && c.idleOnDevice == nil {
			count++
		}
	}
	return count
}

// acquire appends cached pages to table, and restores those that are only on the host, which it
// counts. All that are not held must be available.
func (p *pagePool) acquire(table []int32, cached []*cachedPage) (_ []int32, restored int) {
	// First, so that making room for one of them cannot evict another.
	for _, c := range cached {
		p.host.wake(c)
		if c.page == noPage {
			continue
		}
		if c.idleOnDevice != nil {
			p.wake(c)
		}
		p.pages[c.page].references++
	}
	for _, c := range cached {
		if c.page == noPage {
			c.page = p.allocate()
			p.pages[c.page].cached = c
			p.transfer(c, true)
			restored++
		}
		// It will be saved again when it is next about to leave, so the two tiers add up.
		p.host.free(c)
		table = append(table, c.page)
	}
	return table, restored
}

// publish offers the cache a full page that follows parent, and returns the cache's page
// for those tokens. If two prompts computed the same page, the first one's stays.
func (p *pagePool) publish(id int32, within scope, parent prefixID, tokens []int32) *cachedPage {
	c := p.index.insert(prefixKey{within, parent, [device.PageTokens]int32(tokens)})
	if c.page == noPage && p.pages[id].cached == nil {
		c.page, p.pages[id].cached = id, c
		p.host.free(c)
	}
	p.index.removeIfGone(c)
	return c
}

// forget takes a page out of both tiers, unless somebody holds it.
func (p *pagePool) forget(c *cachedPage) {
	p.host.free(c)
	if c.idleOnDevice != nil {
		p.evict(c)
	}
	p.index.removeIfGone(c)
}

// usable says that no transfer is under way to or from any of the pages.
func (p *pagePool) usable(table []int32) bool {
	return !p.host.busy() || !slices.ContainsFunc(table, func(id int32) bool { return p.pages[id].transfer > p.host.finished })
}

// oldest returns the front of a queue of idle pages, or nil.
func oldest(queue *list.List) *cachedPage {
	if queue.Len() == 0 {
		return nil
	}
	return queue.Front().Value.(*cachedPage)
}
