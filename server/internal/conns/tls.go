package conns

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
)

// secure puts TLS between a connection and its socket. The handshake waits for the first read.
func (c *Conn) secure() {
	records := &recordReader{Conn: c.socket, conn: c}
	secure := tls.Server(records, c.set.TLS)
	handshake := sync.OnceValue(func() error { return c.set.shakeHands(secure) })
	c.Conn, c.read = secure, func(into []byte) (int, error) {
		if err := handshake(); err != nil {
			return 0, err
		}
		records.run = 0
		return secure.Read(into)
	}
}

func (s *Set) shakeHands(secure *tls.Conn) error {
	err := secure.Handshake()
	if err == nil {
		return nil
	}
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		_, _ = io.WriteString(plain.Conn, "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks only TLS: use HTTPS.\n")
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
		s.Logger.Warn("a TLS handshake failed", "client", secure.RemoteAddr(), "error", err)
	}
	// This is the one error that net/http does not try to answer.
	return io.EOF
}

// recordReader counts the buffers of crypto/tls, which grow to the longest record or handshake and stay so.
type recordReader struct {
	net.Conn
	conn *Conn
	// run is the bytes read since TLS last gave any plain text, and most what has been counted.
	run, most int
}

func (r *recordReader) Read(into []byte) (int, error) {
	// into is the rest of the buffer for records, which is sized by what a record's header announces.
	if bytes := len(into) + 2*r.run; bytes > r.most {
		r.most = bytes
		r.conn.set.mu.Lock()
		r.conn.tlsBuffers = bytes
		r.conn.recount()
		r.conn.set.unlock()
	}
	n, err := r.Conn.Read(into)
	r.run += n
	return n, err
}
