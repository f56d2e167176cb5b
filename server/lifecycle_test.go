package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"bora/internal/predict"
	"bora/server/internal/kserve/oippb"
)

// expectHealth checks every probe, and that work is refused unless ready.
func (h *harness) expectHealth(live, ready bool, reason string) {
	h.t.Helper()
	status := map[bool]int{true: 200, false: 503}
	h.get("/v2/health/live").is(status[live])
	for _, path := range []string{"/health", "/openai/health", "/v1/models/org/model", "/v2/health/ready", modelV2 + "/ready"} {
		h.get(path).is(status[ready], reason)
	}
	h.get("/metrics").is(200, map[bool]string{true: "bora_ready 1", false: "bora_ready 0"}[ready])

	ctx := h.t.Context()
	for service, want := range map[string]bool{"": ready, "bora.v1.Inference": ready, "liveness": live} {
		reply, err := healthpb.NewHealthClient(h.conn).Check(ctx, &healthpb.HealthCheckRequest{Service: service})
		must(h.t, err)
		equal(h.t, reply.Status == healthpb.HealthCheckResponse_SERVING, want)
	}
	serverLive, err := h.oip.ServerLive(ctx, &oippb.ServerLiveRequest{})
	must(h.t, err)
	serverReady, err := h.oip.ServerReady(ctx, &oippb.ServerReadyRequest{})
	must(h.t, err)
	modelReady, err := h.oip.ModelReady(ctx, &oippb.ModelReadyRequest{Name: modelName})
	must(h.t, err)
	equal(h.t, []bool{serverLive.Live, serverReady.Ready, modelReady.Ready}, []bool{live, ready, ready})

	if !ready {
		h.expectRefusals(503, codes.Unavailable, reason)
	}
}

// expectRefusals checks that every way to run the model fails alike.
func (h *harness) expectRefusals(status int, code codes.Code, reason string) {
	h.t.Helper()
	for path, body := range inferenceRoutes {
		refusal := h.post(path, body).is(status, reason)
		equal(h.t, refusal.header.Get("Retry-After") != "", status == 429 || status == 503)
	}
	for _, err := range h.inferenceCalls() {
		failsWith(h.t, err, code, reason)
	}
}

func TestLiveWhileLoadingThenReadyUntilTheEngineStops(t *testing.T) {
	h := loading(t, Config{}, standardLimits)
	h.expectHealth(true, false, "still loading")
	h.gate.Open(h.model)
	h.expectHealth(true, true, "")
	h.model.set(func() { h.model.stats.Stopped = true })
	h.expectHealth(false, false, "not running")
}

// pause makes each request send one delta and wait for resume. A value on ended
// tells of each one that was cancelled instead.
func (h *harness) pause() (resume, ended chan struct{}) {
	resume, ended = make(chan struct{}), make(chan struct{}, 16)
	h.model.set(func() {
		h.model.hook = func(ctx context.Context, _ *predict.Request, onDelta func(predict.Delta) error) error {
			_ = onDelta(predict.Delta{})
			select {
			case <-resume:
				return nil
			case <-ctx.Done():
				ended <- struct{}{}
				return ctx.Err()
			}
		}
	})
	return resume, ended
}

func TestShutdownDrains(t *testing.T) {
	for name, graceRunsOut := range map[string]bool{"streams finish": false, "grace runs out": true} {
		t.Run(name, func(t *testing.T) {
			h := lingering(t, Config{}, 0)
			resume, _ := h.pause()
			httpStream := h.open(t.Context(), http.MethodPost, completions, strings.NewReader(`{"prompt":"hi","stream":true}`))
			grpcStream, err := h.bora.PredictStream(t.Context(), textRequest("hi", nil))
			must(t, err)
			_, err = grpcStream.Recv()
			must(t, err)
			watch, err := healthpb.NewHealthClient(h.conn).Watch(t.Context(), &healthpb.HealthCheckRequest{})
			must(t, err)
			watched, err := watch.Recv()
			must(t, err)
			equal(t, watched.Status, healthpb.HealthCheckResponse_SERVING)

			grace, endGrace := context.WithCancel(t.Context())
			defer endGrace()
			stopped := make(chan error)
			go func() { stopped <- h.Shutdown(grace) }()
			watched, err = watch.Recv()
			must(t, err)
			equal(t, watched.Status, healthpb.HealthCheckResponse_NOT_SERVING)
			h.expectHealth(true, false, "shutting down")

			if graceRunsOut {
				endGrace()
			} else {
				close(resume)
			}
			rest := h.finish(httpStream)
			for err == nil {
				_, err = grpcStream.Recv()
			}
			if graceRunsOut {
				rest.is(200, "shut down before the request finished")
				failsWith(t, err, codes.Unavailable, "shut down before")
			} else {
				rest.is(200, `" 0"`, "[DONE]")
				equal(t, err, io.EOF)
			}
			must(t, <-stopped)
			equal(t, strings.Contains(h.log.String(), "requests_cut_off=2"), graceRunsOut)
		})
	}
}

func TestAHangUpCancelsTheRequest(t *testing.T) {
	h := servingFake(t, Config{})
	_, ended := h.pause()
	for _, call := range []func(context.Context){
		func(ctx context.Context) { _, _ = h.bora.Predict(ctx, textRequest("hi", nil)) },
		func(ctx context.Context) {
			request, _ := http.NewRequestWithContext(ctx, http.MethodPost, h.url+completions, strings.NewReader(`{"prompt":"hi","n":4}`))
			_, _ = h.http.Do(request)
		},
	} {
		ctx, hangUp := context.WithCancel(t.Context())
		go call(ctx)
		eventually(t, "the request", func() bool { return len(h.model.seen()) > 0 })
		hangUp()
		<-ended
	}
	eventually(t, "both to be counted", func() bool { return strings.Contains(h.get("/metrics").body, `bora_errors_total{code="Canceled"} 2`) })
}

func TestListenFailures(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	const free = "127.0.0.1:0"
	for message, config := range map[string]Config{
		"opening the gRPC port":     {HTTPAddr: free, GRPCAddr: taken.Addr().String()},
		"the HTTP address is empty": {GRPCAddr: free},
		"both a certificate":        {HTTPAddr: free, GRPCAddr: free, TLSCert: "cert.pem"},
		"missing.pem":               {HTTPAddr: free, GRPCAddr: free, TLSCert: "missing.pem", TLSKey: "missing.pem"},
		"SCHEME://HOST":             {HTTPAddr: free, GRPCAddr: free, CORSOrigins: []string{"chat.example.com"}},
		"is not a name":             {HTTPAddr: free, GRPCAddr: free, AllowedHosts: []string{"https://chat.example.com"}},
		"white space":               {HTTPAddr: free, GRPCAddr: free, APIKey: "\n"},
	} {
		if _, err := Listen(config); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, want an error with %q", err, message)
		}
	}
}
