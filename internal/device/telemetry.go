package device

// Monitored is a Device that has sensors.
type Monitored interface {
	// Telemetry reads them. Unlike the rest of a Device, it is safe to call from
	// any goroutine, and it fails once the device is closed.
	Telemetry() (Telemetry, error)
}

// Telemetry is the state of a whole card, whichever processes use it.
type Telemetry struct {
	MemoryUsedBytes, MemoryTotalBytes int64
	// PowerWatts is NaN if the card does not report it.
	PowerWatts float64
	// Utilization is the share of the last moment, from 0 to 1, in which a kernel
	// was running. It is NaN if the card does not report it.
	Utilization float64
}
