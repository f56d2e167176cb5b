//go:build cuda || emulated

package cuda

/*
#cgo CFLAGS: -I${SRCDIR}/src
#include "runtime.h"
*/
import "C"

import (
	"errors"
	"fmt"

	"bora/internal/device"
)

// gpu is one card. All work on it goes through one stream, but for the copies of host pools and masks.
type gpu struct {
	options  device.GPUOptions
	card     C.bora_card
	stream   C.bora_stream
	staging  staging
	products deviceProducts
	monitor  monitor
}

func init() { device.OpenGPU = open }

func open(options device.GPUOptions) (device.Device, error) {
	g := &gpu{options: options, products: deviceProducts{settled: options.NoTuning}}
	var count C.int
	status := C.bora_count_cards(&count, &g.card)
	if err := explainDriver(int(g.card.driver_version), int(g.card.runtime_version)); err != nil {
		return nil, err
	}
	if err := check("looking for a GPU", status); err != nil {
		return nil, err
	}
	if options.Index < 0 || options.Index >= int(count) {
		return nil, fmt.Errorf("there is no GPU %d: CUDA sees %d, numbered from 0", options.Index, count)
	}
	if err := check("opening the GPU", C.bora_open_card(C.int(options.Index), &g.card, &g.stream)); err != nil {
		return nil, err
	}
	if g.card.major < 8 {
		err := fmt.Errorf("%s has compute capability %d.%d, and Bora needs 8.0 or later", g.Info().Name, g.card.major, g.card.minor)
		return nil, errors.Join(err, g.Close())
	}
	if err := g.staging.open(); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// explainDriver refuses a driver that cannot run this binary. Within a major
// version an older driver will do, since the cards get compiled code.
func explainDriver(driver, runtime int) error {
	switch {
	case driver == 0:
		return errors.New("no NVIDIA driver was found (libcuda.so.1 does not load): install one, give the container a GPU, or use --device cpu")
	case driver/1000 < runtime/1000:
		return fmt.Errorf("the NVIDIA driver supports CUDA %s, but this binary was built with CUDA %s: update the driver, or build with an older toolkit",
			versionText(driver), versionText(runtime))
	}
	return nil
}

func versionText(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }

// check turns a status into an error that says what was being done.
func check(what string, status C.bora_status) error {
	switch status {
	case 0:
		return nil
	case C.BORA_OUT_OF_MEMORY:
		return fmt.Errorf("%s: %w", what, device.ErrOutOfMemory)
	}
	return fmt.Errorf("%s: %s (CUDA error %d)", what, C.GoString(C.bora_status_text(status)), status)
}

// enter makes the card current, since the device may have passed to another thread.
func (g *gpu) enter() error {
	return check("selecting the GPU", C.bora_select_card(C.int(g.options.Index)))
}

func (g *gpu) Info() device.Info {
	info := device.Info{
		Kind: "cuda", Name: C.GoString(&g.card.name[0]), Async: true,
		Detail: fmt.Sprintf("sm_%d%d, %d multiprocessors, CUDA %s",
			g.card.major, g.card.minor, g.card.multiprocessors, versionText(int(g.card.runtime_version))),
		// A whole prompt of the usual length fits beside a full load of decoding.
		StepRows: 2048,
	}
	if emulated {
		info.Detail, info.StepRows = "the CUDA kernels, emulated on the CPU", 256
	}
	return info
}

// Emulated says whether the kernels run on the CPU, where timings mean nothing.
func (g *gpu) Emulated() bool { return emulated }

func (g *gpu) FreeBytes() (int64, error) {
	if err := g.enter(); err != nil {
		return 0, err
	}
	var bytes C.int64_t
	err := check("asking for the free memory", C.bora_free_bytes(&bytes))
	return int64(bytes), err
}

func (g *gpu) synchronize() error {
	return check("running on the GPU", C.bora_synchronize(g.stream))
}

func (g *gpu) Close() error {
	if g.stream == nil {
		return nil
	}
	err := g.enter()
	// A fault has been reported by the call that met it.
	_ = g.synchronize()
	g.products.close()
	g.staging.close()
	g.monitor.close()
	C.bora_close_stream(g.stream)
	g.stream = nil
	return err
}
