package serving

import (
	"sync"
	"sync/atomic"
	"time"

	"bora/internal/device"
	"bora/internal/predict"
)

const telemetryInterval = time.Second

// gpuStats returns a reader of the device's sensors, or nil if it has none. Stats
// are asked for on every request and the driver can be slow, so readings are
// reused, and nobody waits for another goroutine's.
func gpuStats(dev device.Device) func() *predict.GPUStats {
	card, ok := dev.(device.Monitored)
	if !ok {
		return nil
	}
	var (
		reading sync.Mutex
		readAt  time.Time
		latest  atomic.Pointer[predict.GPUStats]
	)
	return func() *predict.GPUStats {
		if !reading.TryLock() {
			return latest.Load()
		}
		defer reading.Unlock()
		if time.Since(readAt) >= telemetryInterval {
			readAt = time.Now()
			latest.Store(readSensors(card))
		}
		return latest.Load()
	}
}

// readSensors returns nil on failure, which shows as missing metrics.
func readSensors(card device.Monitored) *predict.GPUStats {
	t, err := card.Telemetry()
	if err != nil {
		return nil
	}
	return &predict.GPUStats{MemoryUsed: t.MemoryUsedBytes, MemoryTotal: t.MemoryTotalBytes, PowerWatts: t.PowerWatts, Utilization: t.Utilization}
}
