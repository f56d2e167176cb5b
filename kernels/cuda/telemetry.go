//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"bora/internal/device"
)

var _ device.Monitored = (*gpu)(nil)

// monitor reads a card's sensors through NVML, which it loads on first use.
// After a failed Init any other call of NVML would end the process.
type monitor struct {
	mutex   sync.Mutex
	started bool
	card    nvml.Device
	// err is for good: NVML is missing, does not know the card, or has been closed.
	err error
}

// start finds the card by its UUID, since NVML and CUDA number cards differently.
func (m *monitor) start(uuid []byte) error {
	if status := nvml.Init(); status != nvml.SUCCESS {
		return fmt.Errorf("NVML (libnvidia-ml.so.1) does not start: error %d", int32(status))
	}
	m.started = true
	name := fmt.Sprintf("%x-%x-%x-%x-%x", uuid[:4], uuid[4:6], uuid[6:8], uuid[8:10], uuid[10:])
	var status nvml.Return
	for _, kind := range []string{"GPU-", "MIG-"} {
		if m.card, status = nvml.DeviceGetHandleByUUID(kind + name); status == nvml.SUCCESS {
			return nil
		}
	}
	return fmt.Errorf("NVML does not find the card %s: %w", name, status)
}

func (g *gpu) Telemetry() (device.Telemetry, error) {
	m := &g.monitor
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if !m.started && m.err == nil {
		m.err = m.start(asBytes(g.card.uuid[:]))
	}
	if m.err != nil {
		return device.Telemetry{}, m.err
	}
	memory, status := m.card.GetMemoryInfo()
	if status != nvml.SUCCESS {
		return device.Telemetry{}, fmt.Errorf("reading the card's memory use: %w", status)
	}
	telemetry := device.Telemetry{
		MemoryUsedBytes: int64(memory.Used), MemoryTotalBytes: int64(memory.Total),
		PowerWatts: math.NaN(), Utilization: math.NaN(),
	}
	if milliwatts, status := m.card.GetPowerUsage(); status == nvml.SUCCESS {
		telemetry.PowerWatts = float64(milliwatts) / 1000
	}
	if percent, status := m.card.GetUtilizationRates(); status == nvml.SUCCESS {
		telemetry.Utilization = float64(percent.Gpu) / 100
	}
	return telemetry, nil
}

func (m *monitor) close() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.started {
		_ = nvml.Shutdown() // Nothing more is asked of it, whatever it answers.
	}
	m.started, m.err = false, errors.New("the device is closed")
}
