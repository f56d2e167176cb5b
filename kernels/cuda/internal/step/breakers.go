package step

import "bora/sampler"

// BreakerSlots is how many of DRY's tables the device holds at once. Each of a step's
// outputs may have another, but room for that would take a hundred megabytes.
const BreakerSlots = 64

// Round is a run of outputs that are sampled together, from First up to the next
// round's. A step has one, unless it has more than BreakerSlots different tables.
type Round struct {
	First int32
	// Tables must be uploaded after the previous round and before this one.
	Tables []Table
}

// Table is DRY's breakers, with their byte offset in the device's copy of the step.
type Table struct {
	Offset int
	Words  []uint32
}

// breakerSlots keeps tables on the device from step to step. The stream orders an
// upload after the earlier rounds, so any slot but this round's may go.
type breakerSlots struct {
	slotOf map[*sampler.Breakers]int
	slots  []breakerSlot
	// round counts those of all steps, from 1.
	round uint64
	// rounds are the current step's, and missing holds all their Tables.
	rounds  []Round
	missing []Table
}

type breakerSlot struct {
	table     *sampler.Breakers
	lastRound uint64
}

func newBreakerSlots(shape *Shape) breakerSlots {
	return breakerSlots{
		slotOf: make(map[*sampler.Breakers]int, shape.breakerSlots()), slots: make([]breakerSlot, shape.breakerSlots()),
		rounds: make([]Round, 0, 1+shape.Plan.MaxOutputs/BreakerSlots), missing: make([]Table, 0, shape.Plan.MaxOutputs),
	}
}

func (b *breakerSlots) beginStep() {
	b.rounds, b.missing = b.rounds[:0], b.missing[:0]
	b.beginRound(0)
}

func (b *breakerSlots) beginRound(output int32) {
	b.round++
	b.rounds = append(b.rounds, Round{First: output})
}

// slotFor returns the slot of an output's table, and whether the table is not there yet.
func (b *breakerSlots) slotFor(output int32, table *sampler.Breakers) (slot int, missing bool) {
	slot, held := b.slotOf[table]
	if !held {
		for i := range b.slots {
			if b.slots[i].lastRound < b.slots[slot].lastRound {
				slot = i
			}
		}
		oldest := b.slots[slot]
		if oldest.lastRound == b.round {
			b.beginRound(output)
		}
		if oldest.lastRound > 0 {
			delete(b.slotOf, oldest.table)
		}
		b.slotOf[table] = slot
	}
	b.slots[slot] = breakerSlot{table, b.round}
	return slot, !held
}

// packBreakers returns where the next output's table lies, counted in words from Layout.Words.
func (p *Packer) packBreakers(table *sampler.Breakers) int32 {
	b := &p.breakers
	slot, missing := b.slotFor(int32(len(p.outputs)), table)
	offset := p.layout.Bytes + slot*4*sampler.MaxBreakerWords
	if missing {
		b.missing = append(b.missing, Table{offset, table.Words()})
		round := &b.rounds[len(b.rounds)-1]
		round.Tables = b.missing[len(b.missing)-len(round.Tables)-1:]
	}
	return int32((offset - p.layout.Words) / 4)
}

// ForgetTables is for a packed step whose tables may not have reached the device.
func (p *Packer) ForgetTables() {
	clear(p.breakers.slotOf)
	clear(p.breakers.slots)
}
