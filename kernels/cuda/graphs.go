//go:build cuda || emulated

package cuda

// #include "step.h"
import "C"

import (
	"cmp"
	"slices"

	"bora/internal/device"
	"bora/kernels/cuda/internal/step"
)

const (
	// Decode steps of up to maxGraphRows rows are padded to a multiple of
	// graphBucket, and replay the whole pass from the graph of that size.
	graphBucket  = 8
	maxGraphRows = 64
	// Any other step replays its trunk, unless that pads it by this many rows. It is
	// then so large that the padding could cost more than the launches.
	maxGraphPadding = 32
)

// This compiles only if a step that is replayed whole samples in one round.
const _ = uint(step.BreakerSlots - maxGraphRows)

// graphs are a runner's recordings of its forward pass.
type graphs struct {
	// decodes[i] is for (i+1) × graphBucket rows.
	decodes []C.bora_graph
	// trunks are by rising number of rows. A graph for each number of outputs too
	// would be hundreds, to save a dozen launches.
	trunks []trunk
	// crown is kept here so that a step does not allocate it.
	crown part
}

type trunk struct {
	rows  int
	graph C.bora_graph
}

// part is the Ops that queue either a pass's trunk, which is its operations up to
// the first with a PerOutput result, or its crown, which is the rest.
type part struct {
	*pass
	wantsCrown, inCrown bool
	queued              int
}

func (p *part) includes(dst device.Tensor) bool {
	p.inCrown = p.inCrown || dst.(*tensor).extent == device.PerOutput
	if p.inCrown == p.wantsCrown {
		p.queued++
	}
	return p.inCrown == p.wantsCrown
}

func (p *part) Embed(dst device.Tensor, tokens, positions device.Table) {
	if p.includes(dst) {
		p.pass.Embed(dst, tokens, positions)
	}
}

func (p *part) Apply(dst, src device.Tensor, layer device.Linear) {
	if p.includes(dst) {
		p.pass.Apply(dst, src, layer)
	}
}

func (p *part) Attend(dst, qkv device.Tensor, layer int) {
	if p.includes(dst) {
		p.pass.Attend(dst, qkv, layer)
	}
}

func (p *part) Gather(dst, src device.Tensor) {
	if p.includes(dst) {
		p.pass.Gather(dst, src)
	}
}

func (p *part) Sample(logits device.Tensor, vocabulary int) {
	if p.includes(logits) {
		p.pass.Sample(logits, vocabulary)
	}
}

func (r *runner) graphsFor(adapted bool) *graphs {
	if adapted {
		return &r.adaptedGraphs
	}
	return &r.graphs
}

// enqueueForward queues the forward pass of an uploaded step. A held one stops short of
// Sample, which the graphs of whole passes include.
func (r *runner) enqueueForward(packed step.Packed, adapted, held bool) error {
	r.pass = pass{runner: r, counts: packed.Header, adapted: adapted, laterRounds: packed.Rounds[1:], held: held}
	rows, recorded := int(packed.Rows), r.graphsFor(adapted)
	if bucket := (rows - 1) / graphBucket; packed.Decodes && !held && bucket < len(recorded.decodes) {
		return check("replaying a graph", C.bora_replay(recorded.decodes[bucket], r.gpu.stream))
	}
	if i := slices.IndexFunc(recorded.trunks, func(t trunk) bool { return t.rows >= rows && t.rows-rows < maxGraphPadding }); i >= 0 {
		r.pass.fail(check("replaying a graph", C.bora_replay(recorded.trunks[i].graph, r.gpu.stream)))
		recorded.crown = part{pass: &r.pass, wantsCrown: true}
		r.forward(&recorded.crown)
	} else {
		r.forward(&r.pass)
	}
	return r.pass.err
}

// bucket is the pass that covers every step of up to this many rows and outputs.
func (r *runner) bucket(rows int) pass {
	items, merges := int32(r.shape.MaxItems(rows)), int32(r.shape.MaxMerges(rows))
	return pass{runner: r, counts: step.Header{
		Rows: int32(rows), Outputs: int32(rows), Items: [2]int32{items, items}, Merges: [2]int32{merges, merges},
	}}
}

// capture records the work that `queue` puts on the stream. The caller frees the graph.
func (g *gpu) capture(queue func() error) (C.bora_graph, error) {
	if err := check("starting a graph", C.bora_begin_capture(g.stream)); err != nil {
		return nil, err
	}
	var graph C.bora_graph
	err := cmp.Or(queue(), check("making a graph", C.bora_end_capture(g.stream, &graph)))
	if err != nil && graph != nil {
		C.bora_free_graph(graph)
		return nil, err
	}
	return graph, err
}

func (r *runner) recordsGraphs() bool { return !r.gpu.options.NoGraphs && !r.plan.Brief }

// graphRows returns the most rows at which an operation of the trunk, or of the crown, is replayed.
func (r *runner) graphRows(inTrunk bool) int {
	switch {
	case !r.recordsGraphs():
		return 0
	case inTrunk:
		return r.plan.MaxRows
	}
	return maxGraphRows
}

// captureGraphs replaces the runner's graphs, if it has any. No step may be in flight.
func (r *runner) captureGraphs(forward func(device.Ops)) error {
	r.freeGraphs()
	if !r.recordsGraphs() {
		return nil
	}
	err := cmp.Or(r.captureDecodes(forward, false), r.captureTrunks(forward, false))
	if err != nil || r.plan.Adapters.Count == 0 {
		return err
	}
	return cmp.Or(r.captureDecodes(forward, true), r.captureTrunks(forward, true))
}

func (r *runner) captureDecodes(forward func(device.Ops), adapted bool) error {
	kept := r.graphsFor(adapted)
	for covered := 0; covered < min(maxGraphRows, r.plan.MaxOutputs); covered += graphBucket {
		whole := r.bucket(min(covered+graphBucket, r.plan.MaxOutputs))
		whole.adapted = adapted
		graph, err := r.gpu.capture(func() error {
			forward(&whole)
			return whole.err
		})
		if err != nil {
			return err
		}
		kept.decodes = append(kept.decodes, graph)
	}
	return nil
}

func (r *runner) captureTrunks(forward func(device.Ops), adapted bool) error {
	kept := r.graphsFor(adapted)
	for rows := 0; rows < r.plan.MaxRows; {
		rows = r.productRows(rows + 1)
		recorded := part{pass: new(r.bucket(rows))}
		recorded.adapted = adapted
		graph, err := r.gpu.capture(func() error {
			forward(&recorded)
			return recorded.err
		})
		if err != nil {
			return err
		}
		if recorded.queued == 0 {
			C.bora_free_graph(graph)
			break
		}
		kept.trunks = append(kept.trunks, trunk{rows, graph})
	}
	return nil
}

func (r *runner) freeGraphs() {
	for _, graph := range slices.Concat(r.graphs.decodes, r.adaptedGraphs.decodes) {
		C.bora_free_graph(graph)
	}
	for _, t := range slices.Concat(r.graphs.trunks, r.adaptedGraphs.trunks) {
		C.bora_free_graph(t.graph)
	}
	r.graphs, r.adaptedGraphs = graphs{}, graphs{}
}
