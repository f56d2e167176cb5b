package web

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"bora/server/internal/gate"
)

const (
	// livenessService is the name by which a gRPC liveness probe asks.
	livenessService = "liveness"
	// watchInterval is how often a Watch looks: a stopped engine sends no notice.
	watchInterval = 100 * time.Millisecond
)

// health is grpc.health.v1, answered from the gate's state.
type health struct {
	healthpb.UnimplementedHealthServer
	gate *gate.Gate
	// checks has each service's test, and the whole server's under "".
	checks map[string]func() error
}

func registerHealth(server *grpc.Server, g *gate.Gate, services []Service) {
	checks := map[string]func() error{"": g.Ready, livenessService: g.Live}
	for _, service := range services {
		checks[service.Description.ServiceName] = g.Ready
	}
	healthpb.RegisterHealthServer(server, &health{gate: g, checks: checks})
}

func (h *health) status(service string) *healthpb.HealthCheckResponse {
	answer := &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}
	if check, known := h.checks[service]; !known {
		answer.Status = healthpb.HealthCheckResponse_SERVICE_UNKNOWN
	} else if check() != nil {
		answer.Status = healthpb.HealthCheckResponse_NOT_SERVING
	}
	return answer
}

func (h *health) Check(_ context.Context, request *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	if _, known := h.checks[request.GetService()]; !known {
		return nil, status.Error(codes.NotFound, "service: unknown")
	}
	return h.status(request.GetService()), nil
}

func (h *health) List(context.Context, *healthpb.HealthListRequest) (*healthpb.HealthListResponse, error) {
	statuses := map[string]*healthpb.HealthCheckResponse{}
	for service := range h.checks {
		statuses[service] = h.status(service)
	}
	return &healthpb.HealthListResponse{Statuses: statuses}, nil
}

func (h *health) Watch(request *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	sent := healthpb.HealthCheckResponse_UNKNOWN
	for closed := false; ; {
		if current := h.status(request.GetService()); current.Status != sent {
			if err := stream.Send(current); err != nil {
				return err
			}
			sent = current.Status
		}
		if closed {
			return h.gate.Ready()
		}
		select {
		case <-ticker.C:
		case <-h.gate.Closed():
			closed = true
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
}
