package server

import (
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/conns"
	"bora/server/internal/slowclients"
	"bora/server/internal/web"
)

// crowded returns a server with so much memory for connections, which no timeout relieves.
func crowded(t *testing.T, config Config, memory int) *harness {
	limits := standardLimits
	limits.header, limits.request, limits.stall, limits.connectionMemory = time.Hour, time.Hour, time.Hour, memory
	config.Logger = slog.New(slog.DiscardHandler)
	h := loading(t, config, limits)
	h.gate.Open(h.model)
	return h
}

// crowd opens connections that send something and pause. Its result closes them.
func (h *harness) crowd(count int, secure bool, sends string) (disperse func()) {
	var sockets []net.Conn
	for range count {
		socket, err := net.Dial("tcp", h.HTTPAddr())
		must(h.t, err)
		sockets = append(sockets, socket)
		if secure {
			socket = tls.Client(socket, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // The test's own server.
		}
		// The server may have shed it already.
		_, _ = io.WriteString(socket, sends)
	}
	return func() {
		for _, socket := range sockets {
			must(h.t, socket.Close())
		}
	}
}

func liveBytes() int {
	var stats runtime.MemStats
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc + stats.StackInuse)
}

// settle waits until the server has at least so many connections, and its count has stood still for a while.
func (h *harness) settle(connections int) {
	same, last := 0, h.clients.Usage()
	eventually(h.t, "the connections", func() bool {
		now := h.clients.Usage()
		if same++; now != last {
			same, last = 0, now
		}
		return same > 5 && now.Connections >= connections
	})
}

func TestConnectionsCountForWhatTheyHold(t *testing.T) {
	// Stacks come in blocks, and the client's side is in this process too.
	const count, slack = 16, 16 << 10
	measure := func(h *harness, name string, secure bool, sends string) {
		before := liveBytes()
		disperse := h.crowd(count, secure, sends)
		h.settle(count)
		held, counted := (liveBytes()-before)/count, h.clients.Usage().Bytes/count
		t.Logf("%s, TLS %t: each holds %d KiB and counts for %d", name, secure, held>>10, counted>>10)
		if held > counted+slack {
			t.Fail()
		}
		disperse()
		eventually(t, "the memory's return", func() bool { return h.clients.Usage() == conns.Usage{} })
	}
	plain, secure := crowded(t, Config{APIKey: "key"}, 1<<30), crowded(t, withTLS(t), 1<<30)
	for _, kind := range slowclients.Kinds("key") {
		measure(plain, kind.Name, false, kind.Sends)
		if kind.Idle {
			measure(secure, kind.Name, true, kind.Sends)
		}
	}
	record := "\x16\x03\x01\x40\x00"
	measure(secure, "the start of a TLS record", false, record+"a")
	measure(secure, "most of the longest TLS greeting", false, strings.Repeat(record+"\x01\x00\xff\xff"+strings.Repeat("a", 16<<10-4), 4))
}

// isOpen asks for a probe on a connection.
func (c plainClient) isOpen() bool {
	_, _ = io.WriteString(c, "HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
	_, err := http.ReadResponse(c.replies, nil)
	return err == nil
}

func TestSlowClientsAreShedAndNobodyElse(t *testing.T) {
	const memory = 4 << 20
	for _, key := range []string{"", "key"} {
		h := crowded(t, Config{APIKey: key}, memory)
		h.header.Set("Authorization", "Bearer key")
		h.dial(h.GRPCAddr(), client.Options{APIKey: "key"})
		kept := h.connect()
		kept.send(completion(hi, "Authorization: Bearer key\r\n")).expect(200, false)
		resume, _ := h.pause()
		running := h.open(t.Context(), http.MethodPost, completions, strings.NewReader(`{"prompt":"hi","stream":true}`))
		call, err := h.bora.PredictStream(t.Context(), textRequest("hi", nil))
		must(t, err)
		_, err = call.Recv()
		must(t, err)
		h.model.failWith(nil)
		held := h.gate.Memory.Held()

		for _, kind := range slowclients.Kinds("key") {
			var crowds []func()
			for before := h.clients.Usage().Shed; h.clients.Usage().Shed < before+8; {
				crowds = append(crowds, h.crowd(4, false, kind.Sends))
				// An answer, or a hang-up, shows that the server has caught up with accepting.
				pace := h.connect()
				pace.isOpen()
				must(t, pace.Close())
			}
			h.settle(0)
			if usage := h.clients.Usage(); usage.Bytes > memory {
				t.Errorf("%s: %+v", kind.Name, usage)
			}
			eventually(t, "an untouched budget", func() bool { return h.gate.Memory.Held() == held })
			equal(t, h.connect().isOpen(), true)
			must(t, errors.Join(h.inferenceCalls()...))
			for _, disperse := range crowds {
				disperse()
			}
			eventually(t, "the crowd to go", func() bool { return h.clients.Usage().Bytes < memory/8 })
		}

		equal(t, kept.isOpen(), true)
		close(resume)
		h.finish(running).is(200, "[DONE]")
		for err == nil {
			_, err = call.Recv()
		}
		equal(t, err, io.EOF)
	}
}

func TestASlowStreamIsShedWithoutItsConnection(t *testing.T) {
	h := crowded(t, Config{}, 1<<20)
	must(t, errors.Join(h.inferenceCalls()...))
	for h.clients.Usage().Shed < 20 {
		_, err := h.conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, borav1.Inference_Predict_FullMethodName)
		must(t, err)
		_, err = healthpb.NewHealthClient(h.conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
		must(t, err)
	}
	must(t, errors.Join(h.inferenceCalls()...))
	equal(t, h.conn.GetState(), connectivity.Ready)
}

func TestTheSenderOfAShedBodyIsToldToRetry(t *testing.T) {
	h := crowded(t, Config{}, 1<<20)
	response := h.connect().send(completion(hi + strings.Repeat(" ", 2<<20))).response()
	equal(t, h.finish(response).is(429, "memory for requests").header.Get("Retry-After"), "1")
}

func TestPausedBodiesTakeNothingOfTheBudget(t *testing.T) {
	h := servingFake(t, Config{})
	request := completion("{" + strings.Repeat("\n", 7400) + hi[1:])
	var paused []plainClient
	for range 370 {
		paused = append(paused, h.connect().send(request[:len(request)-len(hi)]))
	}
	h.settle(len(paused))
	equal(t, h.gate.Memory.Held(), 0)
	h.post(completions, hi).is(200)

	// Once they are whole and wait for the model, line breaks still cost no more than other bytes.
	h.model.seen()
	resume, _ := h.pause()
	for _, c := range paused {
		c.send(request[len(request)-len(hi):])
	}
	waiting := 0
	eventually(t, "the requests", func() bool { waiting += len(h.model.seen()); return waiting == len(paused) })
	equal(t, h.gate.Memory.Held() < standardLimits.memory/4, true)
	close(resume)
	for _, c := range paused {
		c.expect(200, false)
	}
}

func TestThousandsOfIdleConnectionsAreKept(t *testing.T) {
	const count = 3000
	h := crowded(t, Config{}, standardLimits.connectionMemory)
	for range count {
		equal(t, h.connect().isOpen(), true)
	}
	h.post(completions, hi+strings.Repeat(" ", web.MaxBodyBytes-len(hi))).is(200)
	h.get("/metrics").is(200, "bora_connections 3001\n", "bora_connections_shed_total 0\n")
}

func TestMalformedHTTP2RequestsEndTheirConnection(t *testing.T) {
	t.Parallel()
	h := servingFake(t, Config{})
	c := h.connect().send(http2.ClientPreface)
	framer := http2.NewFramer(c, c)
	must(t, framer.WriteSettings())
	for stream := uint32(1); stream < 80; stream += 2 {
		// GET / by three entries of HPACK's static table, and a header that HTTP/2 forbids.
		block := []byte("\x82\x86\x84\x00\x02te\x01a")
		must(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block, EndHeaders: true, EndStream: true}))
	}
	for sentAway := false; !sentAway; {
		frame, err := framer.ReadFrame()
		must(t, err)
		sentAway = frame.Header().Type == http2.FrameGoAway
	}
}
