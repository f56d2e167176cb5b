// Package backend opens the device that a user named. The build tags cuda and
// emulated decide whether this binary has a CUDA back end.
package backend

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"bora/internal/device"
	_ "bora/kernels/cpu" // Sets device.OpenCPU.
)

// Options choose and configure a device.
type Options struct {
	// Device is auto, cpu, cuda or cuda:N.
	Device string
	// Threads is for the CPU; 0 means as many as the process may use.
	Threads int
	Switches
	// NoTiming makes the GPU use its default products, as NoTuning does, but any variant can still be forced.
	NoTiming bool
	// KVTokens is the size of a KV pool that an int8 copy of the weights must leave room for, or 0.
	KVTokens int
}

// Switches turn a GPU's fast paths off or on.
type Switches struct {
	// NoGraphs launches every kernel instead of replaying graphs.
	NoGraphs bool
	// NoTuning uses the default products: nothing is timed, no choice is read or saved, and
	// cuBLASLt is never loaded.
	NoTuning bool
	// NoInt8Copy keeps the GPU from holding q4 weights also as int8.
	NoInt8Copy bool
	// Activations is 16 or 32: the bits in which the GPU passes activations between kernels. 0 means 16.
	Activations int
	// WGMMA is off to leave out Hopper's wgmma product. With auto, on or "", a card that has it may use it.
	WGMMA string
}

// Check refuses the options that are wrong on any machine.
func (o Options) Check() error {
	switch {
	case o.Threads < 0:
		return fmt.Errorf("--threads is %d: it must not be negative", o.Threads)
	case !slices.Contains([]int{0, 16, 32}, o.Activations):
		return fmt.Errorf("--activations is %d: choose 16 or 32", o.Activations)
	case !slices.Contains([]string{"", "auto", "on", "off"}, o.WGMMA):
		return fmt.Errorf("--wgmma is %q: choose auto, on or off", o.WGMMA)
	}
	_, _, err := o.choice()
	return err
}

// choice parses Device.
func (o Options) choice() (isGPU bool, index int, err error) {
	switch o.Device {
	case "auto":
		return device.OpenGPU != nil, 0, nil
	case "cpu", "cuda":
		return o.Device == "cuda", 0, nil
	}
	if number, ok := strings.CutPrefix(o.Device, "cuda:"); ok {
		if index, err := strconv.ParseUint(number, 10, 16); err == nil {
			return true, int(index), nil
		}
	}
	return false, 0, fmt.Errorf("unknown device %q: choose auto, cpu, cuda or cuda:N", o.Device)
}

// Open opens a device for the calling goroutine, which must be locked to its
// thread. auto is the first GPU if this binary has the CUDA back end, else the CPU.
func Open(options Options) (device.Device, error) {
	if err := options.Check(); err != nil {
		return nil, err
	}
	isGPU, index, _ := options.choice() // Check has seen its error.
	switch {
	case !isGPU:
		return device.OpenCPU(options.Threads)
	case device.OpenGPU == nil:
		return nil, errors.New("this binary has no CUDA back end: build bin/bora-cuda with `make cuda`")
	}
	return device.OpenGPU(device.GPUOptions{
		Index: index, NoGraphs: options.NoGraphs, NoTiming: options.NoTiming, NoTuning: options.NoTuning,
		NoInt8Copy: options.NoInt8Copy, KVTokens: options.KVTokens,
		WideActivations: options.Activations == 32, NoWGMMA: options.WGMMA == "off",
	})
}
