package cpu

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

func (p *pagePool) copyPage(to int32, source *pagePool, from int32) {
	size := len(p.data) / len(p.tokens)
	copy(p.data[int(to)*size:][:size], source.data[int(from)*size:])
	p.tokens[to] = source.tokens[from]
}
