package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"

	"bora/internal/predict"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/web"
)

func TestBodyLimit(t *testing.T) {
	h := servingFake(t, Config{})
	atLimit := `{"prompt":"hi"}` + strings.Repeat(" ", web.MaxBodyBytes-15)
	h.post(completions, atLimit).is(200)
	h.post(completions, atLimit+" ").is(413, "4 MiB")
	// This reader has no known length, so the body is sent in chunks.
	h.finish(h.open(t.Context(), http.MethodPost, predictV1, io.MultiReader(strings.NewReader(atLimit+" ")))).is(413, "4 MiB")

	for _, addr := range []string{h.GRPCAddr(), h.HTTPAddr()} {
		h.dial(addr, client.Options{})
		_, err := h.bora.Predict(t.Context(), textRequest(atLimit[:web.MaxBodyBytes-8], nil))
		must(t, err)
		_, err = h.bora.Predict(t.Context(), textRequest(atLimit, nil))
		failsWith(t, err, codes.ResourceExhausted, "4194304")
	}
}

func TestLongListsAreRefusedByName(t *testing.T) {
	h := servingFake(t, Config{})
	list := func(entry string, count int) string { return "[" + strings.Repeat(entry+",", count-1) + entry + "]" }
	h.post(completions, `{"prompt":"hi","stop":`+list(`"a"`, 256)+`}`).is(200)
	h.post(completions, `{"prompt":"hi","stop":`+list(`"a"`, 256+1)+`}`).is(400, "stop: is over the limit of 256")
	h.post(chat, `{"messages":`+list(`{"role":"user","content":""}`, predict.MaxMessages+1)+`}`).is(400, "messages: is over the limit of 10000")
	h.post(predictV1, `{"instances":[{"chat_history":`+list(`{"sender":"","message":""}`, predict.MaxMessages+1)+`}]}`).
		is(400, "instances[0].chat_history: is over the limit of 10000")
}

func TestLargeRequestsCannotCrowdOutSmallOnes(t *testing.T) {
	tight := standardLimits
	tight.memory = 12 << 20
	h := loading(t, Config{}, tight)
	h.gate.Open(h.model)
	large := strings.Repeat("x", 1<<20-100)
	resume, _ := h.pause()
	holding := h.open(t.Context(), http.MethodPost, completions, strings.NewReader(`{"stream":true,"prompt":"`+large+`"}`))
	h.model.failWith(nil)

	h.post(completions, `{"prompt":"`+large[:400<<10]+`"}`).is(429, "memory for requests")
	_, err := h.bora.Predict(t.Context(), textRequest(large, nil))
	failsWith(t, err, codes.ResourceExhausted, "memory for requests")
	h.post(completions, `{"prompt":"`+large[:60<<10]+`"}`).is(200)

	close(resume)
	h.finish(holding).is(200, "[DONE]")
	eventually(t, "the budget's return", func() bool {
		_, err := h.bora.Predict(t.Context(), textRequest(large, nil))
		return err == nil
	})
}

func TestAFullQueueIsRefused(t *testing.T) {
	h := servingFake(t, Config{})
	h.model.failWith(fmt.Errorf("%w: 256 are waiting", predict.ErrOverloaded))
	h.expectRefusals(429, codes.ResourceExhausted, "queue is full")
}

// retryingClient makes three attempts at a call that fails with code. gRPC retries a call only if
// its failure came without response headers.
func (h *harness) retryingClient(code string) borav1.InferenceClient {
	conn, err := grpc.NewClient(h.GRPCAddr(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultServiceConfig(
		`{"methodConfig":[{"name":[{}],"retryPolicy":{"maxAttempts":3,"initialBackoff":"0.001s","maxBackoff":"0.001s",
		"backoffMultiplier":1,"retryableStatusCodes":["`+code+`"]}}]}`))
	must(h.t, err)
	h.t.Cleanup(func() { conn.Close() })
	return borav1.NewInferenceClient(conn)
}

func TestAClientsRetryPolicyAppliesToAFullQueue(t *testing.T) {
	h := servingFake(t, Config{})
	h.model.failWith(predict.ErrOverloaded)
	_, err := h.retryingClient("RESOURCE_EXHAUSTED").Predict(t.Context(), textRequest("hi", nil))
	failsWith(t, err, codes.ResourceExhausted, "queue is full")
	equal(t, len(h.model.seen()), 3)
}

func TestAPanicFailsOnlyItsRequest(t *testing.T) {
	h := servingFake(t, Config{})
	h.model.set(func() {
		h.model.hook = func(context.Context, *predict.Request, func(predict.Delta) error) error { panic("planted") }
	})
	h.expectRefusals(500, codes.Internal, "internal error")
	equal(t, strings.Contains(h.post(completions, `{"prompt":"hi"}`).body, "planted"), false)
	eventually(t, "the log", func() bool { return strings.Count(h.log.String(), "panic: planted") == len(inferenceRoutes)+4 })

	h.model.failWith(nil)
	h.post(completions, `{"prompt":"hi"}`).is(200)
	must(t, errors.Join(h.inferenceCalls()...))
}

// impatient is short enough to wait for, and long enough for a busy machine.
var impatient = limits{header: time.Second, request: time.Second, stall: time.Second, idle: time.Minute, memory: 64 << 20, connectionMemory: 64 << 20}

func TestASlowSenderIsDropped(t *testing.T) {
	t.Parallel()
	h := loading(t, Config{}, impatient)
	h.gate.Open(h.model)
	send := func(start string) net.Conn {
		conn, err := net.Dial("tcp", h.HTTPAddr())
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		_, err = io.WriteString(conn, start)
		must(t, err)
		return conn
	}
	const head = "POST /v1/completions HTTP/1.1\r\nHost: bora\r\n"
	inHeaders, inBody := send(head), send(head+"Content-Length: 100\r\n\r\n{")
	silent, err := h.conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, borav1.Inference_Predict_FullMethodName)
	must(t, err)

	_, err = io.ReadAll(inHeaders)
	must(t, err)
	reply, err := io.ReadAll(inBody)
	must(t, err)
	equal(t, strings.HasPrefix(string(reply), "HTTP/1.1 408"), true)
	if err := silent.RecvMsg(&borav1.PredictResponse{}); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("a call without a message ended with %v", err)
	}
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	t.Parallel()
	h := loading(t, Config{}, impatient)
	h.gate.Open(h.model)
	dropped := make(chan struct{}, 2)
	h.model.set(func() {
		h.model.hook = func(_ context.Context, request *predict.Request, onDelta func(predict.Delta) error) error {
			for delta := (predict.Delta{Text: strings.Repeat("x", 64<<10)}); *request.Text == "endless"; {
				if err := onDelta(delta); err != nil {
					dropped <- struct{}{}
					return err
				}
			}
			return nil
		}
	})
	defer h.open(t.Context(), http.MethodPost, completions, strings.NewReader(`{"prompt":"endless","stream":true}`)).Body.Close()
	_, err := h.bora.PredictStream(t.Context(), textRequest("endless", nil))
	must(t, err)
	must(t, errors.Join(h.inferenceCalls()...))
	<-dropped
	<-dropped
	must(t, errors.Join(h.inferenceCalls()...))
}

func TestASlowReplyOutlivesTheTimeouts(t *testing.T) {
	t.Parallel()
	h := loading(t, Config{}, impatient)
	h.gate.Open(h.model)
	resume, _ := h.pause()
	time.AfterFunc(2*impatient.request, func() { close(resume) })
	streamed := make(chan error)
	go func() {
		_, _, err := h.stream(textRequest("hi", nil))
		streamed <- err
	}()
	h.post(completions, `{"prompt":"hi","stream":true}`).is(200, "[DONE]")
	must(t, <-streamed)
}

func TestWrongRoutes(t *testing.T) {
	h := servingFake(t, Config{})
	h.get("/nothing").is(404, "/nothing")
	equal(t, h.get(completions).is(405).header.Get("Allow"), "POST")
	h.get("/debug/pprof/").is(404)
	h.header.Set("Content-Encoding", "gzip")
	h.post(completions, "{}").is(415, "Content-Encoding")
	h.url = "http://" + h.GRPCAddr()
	h.get("/health").is(404, "only gRPC")
}
