package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/connectivity"

	"bora/internal/tools/client"
	"bora/server/internal/web"
)

// lingering returns a ready server whose drain expects requests for so long.
func lingering(t testing.TB, config Config, linger time.Duration) *harness {
	limits := standardLimits
	limits.linger = linger
	h := loading(t, config, limits)
	h.gate.Open(h.model)
	return h
}

// drain returns once readiness fails. Its result waits for the server to stop.
func (h *harness) drain() (wait func()) {
	stopped := make(chan error)
	go func() { stopped <- h.Shutdown(context.Background()) }()
	eventually(h.t, "the drain", func() bool { return h.gate.Ready() != nil })
	return func() { must(h.t, <-stopped) }
}

// plainClient is one connection. Like Python's http.client, it writes a whole request before it
// reads, and never looks whether the server has hung up.
type plainClient struct {
	net.Conn
	h       *harness
	replies *bufio.Reader
}

func (h *harness) connect() plainClient {
	conn, err := net.Dial("tcp", h.HTTPAddr())
	must(h.t, err)
	h.t.Cleanup(func() { conn.Close() })
	return plainClient{conn, h, bufio.NewReader(conn)}
}

func (c plainClient) send(data string) plainClient {
	c.h.t.Helper()
	_, err := io.WriteString(c, data)
	must(c.h.t, err)
	return c
}

// completion is a whole request. Each of headers ends in CRLF.
func completion(body string, headers ...string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\n%sContent-Length: %d\r\n\r\n%s", completions, strings.Join(headers, ""), len(body), body)
}

func (c plainClient) response() *http.Response {
	c.h.t.Helper()
	response, err := http.ReadResponse(c.replies, nil)
	must(c.h.t, err)
	return response
}

// expect reads a reply, which says whether it is the connection's last.
func (c plainClient) expect(status int, last bool) {
	c.h.t.Helper()
	response := c.response()
	equal(c.h.t, response.Close, last)
	c.h.finish(response).is(status)
}

const hi = `{"prompt":"hi"}`

func TestADrainServesWhatClientsSendBeforeTheyKnow(t *testing.T) {
	h := lingering(t, Config{}, time.Hour)
	idle, last := h.connect(), h.connect()
	idle.send(completion(hi)).expect(200, false)
	halfSent := h.connect().send(completion(hi)[:20])
	h.model.seen()
	resume, _ := h.pause()
	waiting := h.connect().send(completion(hi))
	eventually(t, "the request", func() bool { return len(h.model.seen()) > 0 })
	streaming := h.connect().send(completion(`{"prompt":"hi","stream":true}`))
	stream := streaming.response()

	wait := h.drain()
	h.get("/health").is(503, "shutting down")
	close(resume)
	waiting.expect(200, true)
	h.finish(stream).is(200, "[DONE]")
	streaming.send(completion(hi)).expect(200, true)
	idle.send(completion(hi)).expect(200, true)
	halfSent.send(completion(hi)[20:]).expect(200, true)
	h.connect().send(completion(hi)).expect(200, true)
	must(t, errors.Join(h.inferenceCalls()...))
	last.send(completion(hi)).expect(200, true)
	wait()
}

func TestLateWorkIsRefusedUnseen(t *testing.T) {
	h := lingering(t, Config{}, 0)
	resume, _ := h.pause()
	running := h.open(t.Context(), http.MethodPost, completions, strings.NewReader(`{"prompt":"hi","stream":true}`))
	older := h.connect()
	older.send(completion("{")).expect(400, false)
	h.model.seen()
	wait := h.drain()

	late := h.connect()
	must(t, late.Conn.(*net.TCPConn).SetWriteBuffer(64<<10))
	late.send(completion(hi+strings.Repeat(" ", web.MaxBodyBytes-len(hi)))).expect(503, true)
	_, err := h.retryingClient("UNAVAILABLE").Predict(t.Context(), textRequest("hi", nil))
	equal(t, strings.Contains(err.Error(), "shutting down"), true)
	eventually(t, "three attempts", func() bool { return strings.Count(h.log.String(), "Predict code=Unavailable") == 3 })
	equal(t, len(h.model.seen()), 0)

	h.model.failWith(nil)
	older.send(completion(hi)).expect(200, true)
	close(resume)
	h.finish(running).is(200, "[DONE]")
	wait()
}

func TestABrowsersIdleConnectionDoesNotHoldUpADrain(t *testing.T) {
	h := lingering(t, Config{}, time.Hour)
	h.connect().send(completion(hi, "Sec-Fetch-Site: same-origin\r\n")).expect(200, false)
	h.drain()()
}

func TestIdleGRPCClientsAreSentElsewhereAtOnce(t *testing.T) {
	for _, config := range []Config{{}, withTLS(t)} {
		h := lingering(t, config, time.Hour)
		holding := h.connect()
		var sentAway []func() bool
		for _, addr := range []string{h.GRPCAddr(), h.HTTPAddr()} {
			h.dial(addr, client.Options{CAFile: config.TLSCert})
			must(t, errors.Join(h.inferenceCalls()...))
			conn := h.conn
			sentAway = append(sentAway, func() bool { return conn.GetState() == connectivity.Idle })
		}
		wait := h.drain()
		for _, condition := range sentAway {
			eventually(t, "GOAWAY", condition)
		}
		must(t, holding.Close())
		wait()
	}
}

// The server's GOAWAY must fall between the frames of replies, and drop no stream that crosses it.
func TestBusyHTTP2ClientsLoseNothingToADrain(t *testing.T) {
	h := lingering(t, Config{}, time.Hour)
	holding := h.connect()
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	h.http.Transport = &http.Transport{Protocols: &protocols}
	body := `{"echo":true,"prompt":"` + strings.Repeat("word ", 4000) + `"}`
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for since := 0; since < 5; {
				if h.gate.Ready() != nil {
					since++
				}
				if _, _, err := h.stream(textRequest("hi", nil)); err != nil {
					t.Error(err)
				}
				h.post(completions, body).is(200)
			}
		})
	}
	eventually(t, "the load", func() bool { return strings.Count(h.log.String(), "code=OK") > 32 })
	wait := h.drain()
	clients.Wait()
	h.http.CloseIdleConnections()
	must(t, errors.Join(h.conn.Close(), holding.Close()))
	wait()
}
