// Package backend opens the device that a user named. The build tags cuda and
// emulated decide whether this binary has a CUDA back end.
package backend

import (
	"fmt"
	"strconv"
	"strings"

	"bora/internal/device"
	"bora/kernels/cpu"
)

// Options choose and configure a device.
type Options struct {
	// Device is auto, cpu, cuda or cuda:N.
	Device string
	// Threads is for the CPU; 0 means as many as the process may use.
	Threads int
	// NoGraphs makes the GPU launch every kernel instead of replaying graphs.
	NoGraphs bool
}

// Open opens a device for the calling goroutine, which must be locked to its
// thread. auto is the first GPU if this binary has the CUDA back end, else the CPU.
func Open(options Options) (device.Device, error) {
	if options.Threads < 0 {
		return nil, fmt.Errorf("--threads is %d: it must not be negative", options.Threads)
	}
	name := options.Device
	if name == "auto" {
		name = "cpu"
		if hasCUDA {
			name = "cuda"
		}
	}
	switch name {
	case "cpu":
		return cpu.Open(options.Threads)
	case "cuda":
		return openCUDA(0, options)
	}
	if number, ok := strings.CutPrefix(name, "cuda:"); ok {
		if index, err := strconv.ParseUint(number, 10, 16); err == nil {
			return openCUDA(int(index), options)
		}
	}
	return nil, fmt.Errorf("unknown device %q: choose auto, cpu, cuda or cuda:N", options.Device)
}
