package engine

import (
	"container/list"
	"time"
	"unique"

	"bora/internal/device"
)

// prefixID names the tokens of a sequence up to the end of some page; 0 is the
// empty prefix. Ids are never reused, so the cache needs no hash that could collide.
type prefixID uint64

// scope is who may share pages: requests with the same tenant, salt and weights.
type scope = unique.Handle[tenancy]

type tenancy struct {
	tenant, salt string
	adapter      uint64
}

// prefixKey is a prefix and the page of tokens that follows it.
type prefixKey struct {
	scope  scope
	parent prefixID
	tokens [device.PageTokens]int32
}

const noPage = -1

// cachedPage is the last page of a prefix. It is on the device, on the host or on both.
type cachedPage struct {
	key    prefixKey
	prefix prefixID
	// Either may be noPage.
	page, hostPage int32
	// These are its places in each tier's queue for eviction, or nil.
	idleOnDevice, idleOnHost *list.Element
	lastUsed                 time.Time
}

// prefixIndex finds the cached pages of both tiers.
type prefixIndex struct {
	pages      map[prefixKey]*cachedPage
	lastPrefix prefixID
}

// match returns the cached pages with which tokens begin, where those follow parent.
func (x *prefixIndex) match(within scope, parent prefixID, tokens []int32) (matched []*cachedPage) {
	for ; len(tokens) >= device.PageTokens; tokens = tokens[device.PageTokens:] {
		c, ok := x.pages[prefixKey{within, parent, [device.PageTokens]int32(tokens)}]
		if !ok {
			break
		}
		matched, parent = append(matched, c), c.prefix
	}
	return matched
}

// insert returns the page under a key. If it is new, it is on neither tier yet.
func (x *prefixIndex) insert(key prefixKey) *cachedPage {
	c, ok := x.pages[key]
	if !ok {
		x.lastPrefix++
		c = &cachedPage{key: key, prefix: x.lastPrefix, page: noPage, hostPage: noPage}
		x.pages[key] = c
	}
	return c
}

// removeIfGone removes a page that is on neither tier. Its key may have passed to another by now.
func (x *prefixIndex) removeIfGone(c *cachedPage) {
	if c.page == noPage && c.hostPage == noPage && x.pages[c.key] == c {
		delete(x.pages, c.key)
	}
}
