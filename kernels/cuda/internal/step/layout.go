package step

import (
	"unsafe"

	"bora/internal/device"
	"bora/sampler"
)

// Shape is what stays the same over all of a runner's steps.
type Shape struct {
	Plan device.Plan
	// ResidentBlocks is how many blocks of attention the card runs at once.
	ResidentBlocks int
	// Attends says, by extent, whether the forward pass has such an Attend.
	Attends [2]bool
	device.Demands
}

// Layout gives the byte offsets of a step's sections; the header is at 0. They
// are fixed, so that graphs can hold their addresses. Words come last because
// they may be many, and only those in use are uploaded.
type Layout struct {
	Rows, Outputs, Copies int
	Items, Merges         [Schedules]int
	Words                 int
	// Bytes is the size of the largest step. On the device, DRY's tables follow it up
	// to DeviceBytes, and outlast a step.
	Bytes, DeviceBytes int
}

// Layout places the sections.
func (s *Shape) Layout() Layout {
	var l Layout
	place := func(count int, size uintptr) int {
		const cacheLine = 128
		offset := l.Bytes
		l.Bytes += ceilDiv(count*int(size), cacheLine) * cacheLine
		return offset
	}
	place(1, unsafe.Sizeof(Header{}))
	l.Rows = place(s.Plan.MaxRows, unsafe.Sizeof(Row{}))
	l.Outputs = place(s.Plan.MaxOutputs, unsafe.Sizeof(Output{}))
	l.Copies = place(s.Plan.MaxRows, unsafe.Sizeof(device.PageCopy{}))
	for schedule := range Schedules {
		tokens := [2]int{device.PerToken: s.Plan.MaxRows, device.PerOutput: s.Plan.MaxOutputs}[schedule.extent()]
		l.Items[schedule] = place(s.MaxItems(tokens), unsafe.Sizeof(Item{}))
		l.Merges[schedule] = place(s.MaxMerges(tokens), unsafe.Sizeof(Merge{}))
	}
	l.Words = place(s.maxWords(), 4)
	l.DeviceBytes = l.Bytes + s.breakerSlots()*4*sampler.MaxBreakerWords
	return l
}

func (s *Shape) maxWords() int {
	return s.Plan.MaxRows*ceilDiv(s.Plan.MaxContext, device.PageTokens) + s.Plan.MaxOutputs*(2*device.MaxBiases+device.MaxProtected)
}

func (s *Shape) breakerSlots() int {
	return min(s.Vocabulary, 1) * min(s.Plan.MaxOutputs, BreakerSlots)
}

func (s *Shape) headsPerKVHead() int { return s.Plan.Attention.Heads / s.Plan.Attention.KVHeads }

func (s *Shape) maxTiles(tokens int) int { return tokens * ceilDiv(s.headsPerKVHead(), TileRows) }

// ItemsPerWave is the number of items that fill the card.
func (s *Shape) ItemsPerWave() int { return max(1, s.ResidentBlocks/s.Plan.Attention.KVHeads) }

// maxCuts bounds the items that splitting adds to a step's tiles.
func (s *Shape) maxCuts() int { return maxWaves * s.ItemsPerWave() }

// MaxItems bounds the items of a step in which this many tokens attend.
func (s *Shape) MaxItems(tokens int) int { return s.maxTiles(tokens) + s.maxCuts() }

// MaxMerges bounds the merges of a step in which this many tokens attend.
func (s *Shape) MaxMerges(tokens int) int { return min(s.maxTiles(tokens), s.maxCuts()) }

// MaxPartials bounds the partial states of one Attend.
func (s *Shape) MaxPartials() int { return s.MaxMerges(s.Plan.MaxRows) + s.maxCuts() }

func ceilDiv[T int | int32](value, divisor T) T { return (value + divisor - 1) / divisor }

// section is an empty slice with room for count records at an offset of buffer.
func section[T any](buffer []byte, offset, count int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(&buffer[offset])), count)[:0]
}

// Window is a layer's, or 0 if no sequence can outgrow it.
func (s *Shape) Window(layer int) int {
	if window := s.Plan.Attention.WindowOf(layer); window < s.Plan.MaxContext {
		return window
	}
	return 0
}
