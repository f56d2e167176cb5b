package registry

import (
	"testing"
	"testing/synctest"
	"time"

	"bora/internal/device"
)

// slowCard takes a minute over each reading.
type slowCard struct {
	device.Device
	reads int64
}

func (c *slowCard) Telemetry() (device.Telemetry, error) {
	time.Sleep(time.Minute)
	c.reads++
	return device.Telemetry{MemoryUsedBytes: c.reads, PowerWatts: 300}, nil
}

func TestNobodyWaitsForTheSensors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, started := &loader{device: &slowCard{}}, time.Now()
		defer l.close()
		read := l.watchSensors()
		if got := read(); got != nil || time.Since(started) != 0 {
			t.Errorf("got %+v after %v", got, time.Since(started))
		}
		time.Sleep(150 * time.Second)
		if got := read(); got.MemoryUsed != 2 || got.PowerWatts != 300 || time.Since(started) != 150*time.Second {
			t.Errorf("got %+v after %v", got, time.Since(started))
		}
	})
}
