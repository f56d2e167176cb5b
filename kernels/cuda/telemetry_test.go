//go:build cuda

package cuda

import "testing"

// With no NVML this fails in Init, after which a second call must not reach the library.
func TestTelemetryOfAnUnknownCardIsAnError(t *testing.T) {
	g := &gpu{}
	for range 2 {
		_, err := g.Telemetry()
		expectError(t, err, "NVML")
	}
	g.monitor.close()
	_, err := g.Telemetry()
	expectError(t, err, "closed")
}

func TestTelemetry(t *testing.T) {
	g := openGPU(t, Options{})
	got := must(g.Telemetry())
	if got.MemoryUsedBytes <= 0 || got.MemoryTotalBytes < int64(g.card.total_bytes) || got.PowerWatts <= 0 || got.Utilization > 1 {
		t.Errorf("%+v does not describe a card of %d bytes in use", got, g.card.total_bytes)
	}
}
