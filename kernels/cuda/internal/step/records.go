// Package step turns a device.Batch into the one block of bytes that the CUDA
// kernels read, and shares out its attention among the card's blocks. It is
// plain Go, so it is tested and timed without a card. A Packer belongs to one
// goroutine.
//
// The records here are those of src/step.h, field for field.
package step

import (
	"bora/internal/device"
	"bora/sampler"
)

// TileRows is the most query rows that one block of attention takes. A query
// row is one head of one token; those of a KV head are numbered token by token.
const TileRows = 64

// Header holds a step's counts, and the pool, which graphs are captured without.
type Header struct {
	// Pool is a device address.
	Pool                  uint64
	Rows, Outputs, Copies int32
	// Items and Merges size the grids. For each device.Extent, they are the most
	// that one of its schedules has.
	Items, Merges [2]int32
	Counts        [Schedules]Counts
}

// Counts are the lengths of a Schedule's lists.
type Counts struct{ Items, Merges int32 }

// Row is a token of the batch. Its sequence's pages are two runs of entries
// among the step's words. An entry is the pool slot of its page's last token:
// the page times PageTokens, plus the number of written slots, less one.
type Row struct {
	Token, Position                    int32
	SharedEntry, SharedPages, OwnEntry int32
	// PoolSlot is where the row's own key, value and token id are stored.
	PoolSlot int32
}

// Output is a device.Output with its parameters and its device.Draw.
type Output struct {
	Row, PromptTokens, TopLogprobs, TopK int32
	// GivenToken is -1 to draw one.
	GivenToken int32
	// Each bias is two words: the token, and the amount's bits.
	FirstBiasWord, Biases               int32
	FirstProtectedWord, ProtectedTokens int32
	// FirstBreakerWord is set if DRYMultiplier is above 0.
	FirstBreakerWord                         int32
	PenaltyRange, DRYRange, DRYAllowedLength int32
	Uniform                                  float32
	// ExponentScale is log2(e) over the temperature, or 0 to take the largest.
	// TopPScale is the same for top-p's temperature.
	ExponentScale, TopPScale                             float32
	TopNSigma, TopP, MinPDistance, XTCThreshold          float32
	RepetitionPenalty, PresencePenalty, FrequencyPenalty float32
	DRYMultiplier, DRYLog2Base                           float32
}

// Item is the work of one block for each KV head: a tile of query rows, and a
// run of shared entries followed by a run of the rows' own.
type Item struct {
	FirstRow, Rows           int32
	SharedEntry, SharedPages int32
	OwnEntry, OwnPages       int32
	// Partial is where the item leaves its state, or -1 if it has the whole tile.
	Partial int32
}

func (i Item) pages() int32 { return i.SharedPages + i.OwnPages }

// Merge is a tile whose pages were split over several items.
type Merge struct {
	FirstRow, Rows, FirstPartial, Partials int32
}

// Result is what the device reports for an output.
type Result struct {
	Chosen sampler.TokenLogprob
	Top    [device.MaxTopLogprobs]sampler.TokenLogprob
}
