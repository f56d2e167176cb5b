package step

import "bora/internal/device"

// AdapterTileRows is the height of an mma.
const AdapterTileRows = 16

// AdapterTile is some rows that have the same adapter, wherever they lie in the
// batch. The base's rows are in no tile. Rows past Count repeat the first. The zero
// value is an unused tile, and those come last.
type AdapterTile struct {
	Slot, Count int32
	Rows        [AdapterTileRows]int32
}

// MaxAdapterTiles bounds the tiles of so many rows: only the last of a slot is not full.
func MaxAdapterTiles(rows, slots int) int { return min(rows, rows/AdapterTileRows+slots) }

// AdapterTiler sorts batches' rows into tiles without allocating.
type AdapterTiler struct {
	rows device.RowAdapters
	// open has each slot's latest tile, or nil.
	open []*AdapterTile
}

// NewAdapterTiler returns a tiler for the plan's batches.
func NewAdapterTiler(plan device.Plan) *AdapterTiler {
	return &AdapterTiler{
		rows: device.RowAdapters{make([]int32, plan.MaxRows), make([]int32, plan.MaxOutputs)},
		open: make([]*AdapterTile, plan.Adapters.Count+1),
	}
}

// Pack fills each extent's list and returns true, unless the batch is all the base's.
func (t *AdapterTiler) Pack(lists [2][]AdapterTile, batch *device.Batch) bool {
	if !t.rows.Read(batch) {
		return false
	}
	for extent, unused := range lists {
		clear(unused)
		clear(t.open)
		for row, slot := range t.rows[extent] {
			if slot == 0 {
				continue
			}
			tile := t.open[slot]
			if tile == nil || tile.Count == AdapterTileRows {
				tile, unused = &unused[0], unused[1:]
				t.open[slot], tile.Slot = tile, slot
				for i := range tile.Rows {
					tile.Rows[i] = int32(row)
				}
			}
			tile.Rows[tile.Count] = int32(row)
			tile.Count++
		}
	}
	return true
}
