package cpu

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"bora/internal/device"
)

func TestThreadsCopyPagesInOrder(t *testing.T) {
	// Large enough for every thread to get a stripe, and not a multiple of their number.
	const pages, pageBytes, threads = 5, 200_000, 3
	opened, err := open(threads)
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	memory := arena{owner: opened.(*processor)}
	defer memory.close()
	pool := pagePool{allocate[byte](&memory, pages*pageBytes), make([][device.PageTokens]int32, pages)}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range pool.data {
		pool.data[i] = byte(random.Uint32())
	}

	want := slices.Clone(pool.data)
	var copies pageCopies
	for _, c := range [][2]int{{4, 0}, {0, 1}, {1, 4}, {4, 2}, {3, 4}} {
		copies.add(&pool, int32(c[0]), &pool, int32(c[1]))
		copy(want[c[0]*pageBytes:][:pageBytes], want[c[1]*pageBytes:])
	}
	if copies.flush(memory.owner); !bytes.Equal(pool.data, want) {
		t.Error("the pages differ from those that plain copies leave")
	}
}
