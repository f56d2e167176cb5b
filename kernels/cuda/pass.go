//go:build cuda || emulated

package cuda

// #include "step.h"
import "C"

import (
	"bora/internal/device"
	"bora/kernels/cuda/internal/step"
)

// pass is the Ops that queue kernels, for one step or for a graph. The survey
// has checked their operands.
type pass struct {
	*runner
	// counts size the grids. A graph's are upper bounds.
	counts step.Header
	// adapted says that some rows may have adapters.
	adapted bool
	// laterRounds are the step's rounds of sampling after the first. A graph has none.
	laterRounds []step.Round
	// held leaves Sample for Resume, which gives it the maskings, in device memory, if any has a mask.
	held     bool
	maskings *C.bora_masking
	err      error
}

func (p *pass) rows(extent device.Extent) int {
	if extent == device.PerOutput {
		return int(p.counts.Outputs)
	}
	return int(p.counts.Rows)
}

// fail keeps the first error.
func (p *pass) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

func (p *pass) Embed(dst device.Tensor, tokens, positions device.Table) {
	d := dst.(*tensor)
	positionTable, _ := positions.(*table)
	p.fail(check("embedding", C.bora_embed(p.view, d.floats(), C.int(d.width),
		tokens.(*table).view(), positionTable.view(), C.int(p.counts.Rows), p.gpu.stream)))
}

func (p *pass) Attend(dst, qkv device.Tensor, layer int) {
	d, from := dst.(*tensor), qkv.(*tensor)
	p.fail(check("storing keys and values", C.bora_store_kv(p.view, from.memory, C.int(from.dtype),
		p.layers[layer], C.int(p.counts.Rows), p.gpu.stream)))
	p.fail(check("attending", C.bora_attend(p.view, d.memory, C.int(d.dtype), C.int(d.extent), C.int(p.shape.Schedule(d.extent, layer)),
		p.layers[layer], C.int(p.counts.Items[d.extent]), C.int(p.counts.Merges[d.extent]), p.gpu.stream)))
}

func (p *pass) Gather(dst, src device.Tensor) {
	d := dst.(*tensor)
	p.fail(check("gathering", C.bora_gather(p.view, d.floats(), src.(*tensor).floats(),
		C.int(d.width), C.int(p.counts.Outputs), p.gpu.stream)))
}

func (p *pass) Sample(logits device.Tensor, vocabulary int) {
	if p.held {
		return
	}
	l, first := logits.(*tensor), int32(0)
	sampleUpTo := func(end int32) {
		p.fail(check("sampling", C.bora_sample(p.view, l.floats(), C.int(l.width), C.int(vocabulary), C.int(first), C.int(end), p.maskings, p.gpu.stream)))
		first = end
	}
	for _, round := range p.laterRounds {
		sampleUpTo(round.First)
		p.fail(p.uploadTables(round.Tables))
	}
	sampleUpTo(p.counts.Outputs)
}

// Report queues nothing: the scores are downloaded with the step's other results.
func (p *pass) Report(scores device.Tensor) { p.reported = scores.(*tensor) }
