package registry

import (
	"sync"
	"sync/atomic"
	"time"

	"bora/internal/device"
	"bora/internal/predict"
)

const telemetryInterval = time.Second

// sensors polls a card in the background. Stats are asked for by every request
// and probe, and the driver can be slow.
type sensors struct {
	latest  atomic.Pointer[predict.GPUStats]
	stop    chan struct{}
	polling sync.WaitGroup
}

// watchSensors returns a reader of the device's last readings, or nil if it has no sensors.
func (l *loader) watchSensors() func() *predict.GPUStats {
	card, ok := l.device.(device.Monitored)
	if !ok {
		return nil
	}
	s := &sensors{stop: make(chan struct{})}
	s.polling.Go(func() {
		for ticks := time.Tick(telemetryInterval); ; {
			s.latest.Store(readSensors(card))
			select {
			case <-ticks:
			case <-s.stop:
				return
			}
		}
	})
	l.opened = append(l.opened, s)
	return s.latest.Load
}

func (s *sensors) Close() error {
	close(s.stop)
	s.polling.Wait()
	return nil
}

// readSensors returns nil on failure, which shows as missing metrics.
func readSensors(card device.Monitored) *predict.GPUStats {
	t, err := card.Telemetry()
	if err != nil {
		return nil
	}
	return &predict.GPUStats{MemoryUsed: t.MemoryUsedBytes, MemoryTotal: t.MemoryTotalBytes, PowerWatts: t.PowerWatts, Utilization: t.Utilization}
}
