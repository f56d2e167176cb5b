package step

import (
	"errors"
	"fmt"
	"math"

	"bora/internal/device"
)

const pageTokens = device.PageTokens

// Pool is the KV pool's device addresses and its number of pages.
type Pool struct {
	Values, Tokens uint64
	Pages          int
}

// Packed sums up a packed step.
type Packed struct {
	Header
	// Bytes is how much of the buffer has to be uploaded.
	Bytes int
	// Decodes says that each row is a span of its own and has one output.
	Decodes bool
}

// Packer packs a runner's steps in order, without allocating. It checks every
// index that a kernel will follow, since a wild one would end the CUDA context.
type Packer struct {
	shape  Shape
	layout Layout
	pool   Pool
	// sampled is the number of tokens that the previous step chose.
	sampled int
	// groupEnds holds the row after each group's last.
	groupEnds []int32
	tiles     []Item

	// These lie in the buffer that is being packed.
	rows    []Row
	outputs []Output
	words   []uint32
}

// NewPacker returns a packer for steps of this shape.
func NewPacker(shape Shape, pool Pool) *Packer {
	return &Packer{
		shape: shape, layout: shape.Layout(), pool: pool,
		groupEnds: make([]int32, 0, shape.Plan.MaxRows),
		tiles:     make([]Item, 0, shape.maxTiles(shape.Plan.MaxRows)),
	}
}

// Pack writes a batch to buffer, which has Layout.Bytes bytes, aligned to 8.
func (p *Packer) Pack(buffer []byte, batch *device.Batch) (Packed, error) {
	plan := &p.shape.Plan
	if len(batch.Tokens) > plan.MaxRows || len(batch.Copies) > plan.MaxRows || len(batch.Outputs) > plan.MaxOutputs {
		return Packed{}, fmt.Errorf("%d rows, %d page copies and %d outputs exceed the plan's %d rows and %d outputs",
			len(batch.Tokens), len(batch.Copies), len(batch.Outputs), plan.MaxRows, plan.MaxOutputs)
	}
	p.rows = section[Row](buffer, p.layout.Rows, plan.MaxRows)
	p.outputs = section[Output](buffer, p.layout.Outputs, plan.MaxOutputs)
	p.words = section[uint32](buffer, p.layout.Words, p.shape.maxWords())
	if err := p.packCopies(buffer, batch.Copies); err != nil {
		return Packed{}, err
	}
	spans, err := p.packGroups(batch)
	if err != nil {
		return Packed{}, err
	}
	for i := range batch.Outputs {
		if err := p.packOutput(&batch.Outputs[i]); err != nil {
			return Packed{}, fmt.Errorf("output %d: %w", i, err)
		}
	}

	header := Header{
		Pool: p.pool.Values, PoolTokens: p.pool.Tokens, Pages: int32(p.pool.Pages),
		Rows: int32(len(p.rows)), Outputs: int32(len(p.outputs)), Copies: int32(len(batch.Copies)),
	}
	for extent, attends := range p.shape.Attends {
		if attends {
			header.Items[extent], header.Merges[extent] = p.packAttention(buffer, device.Extent(extent))
		}
	}
	section[Header](buffer, 0, 1)[:1][0] = header
	if p.shape.Vocabulary > 0 {
		p.sampled = len(p.outputs)
	}
	return Packed{
		Header: header, Bytes: p.layout.Words + 4*len(p.words),
		Decodes: spans > 0 && spans == len(p.rows) && spans == len(p.outputs),
	}, nil
}

func (p *Packer) checkPage(page int32) error {
	if page < 0 || int(page) >= p.pool.Pages {
		return fmt.Errorf("page %d is outside the pool of %d", page, p.pool.Pages)
	}
	return nil
}

func (p *Packer) packCopies(buffer []byte, copies []device.PageCopy) error {
	for _, c := range copies {
		if err := errors.Join(p.checkPage(c.From), p.checkPage(c.To)); err != nil {
			return fmt.Errorf("page copy: %w", err)
		}
	}
	copy(section[device.PageCopy](buffer, p.layout.Copies, len(copies))[:len(copies)], copies)
	return nil
}

// packGroups returns the number of spans.
func (p *Packer) packGroups(batch *device.Batch) (spans int, err error) {
	p.groupEnds = p.groupEnds[:0]
	for i, group := range batch.Groups {
		if len(group.Spans) == 0 {
			continue
		}
		if err := p.packGroup(group, batch.Tokens); err != nil {
			return 0, fmt.Errorf("group %d: %w", i, err)
		}
		spans += len(group.Spans)
		p.groupEnds = append(p.groupEnds, int32(len(p.rows)))
	}
	if len(p.rows) != len(batch.Tokens) {
		return 0, fmt.Errorf("the spans have %d rows for %d tokens", len(p.rows), len(batch.Tokens))
	}
	return spans, nil
}

func (p *Packer) packGroup(group device.Group, tokens []int32) error {
	for _, span := range group.Spans {
		if err := p.checkSpan(span, len(group.Shared)); err != nil {
			return err
		}
	}
	row := Row{SharedEntry: int32(len(p.words)), SharedPages: int32(len(group.Shared))}
	if err := p.packEntries(group.Shared); err != nil {
		return err
	}
	for _, span := range group.Spans {
		if int(span.Rows) > len(tokens)-len(p.rows) {
			return fmt.Errorf("the spans have more rows than the %d tokens", len(tokens))
		}
		row.OwnEntry = int32(len(p.words))
		if err := p.packEntries(span.Pages); err != nil {
			return err
		}
		for row.Position = span.Position; row.Position < span.Position+span.Rows; row.Position++ {
			row.Token = tokens[len(p.rows)]
			if err := p.checkToken(row.Token); err != nil {
				return err
			}
			row.PoolSlot = span.Pages[row.Position/pageTokens-row.SharedPages]*pageTokens + row.Position%pageTokens
			p.rows = append(p.rows, row)
		}
		p.words[len(p.words)-1] = uint32(row.PoolSlot)
	}
	return nil
}

func (p *Packer) checkSpan(span device.Span, sharedPages int) error {
	end := int(span.Position) + int(span.Rows)
	switch limit := min(p.shape.Plan.MaxContext, p.shape.Positions); {
	case span.Rows < 1 || int(span.Position) < sharedPages*pageTokens:
		return fmt.Errorf("a span of %d rows at position %d cannot follow %d shared pages", span.Rows, span.Position, sharedPages)
	case end > limit:
		return fmt.Errorf("a span ends at position %d, past the context of %d", end, limit)
	case sharedPages+len(span.Pages) != ceilDiv(end, pageTokens):
		return fmt.Errorf("a sequence of %d tokens has %d pages", end, sharedPages+len(span.Pages))
	}
	return nil
}

func (p *Packer) checkToken(token int32) error {
	switch {
	case int(token) >= p.shape.Tokens:
		return fmt.Errorf("token %d is outside the embedding table of %d", token, p.shape.Tokens)
	case token < 0 && int(device.Sampled(token)) >= p.sampled:
		return fmt.Errorf("a token stands for output %d, but the previous step sampled %d", device.Sampled(token), p.sampled)
	case token < 0 && p.shape.Vocabulary > p.shape.Tokens:
		return fmt.Errorf("a token sampled from %d may be outside the embedding table of %d", p.shape.Vocabulary, p.shape.Tokens)
	}
	return nil
}

// packEntries lists full pages.
func (p *Packer) packEntries(pages []int32) error {
	for _, page := range pages {
		if err := p.checkPage(page); err != nil {
			return err
		}
		p.words = append(p.words, uint32(page)*pageTokens+pageTokens-1)
	}
	return nil
}

func (p *Packer) packOutput(output *device.Output) error {
	previous := int32(0)
	if len(p.outputs) > 0 {
		previous = p.outputs[len(p.outputs)-1].Row
	}
	if output.Row < previous || int(output.Row) >= len(p.rows) {
		return fmt.Errorf("row %d is out of order, or not among the batch's %d", output.Row, len(p.rows))
	}
	params := output.Params
	switch {
	case p.shape.Vocabulary == 0:
		p.outputs = append(p.outputs, Output{Row: output.Row})
		return nil
	case params == nil:
		return errors.New("it has no sampling parameters")
	case len(params.Bias) > device.MaxBiases:
		return fmt.Errorf("%d biases exceed the limit of %d", len(params.Bias), device.MaxBiases)
	case output.TopLogprobs < 0 || output.TopLogprobs > device.MaxTopLogprobs:
		return fmt.Errorf("%d top logprobs are not from 0 to %d", output.TopLogprobs, device.MaxTopLogprobs)
	case output.PromptTokens < 0 || !(output.Uniform >= 0 && output.Uniform < 1):
		return fmt.Errorf("a prompt of %d tokens or the draw %g is out of range", output.PromptTokens, output.Uniform)
	case !(params.Temperature >= 0 && params.TopP >= 0 && params.MinP >= 0 && params.MinP <= 1):
		return fmt.Errorf("temperature %g, top-p %g or min-p %g is out of range", params.Temperature, params.TopP, params.MinP)
	}
	p.outputs = append(p.outputs, Output{
		Row: output.Row, PromptTokens: min(output.PromptTokens, int32(p.shape.Plan.MaxContext)), Uniform: output.Uniform,
		TopLogprobs:   min(output.TopLogprobs, int32(p.shape.Vocabulary)),
		TopK:          int32(min(max(params.TopK, 0), p.shape.Vocabulary)),
		FirstBiasWord: int32(len(p.words)), Biases: int32(len(params.Bias)),
		ExponentScale: exponentScale(params.Temperature), TopP: params.TopP, MinP: params.MinP,
		RepetitionPenalty: params.RepetitionPenalty, PresencePenalty: params.PresencePenalty,
		FrequencyPenalty: params.FrequencyPenalty,
	})
	for _, bias := range params.Bias {
		p.words = append(p.words, uint32(bias.Token), math.Float32bits(bias.Bias))
	}
	return nil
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
