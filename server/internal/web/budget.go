package web

import (
	"io"
	"net/http"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"bora/server/internal/fault"
)

// smallBodyBytes covers a usual conversation, which is never refused for want of
// budget: a burst of large requests must cost only its senders.
const smallBodyBytes = 64 << 10

var errOverBudget = fault.New(codes.ResourceExhausted, http.StatusTooManyRequests, "too many large requests are under way")

// Budget bounds the bytes in all request bodies that are under way. The queue does
// not, since a request is read and tokenized before it gets there.
type Budget struct {
	Limit int64
	held  atomic.Int64
}

// chargedBody counts bytes as they arrive, so that merely announcing them holds nothing.
type chargedBody struct {
	io.ReadCloser
	budget  *Budget
	read    atomic.Int64
	refused atomic.Bool
}

func (b *chargedBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	own, all := b.read.Add(int64(n)), b.budget.held.Add(int64(n))
	if n > 0 && own > smallBodyBytes && all > b.budget.Limit {
		b.refused.Store(true)
		return 0, errOverBudget
	}
	return n, err
}

func (b *chargedBody) release() { b.budget.held.Add(-b.read.Load()) }
