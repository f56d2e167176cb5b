package step

import (
	"math"

	"bora/internal/device"
)

const pageTokens = device.PageTokens

// Packed sums up a packed step.
type Packed struct {
	Header
	// Bytes is how much of the buffer the device needs.
	Bytes int
	// Rounds are at least one. The next Pack reuses their memory.
	Rounds []Round
	// Decodes says that each row is a span of its own and has one output.
	Decodes bool
}

// Packer packs a runner's steps without allocating.
type Packer struct {
	shape   Shape
	layout  Layout
	pool    uint64
	windows map[Schedule]int32
	// groupEnds holds the row after each group's last.
	groupEnds []int32
	tiles     []Item
	breakers  breakerSlots

	// These lie in the buffer that is being packed.
	rows    []Row
	outputs []Output
	words   []uint32
}

// NewPacker returns a packer for steps of this shape, over the KV pool at a device address.
func NewPacker(shape Shape, pool uint64) *Packer {
	return &Packer{
		shape: shape, layout: shape.Layout(), pool: pool, windows: shape.windows(),
		groupEnds: make([]int32, 0, shape.Plan.MaxRows),
		tiles:     make([]Item, 0, shape.maxTiles(shape.Plan.MaxRows)),
		breakers:  newBreakerSlots(&shape),
	}
}

// Pack writes a validated batch to buffer, which has Layout.Bytes bytes, aligned to 8.
func (p *Packer) Pack(buffer []byte, batch *device.Batch) Packed {
	plan := &p.shape.Plan
	p.rows = section[Row](buffer, p.layout.Rows, plan.MaxRows)
	p.outputs = section[Output](buffer, p.layout.Outputs, plan.MaxOutputs)
	p.words = section[uint32](buffer, p.layout.Words, p.shape.maxWords())
	copy(section[device.PageCopy](buffer, p.layout.Copies, len(batch.Copies))[:len(batch.Copies)], batch.Copies)
	spans := 0
	p.groupEnds = p.groupEnds[:0]
	for _, group := range batch.Groups {
		p.packGroup(group, batch.Tokens)
		spans += len(group.Spans)
		p.groupEnds = append(p.groupEnds, int32(len(p.rows)))
	}
	p.breakers.beginStep()
	for i := range batch.Outputs {
		p.packOutput(&batch.Outputs[i])
	}

	header := Header{
		Pool: p.pool, Rows: int32(len(p.rows)), Outputs: int32(len(p.outputs)), Copies: int32(len(batch.Copies)),
	}
	for schedule, window := range p.windows {
		counts, extent := p.packAttention(buffer, schedule, window), schedule.extent()
		header.Counts[schedule] = counts
		header.Items[extent], header.Merges[extent] = max(header.Items[extent], counts.Items), max(header.Merges[extent], counts.Merges)
	}
	section[Header](buffer, 0, 1)[:1][0] = header
	return Packed{
		Header: header, Bytes: p.layout.Words + 4*len(p.words), Rounds: p.breakers.rounds,
		Decodes: spans > 0 && spans == len(p.rows) && spans == len(p.outputs),
	}
}

func (p *Packer) packGroup(group device.Group, tokens []int32) {
	row := Row{SharedEntry: int32(len(p.words)), SharedPages: int32(len(group.Shared))}
	p.packEntries(group.Shared)
	for _, span := range group.Spans {
		row.OwnEntry = int32(len(p.words))
		p.packEntries(span.Pages)
		for row.Position = span.Position; row.Position < span.Position+span.Rows; row.Position++ {
			row.Token = tokens[len(p.rows)]
			row.PoolSlot = span.Pages[row.Position/pageTokens-row.SharedPages]*pageTokens + row.Position%pageTokens
			p.rows = append(p.rows, row)
		}
		p.words[len(p.words)-1] = uint32(row.PoolSlot)
	}
}

// packEntries lists full pages.
func (p *Packer) packEntries(pages []int32) {
	for _, page := range pages {
		p.words = append(p.words, uint32(page)*pageTokens+pageTokens-1)
	}
}

func (p *Packer) packOutput(output *device.Output) {
	top := min(output.TopLogprobs, int32(p.shape.Vocabulary))
	if p.shape.Vocabulary == 0 || output.Want == device.WantLogprob {
		p.outputs = append(p.outputs, Output{Row: output.Row, TopLogprobs: top, GivenToken: output.Token})
		return
	}
	params, draw, plan := output.Params, output.Draw(), &p.shape.Plan
	packed := Output{
		Row: output.Row, PromptTokens: min(output.PromptTokens, int32(plan.MaxContext)), Uniform: draw.Uniform,
		TopLogprobs: top, GivenToken: -1,
		TopK:          int32(min(max(params.TopK, 0), p.shape.Vocabulary)),
		FirstBiasWord: int32(len(p.words)), Biases: int32(len(params.Bias)),
		ExponentScale: exponentScale(draw.Temperature), TopPScale: exponentScale(draw.TopPTemperature),
		TopNSigma: params.TopNSigma, TopP: params.TopP, MinPDistance: draw.MinPDistance, XTCThreshold: draw.XTCThreshold,
		RepetitionPenalty: params.RepetitionPenalty, PresencePenalty: params.PresencePenalty,
		FrequencyPenalty: params.FrequencyPenalty, PenaltyRange: plan.Reach(params.PenaltyRange),
	}
	for _, bias := range params.Bias {
		p.words = append(p.words, uint32(bias.Token), math.Float32bits(bias.Bias))
	}
	if draw.XTCThreshold < 1 {
		packed.FirstProtectedWord, packed.ProtectedTokens = int32(len(p.words)), int32(len(params.XTC.Protected))
		for _, token := range params.XTC.Protected {
			p.words = append(p.words, uint32(token))
		}
	}
	if dry := &params.DRY; dry.Multiplier > 0 {
		packed.DRYMultiplier, packed.DRYLog2Base = dry.Multiplier, float32(math.Log2(float64(min(dry.Base, math.MaxFloat32))))
		packed.DRYRange, packed.DRYAllowedLength = plan.Reach(dry.Range), int32(min(dry.AllowedLength, plan.MaxContext))
		packed.FirstBreakerWord = p.packBreakers(dry.Breakers)
	}
	p.outputs = append(p.outputs, packed)
}

// exponentScale stays finite and above zero at any other temperature than 0, so
// that its product with a distance from the largest logit is never NaN.
func exponentScale(temperature float32) float32 {
	if temperature == 0 {
		return 0
	}
	const leastNormal = 0x1p-126
	return float32(min(max(math.Log2E/float64(temperature), leastNormal), math.MaxFloat32))
}
