package client

import (
	"context"
	"fmt"
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

// WaitReady returns once the server at addr says that it is serving. Between
// attempts it calls alive, whose error says that waiting longer is pointless.
func WaitReady(ctx context.Context, addr string, options Options, alive func() error) error {
	connection, err := Dial(addr, options)
	if err != nil {
		return err
	}
	defer connection.Close()
	health := healthpb.NewHealthClient(connection)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		reply, err := health.Check(attempt, &healthpb.HealthCheckRequest{})
		cancel()
		if reply.GetStatus() == healthpb.HealthCheckResponse_SERVING {
			return nil
		}
		if err := alive(); err != nil {
			return err
		}
		select {
		case <-time.After(pause):
			connection.ResetConnectBackoff()
		case <-ctx.Done():
			state := "it was still loading"
			if err != nil {
				state = err.Error()
			}
			return fmt.Errorf("%s did not become ready: %w (%s)", addr, context.Cause(ctx), state)
		}
	}
}
