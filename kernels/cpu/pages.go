package cpu

// #include "copies.h"
// #include "cpu.h"
import "C"

import (
	"errors"
	"fmt"

	"bora/internal/device"
)

// pagePool is KV pages, laid out as kv.h says, and their token ids.
type pagePool struct {
	data   []byte
	tokens [][device.PageTokens]int32
}

func (r *runner) newPagePool(memory *arena, count int) (pagePool, error) {
	if count < 1 {
		return pagePool{}, fmt.Errorf("cannot allocate %d pages", count)
	}
	pool := pagePool{allocate[byte](memory, count*int(r.step.cache.page_bytes)), allocate[[device.PageTokens]int32](memory, count)}
	return pool, memory.takeError()
}

func (r *runner) AllocatePages(count int) error {
	if r.step == nil || r.kv.tokens != nil {
		return errors.New("pages are allocated once, after Prepare")
	}
	pool, err := r.newPagePool(&r.pages, count)
	if err != nil {
		return errors.Join(err, r.pages.close())
	}
	r.kv, r.validator.Pages = pool, count
	r.step.cache.pages, r.step.cache.tokens = first[C.uint8_t](pool.data), first[C.int32_t](pool.tokens)
	return nil
}

// pageCopies gathers copies between pools of one page size, so that the threads can share them.
type pageCopies struct {
	list      []C.PageCopy
	pageBytes int
}

func (c *pageCopies) add(target *pagePool, to int32, source *pagePool, from int32) {
	c.pageBytes = len(target.data) / len(target.tokens)
	c.list = append(c.list, C.PageCopy{to: first[C.uint8_t](target.data[int(to)*c.pageBytes:]), from: first[C.uint8_t](source.data[int(from)*c.pageBytes:])})
	target.tokens[to] = source.tokens[from]
}

// flush makes the copies in the order of add.
func (c *pageCopies) flush(p *processor) {
	if len(c.list) > 0 {
		C.bora_copy_pages(p.pool, &c.list[0], C.int(len(c.list)), C.size_t(c.pageBytes))
		c.list = c.list[:0]
	}
}
