package step

import (
	"math"
	"slices"

	"bora/internal/device"
)

const (
	// A part costs a partial state, as large as a few pages, so it is no shorter than this.
	minItemPages = 4
	// Items longer than this are halved, to come in two waves: a card that waits
	// for a few stragglers then waits half as long.
	longItemPages = 32
	maxWaves      = 2
)

// Schedule names the items and merges that the Attends of one extent share, if
// their layers all slide or all do not.
type Schedule int

// Schedules is the number of them.
const Schedules Schedule = 4

// Schedule is that of an Attend.
func (s *Shape) Schedule(extent device.Extent, layer int) Schedule {
	return Schedule(2*int(extent) + min(s.Window(layer), 1))
}

func (s Schedule) extent() device.Extent { return device.Extent(s / 2) }

// windows returns the window of each schedule that a step may need.
func (s *Shape) windows() map[Schedule]int32 {
	windows := map[Schedule]int32{}
	for extent, attends := range s.Attends {
		for layer := 0; attends && layer < s.Plan.Attention.Layers; layer++ {
			windows[s.Schedule(device.Extent(extent), layer)] = int32(s.Window(layer))
		}
	}
	return windows
}

// packAttention plans the Attends of one schedule.
func (p *Packer) packAttention(buffer []byte, schedule Schedule, window int32) Counts {
	tokens := len(p.rows)
	if schedule.extent() == device.PerOutput {
		tokens = len(p.outputs)
	}
	p.makeTiles(schedule.extent(), int32(tokens), window)
	// Blocks start in order, so the short ones should be those that end the launch.
	slices.SortStableFunc(p.tiles, func(a, b Item) int { return int(b.cost() - a.cost()) })

	items := section[Item](buffer, p.layout.Items[schedule], p.shape.MaxItems(tokens))
	merges := section[Merge](buffer, p.layout.Merges[schedule], p.shape.MaxMerges(tokens))
	limit, partials := p.itemPages(), int32(0)
	for _, tile := range p.tiles {
		if tile.pages() <= limit {
			items = append(items, tile)
			continue
		}
		length := evenCeil(ceilDiv(tile.pages(), ceilDiv(tile.pages(), limit)))
		merge := Merge{FirstRow: tile.FirstRow, Rows: tile.Rows, FirstPartial: partials}
		for first := int32(0); first < tile.pages(); first += length {
			items = append(items, tile.part(first, min(first+length, tile.pages()), partials))
			merge.Partials++
			partials++
		}
		merges = append(merges, merge)
	}
	return Counts{Items: int32(len(items)), Merges: int32(len(merges))}
}

// evenCeil rounds up to the kernel's stage of two pages.
func evenCeil(pages int32) int32 { return pages + pages%2 }

// itemPages is the most pages that an item may have if the tiles are to fill the card.
func (p *Packer) itemPages() int32 {
	total := 0
	for _, tile := range p.tiles {
		total += int(tile.pages())
	}
	share := ceilDiv(total, p.shape.ItemsPerWave())
	if share > longItemPages {
		share = ceilDiv(share, maxWaves)
	}
	return evenCeil(int32(max(share, minItemPages)))
}

// cost is in proportion to a block's time. A tile of half the rows takes two pages at once.
func (i Item) cost() int32 { return i.pages() * ceilDiv(i.Rows, TileRows/2) }

// part is the tile's pages from first up to end.
func (i Item) part(first, end, partial int32) Item {
	sharedFirst, sharedEnd := min(first, i.SharedPages), min(end, i.SharedPages)
	return Item{
		FirstRow: i.FirstRow, Rows: i.Rows, Partial: partial,
		SharedEntry: i.SharedEntry + sharedFirst, SharedPages: sharedEnd - sharedFirst,
		OwnEntry: i.OwnEntry + first - sharedFirst, OwnPages: end - sharedEnd - (first - sharedFirst),
	}
}

// rowOf returns the batch row of the token that has this number in an extent.
func (p *Packer) rowOf(extent device.Extent, token int32) int32 {
	if extent == device.PerOutput {
		return p.outputs[token].Row
	}
	return token
}

// makeTiles cuts each group's query rows into tiles.
func (p *Packer) makeTiles(extent device.Extent, tokens, window int32) {
	p.tiles = p.tiles[:0]
	ratio, end := int32(p.shape.headsPerKVHead()), int32(0)
	for _, groupEnd := range p.groupEnds {
		first := end
		for end < tokens && p.rowOf(extent, end) < groupEnd {
			end++
		}
		for row := first * ratio; row < end*ratio; row += TileRows {
			p.tiles = append(p.tiles, p.tile(extent, row, min(TileRows, end*ratio-row), window))
		}
	}
}

// tile finds the entries that any of some query rows can see.
func (p *Packer) tile(extent device.Extent, firstRow, rows, window int32) Item {
	ratio := int32(p.shape.headsPerKVHead())
	sharedFirst, ownFirst, ownEnd := int32(math.MaxInt32), int32(math.MaxInt32), int32(0)
	var row *Row
	for token := firstRow / ratio; token*ratio < firstRow+rows; token++ {
		row = &p.rows[p.rowOf(extent, token)]
		firstPage := int32(0)
		if window > 0 {
			firstPage = max(0, row.Position-window+1) / pageTokens
		}
		sharedFirst = min(sharedFirst, firstPage, row.SharedPages)
		ownFirst = min(ownFirst, row.OwnEntry+max(0, firstPage-row.SharedPages))
		ownEnd = max(ownEnd, row.OwnEntry+row.Position/pageTokens-row.SharedPages+1)
	}
	return Item{
		FirstRow: firstRow, Rows: rows, Partial: -1,
		SharedEntry: row.SharedEntry + sharedFirst, SharedPages: row.SharedPages - sharedFirst,
		OwnEntry: ownFirst, OwnPages: ownEnd - ownFirst,
	}
}
