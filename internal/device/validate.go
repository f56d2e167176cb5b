package device

import (
	"errors"
	"fmt"
	"math"
)

// Demands are what a forward pass asks of a batch.
type Demands struct {
	// Tokens and Positions bound those of a row, as the embedding tables do.
	Tokens, Positions int
	// Vocabulary is that of Sample, and Scores the width of Report. Either is 0
	// if the pass lacks the operation.
	Vocabulary, Scores int
	Adapters           int
}

// NoDemands are those of a pass with no operations.
func NoDemands() Demands { return Demands{Tokens: math.MaxInt32, Positions: math.MaxInt32} }

// Validator holds a runner's batches, in order, to the rules of this package.
// Kernels follow every index unchecked, and on a GPU a wild one ends the context.
type Validator struct {
	Plan Plan
	Demands
	Pages int

	// sampled is the number of tokens that the previous step chose.
	sampled int
	// held says that the latest step waits for Resume.
	held bool
}

// Accept checks the batch of the runner's next step, without allocating.
func (v *Validator) Accept(batch *Batch) error {
	if err := v.check(batch); err != nil {
		return fmt.Errorf("invalid batch: %w", err)
	}
	if v.Vocabulary > 0 {
		v.sampled = len(batch.Outputs)
	}
	v.held = batch.Held
	return nil
}

// AcceptMasks checks a Resume, while so many steps before the held one are in flight.
// It returns the number of the last mask that is used.
func (v *Validator) AcceptMasks(maskings []Masking, earlierSteps int) (masks int, err error) {
	switch {
	case !v.held:
		return 0, errors.New("no step is held")
	case earlierSteps > 0:
		return 0, errors.New("a step is resumed before the one before it has been waited for")
	case len(maskings) != v.sampled:
		return 0, fmt.Errorf("%d maskings are given for %d outputs", len(maskings), v.sampled)
	}
	for i, m := range maskings {
		if m.Mask < 0 || int(m.Mask) > v.Plan.MaxOutputs || m.Unbiased && m.Mask == 0 {
			return 0, fmt.Errorf("output %d: mask %d is not among the runner's %d", i, m.Mask, v.Plan.MaxOutputs)
		}
		masks = max(masks, int(m.Mask))
	}
	v.held = false
	return masks, nil
}

func (v *Validator) check(batch *Batch) error {
	switch {
	case v.held:
		return errors.New("the step before it is held")
	case batch.Held && v.Vocabulary == 0:
		return errors.New("it is held, but the forward pass does not sample")
	}
	if plan := &v.Plan; len(batch.Tokens) > plan.MaxRows || len(batch.Copies) > plan.MaxRows || len(batch.Outputs) > plan.MaxOutputs {
		return fmt.Errorf("%d rows, %d page copies and %d outputs exceed the plan's %d rows and %d outputs",
			len(batch.Tokens), len(batch.Copies), len(batch.Outputs), plan.MaxRows, plan.MaxOutputs)
	}
	for _, c := range batch.Copies {
		if err := v.checkPages(c.From, c.To); err != nil {
			return fmt.Errorf("page copy: %w", err)
		}
	}
	rows := 0
	for i := range batch.Groups {
		groupRows, err := v.checkGroup(&batch.Groups[i])
		if err != nil {
			return fmt.Errorf("group %d: %w", i, err)
		}
		rows += groupRows
	}
	if rows != len(batch.Tokens) {
		return fmt.Errorf("the spans have %d rows for %d tokens", rows, len(batch.Tokens))
	}
	for _, token := range batch.Tokens {
		if err := v.checkToken(token); err != nil {
			return err
		}
	}
	previous := int32(0)
	for i := range batch.Outputs {
		output := &batch.Outputs[i]
		if output.Row < previous || int(output.Row) >= rows {
			return fmt.Errorf("output %d: row %d is out of order, or not among the batch's %d", i, output.Row, rows)
		}
		if err := v.checkWant(output); err != nil {
			return fmt.Errorf("output %d: %w", i, err)
		}
		previous = output.Row
	}
	return nil
}

func (v *Validator) checkPages(pages ...int32) error {
	for _, page := range pages {
		if page < 0 || int(page) >= v.Pages {
			return fmt.Errorf("page %d is outside the pool of %d", page, v.Pages)
		}
	}
	return nil
}

func (v *Validator) checkGroup(group *Group) (rows int, err error) {
	switch {
	case len(group.Spans) == 0:
		return 0, errors.New("it has no spans")
	case group.Adapter < 0 || int(group.Adapter) > v.Adapters:
		return 0, fmt.Errorf("it names adapter %d, and the runner has %d", group.Adapter, v.Adapters)
	}
	shared, context := len(group.Shared), min(v.Plan.MaxContext, v.Positions)
	for _, span := range group.Spans {
		switch end := int(span.Position) + int(span.Rows); {
		case span.Rows < 1 || int(span.Position) < shared*PageTokens:
			return 0, fmt.Errorf("a span of %d rows at position %d cannot follow %d shared pages", span.Rows, span.Position, shared)
		case end > context:
			return 0, fmt.Errorf("a span ends at position %d, past the context of %d", end, context)
		case shared+len(span.Pages) != PagesFor(end):
			return 0, fmt.Errorf("a sequence of %d tokens has %d pages", end, shared+len(span.Pages))
		}
		if err := v.checkPages(span.Pages...); err != nil {
			return 0, err
		}
		rows += int(span.Rows)
	}
	return rows, v.checkPages(group.Shared...)
}

func (v *Validator) checkToken(token int32) error {
	switch {
	case int(token) >= v.Tokens:
		return fmt.Errorf("token %d is outside the embedding table of %d", token, v.Tokens)
	case token < 0 && int(Sampled(token)) >= v.sampled:
		return fmt.Errorf("a token stands for output %d, but the previous step sampled %d", Sampled(token), v.sampled)
	case token < 0 && v.Vocabulary > v.Tokens:
		return fmt.Errorf("a token sampled from %d may be outside the embedding table of %d", v.Vocabulary, v.Tokens)
	}
	return nil
}

func (v *Validator) checkWant(output *Output) error {
	switch params := output.Params; {
	case output.Want == WantScores && v.Scores > 0:
	case output.Want == WantScores || v.Scores > 0:
		return errors.New("a forward pass that reports gives scores, and no other does")
	case v.Vocabulary == 0:
	case output.TopLogprobs < 0 || output.TopLogprobs > MaxTopLogprobs:
		return fmt.Errorf("%d top logprobs are not from 0 to %d", output.TopLogprobs, MaxTopLogprobs)
	case output.Want == WantLogprob:
		if output.Token < 0 || int(output.Token) >= v.Tokens {
			return fmt.Errorf("the given token %d is outside the embedding table of %d", output.Token, v.Tokens)
		}
	case params == nil:
		return errors.New("it has no sampling parameters")
	case len(params.Bias) > MaxBiases:
		return fmt.Errorf("%d biases exceed the limit of %d", len(params.Bias), MaxBiases)
	case output.PromptTokens < 0 || !(output.Uniform >= 0 && output.Uniform < 1):
		return fmt.Errorf("a prompt of %d tokens or the draw %g is out of range", output.PromptTokens, output.Uniform)
	case !(params.Temperature >= 0 && params.TopP >= 0 && params.MinP >= 0 && params.MinP <= 1):
		return fmt.Errorf("temperature %g, top-p %g or min-p %g is out of range", params.Temperature, params.TopP, params.MinP)
	case params.DRY.Multiplier != 0 && !(params.DRY.Multiplier > 0 && params.DRY.Base >= 1 && params.DRY.AllowedLength >= 0):
		return fmt.Errorf("DRY's multiplier %g, base %g or allowed length %d is out of range",
			params.DRY.Multiplier, params.DRY.Base, params.DRY.AllowedLength)
	case params.XTC.Threshold < 0 || len(params.XTC.Protected) > MaxProtected:
		return fmt.Errorf("XTC's threshold %g is negative, or its %d protected tokens exceed the limit of %d",
			params.XTC.Threshold, len(params.XTC.Protected), MaxProtected)
	}
	return nil
}
