package tokenizer

import (
	"context"
	"errors"
	"strings"
	"testing"
)

// impatient ends once it has been asked so many times.
type impatient struct {
	context.Context
	asked, patience int
}

func (c *impatient) Err() error {
	if c.asked++; c.asked > c.patience {
		return context.Canceled
	}
	return nil
}

func TestEncodingStopsWithItsContext(t *testing.T) {
	for _, family := range []string{"tekken", "metaspace"} {
		tok, err := Load("testdata/" + family)
		if err != nil {
			t.Fatal(err)
		}
		for _, unit := range []string{"the", " the"} {
			ctx := &impatient{Context: t.Context(), patience: 100}
			_, err := tok.EncodeSegments(ctx, []Segment{{Text: strings.Repeat(unit, 10000)}}, false)
			if !errors.Is(err, context.Canceled) || ctx.asked > 105 {
				t.Errorf("%s, %q: %v, after %d steps", family, unit, err, ctx.asked)
			}
		}
	}
}
