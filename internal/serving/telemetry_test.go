package serving

import (
	"testing"
	"testing/synctest"
	"time"

	"bora/internal/device"
)

type countingCard struct {
	device.Device
	reads int64
}

func (c *countingCard) Telemetry() (device.Telemetry, error) {
	c.reads++
	return device.Telemetry{MemoryUsedBytes: c.reads, PowerWatts: 300}, nil
}

func TestSensorsAreReadOncePerInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		read := gpuStats(&countingCard{})
		first, second := read(), read()
		time.Sleep(telemetryInterval)
		if third := read(); first.PowerWatts != 300 || second.MemoryUsed != 1 || third.MemoryUsed != 2 {
			t.Errorf("got %+v, %+v and %+v", first, second, third)
		}
	})
}
