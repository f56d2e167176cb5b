package reply

import (
	"context"

	"bora/internal/grammar"
	"bora/internal/turns"
)

// compile blames field for a fault that lies in no one part.
func (l *Language) compile(ctx context.Context, field string, e grammar.Expr) (compiled *grammar.Grammar, err error) {
	vocabulary := l.vocabulary()
	err = turns.Take(ctx, func(ctx context.Context) (err error) {
		compiled, err = grammar.Compile(ctx, vocabulary, grammar.Named(field, e))
		return err
	})
	return compiled, err
}
