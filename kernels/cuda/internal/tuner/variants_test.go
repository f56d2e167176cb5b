package tuner

import (
	"slices"
	"strings"
	"testing"

	"bora/quant"
)

// card returns a catalog with some of the kernels' tiles.
func card(multiprocessors, sharedKilobytes int) *Catalog {
	c := &Catalog{Multiprocessors: multiprocessors, SharedBytes: sharedKilobytes << 10}
	for _, profile := range []quant.Profile{quant.S0, quant.Q4} {
		c.Tiles = append(c.Tiles,
			Tile{profile, 8, 32, 256, 2, 10240, []int{4, 8, 8}},
			Tile{profile, 64, 128, 128, 1, 24576, []int{4, 6, 8}},
			Tile{profile, 128, 128, 64, 2, 16384, []int{3, 5, 7}},
			Tile{profile, 128, 256, 64, 1, 24576, []int{4, 6, 8}},
			Tile{profile, 160, 256, 64, 1, 26624, []int{3, 6, 8}},
			Tile{profile, 192, 128, 64, 1, 20480, []int{4, 8, 8}})
	}
	return c
}

func a100() *Catalog { return card(108, 164) }

// down is the 24B's down projection.
var down = Shape{Name: "down", Profile: quant.S0, Channels: 5120, Cols: 32768}

func names(variants []Variant) (all []string) {
	for _, c := range variants {
		all = append(all, c.Name)
	}
	return all
}

func TestBucketsFollowTheTiles(t *testing.T) {
	for maxRows, wantEnd := range map[int][]int{
		1: {1}, 8: {8}, 100: {8, 16, 32, 64, 96, 100}, 600: {480, 512, 576, 600}, 1280: {960, 1024, 1152, 1280},
	} {
		catalog := a100()
		catalog.Tiles = append(catalog.Tiles, Tile{quant.S0, 32, 64, 128, 2, 12288, []int{4}})
		table := Table{Buckets: catalog.DefaultBuckets(down, maxRows)}
		var ends []int
		for _, b := range table.Buckets {
			ends = append(ends, b.Chosen.Rows)
		}
		if !slices.Equal(ends[len(ends)-len(wantEnd):], wantEnd) {
			t.Errorf("up to %d rows: got %v, want an end of %v", maxRows, ends, wantEnd)
		}
		for rows := 1; rows <= maxRows+1; rows++ {
			if got, want := table.Bucket(rows).Chosen.Rows, BucketEnd(rows, maxRows); got != want || got < min(rows, maxRows) {
				t.Fatalf("%d of %d rows are in the bucket of %d, and BucketEnd says %d", rows, maxRows, got, want)
			}
		}
	}
}

func TestTilesThatPadTooMuchAreNotTried(t *testing.T) {
	for rows, want := range map[int][]string{
		128: {"tile128x128", "tile128x256", "tile64x128"},
		160: {"tile160x256", "tile192x128", "tile64x128"},
		192: {"tile192x128", "tile64x128", "tile128x128", "tile128x256"},
	} {
		got := slices.DeleteFunc(names(a100().Variants(down, rows)), func(name string) bool { return strings.Contains(name, "/") })
		if !slices.Equal(got, want) {
			t.Errorf("%d rows: got %v, want %v", rows, got, want)
		}
	}
}

func TestTooFewBlocksAreSplit(t *testing.T) {
	// 160 blocks at 8 rows, and 20 at 160.
	for rows, name := range map[int]string{8: "tile8x32/split4", 160: "tile160x256/split6"} {
		if c := Find(a100().Variants(down, rows), name); c == nil || c.WholeChannels != 0 {
			t.Errorf("%d rows: %s is %+v", rows, name, c)
		}
	}
}

func TestOnlyANearlyEmptyLastWaveIsSplit(t *testing.T) {
	for _, c := range []struct {
		name                        string
		multiprocessors, rows, cols int
		splits, wholeChannels       int
	}{
		// 6 by 20 blocks are a wave of 108 and 12 more.
		{"12 blocks left over", 108, 768, 32768, 6, 18 * 256},
		// Of 8 by 20, 104 stay whole. Halves of the other 56 would need two waves again.
		{"half a wave left over", 108, 1024, 32768, 3, 13 * 256},
		{"K of two short splits", 108, 768, 512, 2, 18 * 256},
		{"K too short", 108, 768, 448, 0, 0},
		{"a nearly full wave left over", 108, 1280, 32768, 0, 0},
		{"full waves", 80, 1024, 32768, 0, 0},
		{"less than a wave", 108, 512, 32768, 0, 0},
	} {
		shape, got := down, Variant{}
		shape.Cols = c.cols
		if tail := Find(card(c.multiprocessors, 164).Variants(shape, c.rows), "tile128x256/tail"); tail != nil {
			got = *tail
		}
		if got.Splits != c.splits || got.WholeChannels != c.wholeChannels {
			t.Errorf("%s: got %d splits past channel %d, want %d past %d", c.name, got.Splits, got.WholeChannels, c.splits, c.wholeChannels)
		}
	}
}

func TestRingsAreAsDeepAsTheCardAllows(t *testing.T) {
	for kilobytes, want := range map[int][2]int{100: {4, 3}, 164: {6, 5}, 228: {8, 7}} {
		variants := card(100, kilobytes).Variants(down, 1024)
		if got := [2]int{Find(variants, "tile128x256").Stages, Find(variants, "tile128x128").Stages}; got != want {
			t.Errorf("%d kB: got %v stages, want %v", kilobytes, got, want)
		}
	}
	variants := a100().Variants(down, 8)
	if few, many := Find(variants, "tile8x32").Stages, Find(variants, "tile8x32/split4").Stages; few != 8 || many != 4 {
		t.Errorf("160 narrow blocks have %d stages and 640 have %d", few, many)
	}
}

func TestEachFormOfTheWeightsIsOfferedAtItsRows(t *testing.T) {
	catalog := a100()
	catalog.WGMMA, catalog.Library = []WGMMATile{{Name: "wgmma"}}, func(_, _, _ int) []int64 { return []int64{0} }
	for _, c := range []struct {
		profile quant.Profile
		hasCopy bool
		rows    int
		want    []string
	}{
		{quant.S0, false, 64, []string{"tile64x128"}},
		{quant.S0, false, 96, []string{"tile64x128", "wgmma", "cublaslt0"}},
		{quant.Q4, true, 128, []string{"tile64x128"}},
		{quant.Q4, true, 320, []string{"int8+tile64x128", "int8+wgmma", "int8+cublaslt0", "tile64x128"}},
		{quant.Q4, false, 256, []string{"tile64x128"}},
		{quant.Q4, false, 320, []string{"tile64x128", "expand+tile64x128", "expand+wgmma", "expand+cublaslt0"}},
	} {
		shape := Shape{Profile: c.profile, Channels: 128, Cols: 64, HasCopy: c.hasCopy}
		got := slices.DeleteFunc(catalog.Variants(shape, c.rows), func(c Variant) bool { return c.Kernel == Own && catalog.Tiles[c.Index].Rows != 64 })
		if !slices.Equal(names(got), c.want) {
			t.Errorf("%+v: got %v", c, names(got))
		}
	}
}

func TestStreamKGetsItsWorkspace(t *testing.T) {
	catalog, shape := a100(), Shape{Profile: quant.S0, Channels: 128, Cols: 64}
	catalog.WGMMA = []WGMMATile{{Name: "whole"}, {Name: "streamk", WorkspaceBytes: 4096}}
	for _, tile := range catalog.WGMMA {
		var size Workspace
		if size.Cover(shape, Find(catalog.Variants(shape, 96), tile.Name)); size[LibraryPart] != tile.WorkspaceBytes || size[SumsPart] != 0 {
			t.Errorf("%s gets %v", tile.Name, size)
		}
	}
}

func TestInt8CopiesLeaveRoom(t *testing.T) {
	// In gigabytes: a q4 model with its head, table and tensors, and its copy.
	const held12B, copy12B, held24B, copy24B = 9, 11, 15, 22
	for name, c := range map[string]struct {
		room Room
		copy int64
		fits bool
	}{
		"12B on an L40S":          {Room{Total: 48, Free: 48 - held12B, Generates: true}, copy12B, true},
		"24B on an L40S":          {Room{Total: 48, Free: 48 - held24B, Generates: true}, copy24B, false},
		"24B on an A100":          {Room{Total: 85, Free: 85 - held24B, Generates: true}, copy24B, true},
		"beside a 12B classifier": {Room{Total: 48, Free: 48 - 2*held12B - 3, Generates: true}, copy12B, false},
		"a large pool is asked":   {Room{Total: 48, Free: 48 - held12B, Pool: 30, Generates: true}, copy12B, false},
		"a 12B classifier":        {Room{Total: 85, Free: 85 - held12B}, copy12B, false},
		"a 1B classifier":         {Room{Total: 48, Free: 47}, 1, true},
	} {
		if fits := c.copy <= c.room.Spare(); fits != c.fits {
			t.Errorf("%s: %d are spare for a copy of %d", name, c.room.Spare(), c.copy)
		}
	}
}
