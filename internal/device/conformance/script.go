package conformance

import (
	"math"
	"slices"

	"bora/internal/device"
)

// script is a run of valid batches, written in terms of sequences as a scheduler
// would see them. It is written in full before a runner is planned to fit it exactly.
type script struct {
	// alphabet is the number of token ids that its sequences use.
	alphabet int
	steps    []*step
	// tokens holds the token of every row of every step. A row's id is its index here.
	tokens []int32
	// viaHost sends every page to the host and back after each step.
	viaHost bool

	pages   int
	copies  []device.PageCopy
	context int
}

type step struct {
	batch device.Batch
	// histories has, for each row, the ids of its sequence's rows up to itself.
	histories [][]int32
	// draws are the outputs' references, if they are known beforehand.
	draws []draw
}

type sequence struct {
	// seed and a position decide a token, unless next is set.
	seed uint32
	next *int32
	// promptTokens is what its outputs report; 0 makes every token a prompt token.
	promptTokens int
	rows, pages  []int32
}

// advance extends a sequence, and asks for outputs at the last of its new rows.
type advance struct {
	sequence      *sequence
	rows, outputs int
}

// everyOtherRow stands in advance.outputs for an output at each second row.
const everyOtherRow = -1

// group holds the advances whose sequences read their common pages together.
type group []advance

// together advances sequences as one group, with an output each.
func together(rows int, sequences ...*sequence) group {
	var g group
	for _, sequence := range sequences {
		g = append(g, advance{sequence, rows, 1})
	}
	return g
}

// apart advances each sequence as its own group, with an output each.
func apart(rows int, sequences ...*sequence) []group {
	var groups []group
	for _, sequence := range sequences {
		groups = append(groups, together(rows, sequence))
	}
	return groups
}

func newSequences(count int, firstSeed uint32) []*sequence {
	sequences := make([]*sequence, count)
	for i := range sequences {
		sequences[i] = &sequence{seed: firstSeed + uint32(i)}
	}
	return sequences
}

func (s *script) newPage() int32 {
	s.pages++
	return int32(s.pages - 1)
}

// candidates returns the parent and count-1 forks of it, whose prompt is what it
// holds now. They share its full pages; the next step copies a partial one.
func (s *script) candidates(parent *sequence, count int) []*sequence {
	parent.promptTokens = len(parent.rows)
	family := []*sequence{parent}
	for i := 1; i < count; i++ {
		child := &sequence{
			seed: parent.seed + uint32(i)<<16, promptTokens: parent.promptTokens,
			rows: slices.Clone(parent.rows), pages: slices.Clone(parent.pages),
		}
		if last := len(child.pages) - 1; len(child.rows)%device.PageTokens != 0 {
			child.pages[last] = s.newPage()
			s.copies = append(s.copies, device.PageCopy{From: parent.pages[last], To: child.pages[last]})
		}
		family = append(family, child)
	}
	return family
}

// sharedPages counts the full pages that all of a group's sequences begin with.
func (g group) sharedPages() int {
	if len(g) == 1 {
		return 0
	}
	first := g[0].sequence
	shared := len(first.rows) / device.PageTokens
	for _, member := range g[1:] {
		shared = min(shared, len(member.sequence.rows)/device.PageTokens)
		for shared > 0 && member.sequence.pages[shared-1] != first.pages[shared-1] {
			shared--
		}
	}
	return shared
}

// step appends a batch.
func (s *script) step(groups ...group) *step {
	next := &step{batch: device.Batch{Copies: s.copies}}
	s.copies = nil
	for _, g := range groups {
		shared := g.sharedPages()
		built := device.Group{Shared: slices.Clone(g[0].sequence.pages[:shared])}
		for _, member := range g {
			position := len(member.sequence.rows)
			s.extend(next, member)
			built.Spans = append(built.Spans, device.Span{
				Position: int32(position), Rows: int32(member.rows),
				Pages: slices.Clone(member.sequence.pages[shared:]),
			})
		}
		next.batch.Groups = append(next.batch.Groups, built)
	}
	s.steps = append(s.steps, next)
	return next
}

func (s *script) extend(into *step, member advance) {
	sequence := member.sequence
	for i := range member.rows {
		position := len(sequence.rows)
		if position%device.PageTokens == 0 {
			sequence.pages = append(sequence.pages, s.newPage())
		}
		hash := math.Abs(float64(device.SyntheticWeight(sequence.seed, uint32(position))))
		token := int32(int(hash*(1<<23)) % s.alphabet)
		if sequence.next != nil {
			token, sequence.next = *sequence.next, nil
		}
		sequence.rows = append(sequence.rows, int32(len(s.tokens)))
		s.tokens = append(s.tokens, token)

		output := device.Output{Row: int32(len(into.histories)), PromptTokens: int32(position + 1)}
		if sequence.promptTokens > 0 {
			output.PromptTokens = int32(sequence.promptTokens)
		}
		switch {
		case member.outputs == everyOtherRow && i%2 == 0:
			into.batch.Outputs = append(into.batch.Outputs, output)
		case member.outputs > 0 && i == member.rows-1:
			into.batch.Outputs = append(into.batch.Outputs, slices.Repeat([]device.Output{output}, member.outputs)...)
		}
		into.batch.Tokens = append(into.batch.Tokens, token)
		into.histories = append(into.histories, sequence.rows)
	}
	s.context = max(s.context, len(sequence.rows))
}

// tokensOf returns the tokens of a history.
func (s *script) tokensOf(history []int32) []int32 {
	tokens := make([]int32, len(history))
	for i, row := range history {
		tokens[i] = s.tokens[row]
	}
	return tokens
}

// plan is the smallest that holds the script and a whole page.
func (s *script) plan(attention device.Attention) device.Plan {
	plan := device.Plan{
		MaxRows: device.PageTokens, MaxOutputs: 1,
		MaxContext: max(s.context, device.PageTokens), Attention: attention,
	}
	for _, step := range s.steps {
		plan.MaxOutputs = max(plan.MaxOutputs, len(step.batch.Outputs))
		plan.MaxRows = max(plan.MaxRows, plan.MaxOutputs, len(step.batch.Tokens), len(step.batch.Copies))
	}
	return plan
}

// rows is the number of rows that a tensor has in this step.
func (s *step) rows(extent device.Extent) int {
	if extent == device.PerOutput {
		return len(s.batch.Outputs)
	}
	return len(s.batch.Tokens)
}

// history returns the history behind a row of a tensor.
func (s *step) history(extent device.Extent, row int) []int32 {
	if extent == device.PerOutput {
		return s.histories[s.batch.Outputs[row].Row]
	}
	return s.histories[row]
}
