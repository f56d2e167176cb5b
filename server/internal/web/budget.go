package web

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"

	"google.golang.org/grpc/codes"

	"bora/internal/budget"
	"bora/server/internal/conns"
	"bora/server/internal/fault"
)

// What a body costs once it is decoded, in bytes.
const (
	// freeBytes covers a gRPC probe's body.
	freeBytes = 4 << 10
	// copiesOfBody are made as it is read and decoded.
	copiesOfBody = 8
	// fieldBytes is for a decoded JSON field or protobuf message, however short.
	fieldBytes = 128
)

// openAccount gives a request its account, which must be closed. A client without a key draws on
// a budget of its own, and so do the streams that need no key on a server that has none.
func (router *Router) openAccount(r *http.Request) (context.Context, *budget.Account) {
	g := router.Gate
	if g.Authenticate(r.Header.Get("Authorization")) != nil || g.Keys == nil && router.GRPC.lasting[r.URL.Path] {
		return g.GuestMemory.Open(r.Context())
	}
	return g.Memory.Open(r.Context())
}

// decodedBytes is what a piece of a body will cost.
func decodedBytes(piece []byte, isGRPC bool) int {
	fields := 0
	for _, c := range piece {
		// A JSON field has a colon, and a short protobuf message or binary tensor its length.
		if c == ':' || c < ' ' && (isGRPC || c != '\n' && c != '\r' && c != '\t') {
			fields++
		}
	}
	return copiesOfBody*len(piece) + fieldBytes*fields
}

var errTooLarge = fault.New(codes.ResourceExhausted, http.StatusRequestEntityTooLarge,
	"the request body is over the limit of %d MiB (%d bytes)", MaxBodyBytes>>20, MaxBodyBytes)

// receive reads a whole body into memory, and returns what decoding it will cost. Until then the
// request counts for no more than it holds, so a slow sender takes nothing of the budget.
func receive(w *writer, r *http.Request, arrival *conns.Request) (cost int, _ error) {
	limit, isGRPC := int64(MaxBodyBytes), speaksGRPC(r)
	if isGRPC {
		// A message comes after a flag and its length.
		limit += 5
	}
	if r.Body == http.NoBody {
		return 0, nil
	}
	if r.ContentLength > limit {
		return 0, errTooLarge
	}
	body, err := arrival.Receive(http.MaxBytesReader(w.ResponseWriter, r.Body, limit))
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return 0, errTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return 0, fault.New(codes.DeadlineExceeded, http.StatusRequestTimeout, "the request body did not arrive in time")
	case errors.Is(err, budget.ErrExhausted):
		return 0, err
	case err != nil && isGRPC:
		return 0, context.Canceled
	case err != nil:
		return 0, fault.Invalid("body", "%v", err)
	}
	r.ContentLength = 0
	for _, piece := range body.Pieces {
		cost, r.ContentLength = cost+decodedBytes(piece, isGRPC), r.ContentLength+int64(len(piece))
	}
	r.Body = io.NopCloser(body)
	return cost, nil
}

// lastingBody charges for the messages of a stream as they arrive.
type lastingBody struct {
	io.ReadCloser
	ctx context.Context
}

func (b lastingBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	if refusal := budget.Take(b.ctx, decodedBytes(into[:n], true)); refusal != nil {
		return 0, refusal
	}
	return n, err
}
