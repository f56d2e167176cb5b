// Package budget bounds the memory that requests hold together. A request's context
// carries its Account, and whatever is about to allocate for the request asks for a
// Share first. A context without an account is refused nothing. Budgets and
// Accounts are safe for concurrent use.
package budget

import (
	"context"
	"errors"
	"sync"
)

// ErrExhausted is the cause with which a request's context ends when it is refused.
var ErrExhausted = errors.New("the server's memory for requests is in use: retry, or send a smaller request")

// smallBytes covers a usual request several times over.
const smallBytes = 1 << 20

// Budget is shared by requests. A burst of large ones costs only their senders: they
// leave a fifth of it to small ones, and each leaves a further quarter of its own
// size, for those between.
type Budget struct {
	limit, largeLimit int64
	// most is all that one request counts for, so that it always fits alone.
	most int64

	// overdraft is held by the one piece of insisting work that may exceed the limit.
	overdraft sync.Mutex

	mu   sync.Mutex
	held int64
}

// New returns a budget of so many bytes.
func New(limit int64) *Budget {
	largeLimit := limit - limit/5
	return &Budget{limit: limit, largeLimit: largeLimit, most: largeLimit - largeLimit/4}
}

// Held is the bytes that open accounts count for.
func (b *Budget) Held() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held
}

// Account is what one request holds.
type Account struct {
	budget *Budget
	end    context.CancelCauseFunc

	// The budget's lock guards the rest. counted is the account's part of its held.
	shares, expected, counted int64
	refused, closed           bool
}

type accountKey struct{}

// Open starts an account, which must be closed. Its context ends if it is refused.
func (b *Budget) Open(ctx context.Context) (context.Context, *Account) {
	a := &Account{budget: b}
	ctx, a.end = context.WithCancelCause(ctx)
	return context.WithValue(ctx, accountKey{}, a), a
}

// Close gives back all that the account holds. It may be repeated.
func (a *Account) Close() {
	a.end(nil)
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.budget.held -= a.counted
	a.counted, a.closed = 0, true
}

// Refused reports whether the budget ended the request.
func (a *Account) Refused() bool {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return a.refused
}

// change adds to the account's shares, and raises what it expects to hold. It returns false,
// having changed nothing, if that would exceed the budget and is not forced.
func (a *Account) change(more, expected int64, forced bool) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.closed {
		return true
	}
	expected = max(expected, a.expected)
	counted := min(max(a.shares+more, expected), b.most)
	held := b.held - a.counted + counted
	if !forced && counted > a.counted && (held > b.limit || counted > smallBytes && held+counted/4 > b.largeLimit) {
		return false
	}
	a.shares, a.expected, a.counted, b.held = a.shares+more, expected, counted, held
	return true
}

// charge changes the context's account, if it has one, or ends its request.
func charge(ctx context.Context, more, expected int64) error {
	a, ok := ctx.Value(accountKey{}).(*Account)
	if !ok || a.change(more, expected, false) {
		return nil
	}
	if work, ok := ctx.Value(insistenceKey{}).(*insistence); ok {
		if work.overdrawn == nil {
			work.overdrawn = a.budget
			a.budget.overdraft.Lock()
		}
		a.change(more, expected, true)
		return nil
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.refused = true
	a.end(ErrExhausted)
	return ErrExhausted
}

type insistenceKey struct{}

// insistence has the budget whose overdraft it holds, or nil.
type insistence struct{ overdrawn *Budget }

// Insist returns a context that is never refused, for work that must not fail, and that gives its
// memory back before done without waiting for anything. Where the budget is full, such pieces of
// work take turns, so it is exceeded by one of them at most. The context belongs to one goroutine.
func Insist(ctx context.Context) (_ context.Context, done func()) {
	work := &insistence{}
	return context.WithValue(ctx, insistenceKey{}, work), func() {
		if work.overdrawn != nil {
			work.overdrawn.overdraft.Unlock()
		}
	}
}

// Share is one part of what a request holds, until it is released or the account is
// closed. The zero value is empty. It belongs to one goroutine.
type Share struct{ bytes int }

// Resize makes the share so many bytes. Growing fails once the request has ended.
func (s *Share) Resize(ctx context.Context, bytes int) error {
	if bytes > s.bytes && ctx.Err() != nil {
		return ctx.Err()
	}
	if err := charge(ctx, int64(bytes-s.bytes), 0); err != nil {
		return err
	}
	s.bytes = bytes
	return nil
}

// Grow adds to the share.
func (s *Share) Grow(ctx context.Context, bytes int) error { return s.Resize(ctx, s.bytes+bytes) }

// Shrink leaves the share at most so many bytes.
func (s *Share) Shrink(ctx context.Context, bytes int) {
	// Only growing fails.
	_ = s.Resize(ctx, min(bytes, s.bytes))
}

// Release empties the share.
func (s *Share) Release(ctx context.Context) { s.Shrink(ctx, 0) }

// Take holds bytes until the request ends.
func Take(ctx context.Context, bytes int) error { return new(Share).Resize(ctx, bytes) }

// Expect says that the request's shares will come to bytes, so that it is refused
// now, if at all, and not with half of its work done.
func Expect(ctx context.Context, bytes int) error {
	return charge(ctx, 0, int64(bytes))
}
