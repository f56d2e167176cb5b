package server

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"bora/internal/tools/client"
)

// reflection opens a stream, and returns a function that asks it one question.
func (h *harness) reflection() func(padding string) error {
	stream, err := reflectionpb.NewServerReflectionClient(h.conn).ServerReflectionInfo(h.t.Context())
	must(h.t, err)
	return func(padding string) error {
		// Recv has the cause of a failed Send.
		_ = stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{ListServices: padding}})
		_, err := stream.Recv()
		return err
	}
}

func TestReflectionAndWatchOutliveTheRequestTimeout(t *testing.T) {
	t.Parallel()
	h := loading(t, Config{}, impatient)
	ask := h.reflection()
	must(t, ask(""))
	// This client leaves its side of the stream open.
	watch, err := h.conn.NewStream(t.Context(), &reflectionpb.ServerReflection_ServiceDesc.Streams[0], healthpb.Health_Watch_FullMethodName)
	must(t, err)
	must(t, watch.SendMsg(&healthpb.HealthCheckRequest{}))
	time.Sleep(2 * impatient.request)

	must(t, ask(""))
	h.gate.Open(h.model)
	must(t, watch.CloseSend())
	for status := new(healthpb.HealthCheckResponse); status.Status != healthpb.HealthCheckResponse_SERVING; {
		must(t, watch.RecvMsg(status))
	}
}

func TestAClientWithoutTheKeyCannotUseUpTheBudget(t *testing.T) {
	tight := standardLimits
	tight.memory = 20 << 20
	h := loading(t, Config{APIKey: "key"}, tight)
	h.gate.Open(h.model)
	large := strings.Repeat("x", 1<<20)
	ask := h.reflection()
	for range 4 {
		must(t, ask(large))
	}
	var err error
	for streams := 0; err == nil && streams < 100; streams++ {
		err = h.reflection()("")
	}
	failsWith(t, err, codes.ResourceExhausted, "memory for requests")
	equal(t, h.gate.Memory.Held(), 0)
	h.expectHealth(true, true, "")

	h.header.Set("Authorization", "Bearer key")
	h.dial(h.GRPCAddr(), client.Options{APIKey: "key"})
	must(t, h.reflection()(""))
	h.post(completions, `{"prompt":"`+large+`"}`).is(200)
}
