package web

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"bora/server/internal/conns"
)

// pieceBytes is the least that a client must read within each stall timeout.
const pieceBytes = 64 << 10

// writer drops a client that has stopped reading. Its deadline runs only during a
// write, so a reply may take any time to produce.
type writer struct {
	http.ResponseWriter
	control *http.ResponseController
	conn    *conns.Conn
	timeout time.Duration
	// wrote is set by the first byte of the body.
	wrote bool
	// err is the first failure of a write or a flush.
	err   error
	stall watchdog
	// spareFlushes counts those that MoreFollows has made needless. grpc-go flushes on another goroutine.
	spareFlushes atomic.Int32
}

func newWriter(w http.ResponseWriter, conn *conns.Conn, timeout time.Duration) *writer {
	return &writer{ResponseWriter: w, control: http.NewResponseController(w), conn: conn, timeout: timeout}
}

// Unwrap lets an http.ResponseController reach the connection.
func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *writer) withDeadline(write func() error) {
	if w.err != nil {
		return
	}
	if err := w.stall.watch(w.control, w.timeout, write); err != nil {
		w.err = fmt.Errorf("%w: %w", context.Canceled, err)
	}
}

// announceClose comes just before the headers are fixed, as a drain may have begun since the request.
func (w *writer) announceClose() {
	if !w.wrote && w.conn.Closing() {
		w.Header().Set("Connection", "close")
	}
}

func (w *writer) WriteHeader(status int) {
	w.announceClose()
	w.ResponseWriter.WriteHeader(status)
}

func (w *writer) Write(data []byte) (int, error) {
	w.announceClose()
	w.wrote = true
	written := 0
	for written < len(data) && w.err == nil {
		w.withDeadline(func() error {
			n, err := w.ResponseWriter.Write(data[written:min(written+pieceBytes, len(data))])
			written += n
			return err
		})
	}
	return written, w.err
}

// Flush holds the headers back until there is a body, which lets a gRPC failure go
// out as trailers alone: the only kind that clients and proxies will retry.
func (w *writer) Flush() {
	if w.spareFlushes.Load() > 0 {
		w.spareFlushes.Add(-1)
	} else if w.wrote {
		w.withDeadline(w.control.Flush)
	}
}

type writerKey struct{}

// MoreFollows promises that a request's next event or gRPC message is followed at once by
// another. They then leave in one write, which costs far more than a message does.
func MoreFollows(ctx context.Context) {
	ctx.Value(writerKey{}).(*writer).spareFlushes.Add(1)
}

// finish bounds the last flush, which net/http does after the handler returns.
func (w *writer) finish() {
	w.announceClose()
	if w.err == nil {
		_ = w.control.SetWriteDeadline(time.Now().Add(w.timeout))
	}
}
