package conns

import (
	"errors"
	"io"
	"slices"
	"sync"

	"bora/internal/budget"
)

// A body is kept in pieces that grow with it, so that merely announcing one holds little.
const firstPieceBytes, largestPieceBytes = 8 << 10, 64 << 10

// firstPieces spares most requests an allocation.
var firstPieces = sync.Pool{New: func() any { return new([firstPieceBytes]byte) }}

// Body is one that has arrived whole. Reading lets go of its pieces.
type Body struct {
	Pieces [][]byte
	// offset is how much of the first piece has been read.
	offset int
}

func (b *Body) Read(into []byte) (int, error) {
	if len(b.Pieces) == 0 {
		return 0, io.EOF
	}
	piece := b.Pieces[0]
	n := copy(into, piece[b.offset:])
	if b.offset += n; b.offset == len(piece) {
		b.Pieces[0], b.Pieces, b.offset = nil, b.Pieces[1:], 0
		if cap(piece) == firstPieceBytes {
			firstPieces.Put((*[firstPieceBytes]byte)(piece[:firstPieceBytes]))
		}
	}
	return n, nil
}

// Receive reads a whole body. If it is shed, the error is the budget's.
func (r *Request) Receive(from io.Reader) (*Body, error) {
	var piece []byte
	for size := firstPieceBytes; ; size = min(2*size, largestPieceBytes) {
		if _, err := r.keep(piece, size); err != nil {
			return nil, err
		}
		if size == firstPieceBytes {
			piece = firstPieces.Get().(*[firstPieceBytes]byte)[:0]
		} else {
			piece = make([]byte, 0, size)
		}
		for len(piece) < size {
			n, err := from.Read(piece[len(piece):size])
			if piece = piece[:len(piece)+n]; errors.Is(err, io.EOF) {
				pieces, err := r.keep(piece, 0)
				return &Body{Pieces: slices.Clone(pieces)}, err
			} else if err != nil {
				return nil, err
			}
		}
	}
}

// keep adds a piece to the body, counts the next, and returns the body so far.
func (r *Request) keep(piece []byte, next int) ([][]byte, error) {
	s := r.conn.set
	s.mu.Lock()
	defer s.unlock()
	if r.dropped || r.gone {
		s.count(&r.holder, requestBytes+r.headerBytes)
		return nil, budget.ErrExhausted
	}
	if len(piece) > 0 {
		r.pieces = append(r.pieces, piece)
	}
	s.count(&r.holder, r.counted+next)
	return r.pieces, nil
}
