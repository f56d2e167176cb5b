// Package cpu is the CPU back end. It owns a pool of threads and the kernels,
// which are C, written once over a thin vector layer and compiled for each path:
// an instruction set of x86-64 or arm64, or none. The environment variable
// BORA_CPU overrides the choice among them.
//
// On one path, a row's result is the same to the bit whatever else is in its
// batch, however its prompt was chunked or shared, and for any number of threads.
//
// A device and everything made from it belong to one goroutine at a time.
package cpu

/*
// Tracking variables for a debugger would add half to the time that the unrolled tiles take to compile.
#cgo CFLAGS: -O2 -g1 -std=c11 -D_GNU_SOURCE -Wall
#cgo LDFLAGS: -lm -pthread
#include "cpu.h"
*/
import "C"

import (
	"fmt"
	"os"
	"strings"

	"bora/internal/device"
	"bora/internal/machine"
)

const (
	pathVariable = "BORA_CPU"
	maxThreads   = 1024
	// stepRows is long enough to hide the reading of the weights, and short
	// enough that a prompt does not stall the running replies for long.
	stepRows = 256
)

// path is the kernels for one instruction set.
type path struct {
	name      string
	kernels   *C.Path
	supported bool
	// amx moves the products of many rows to the matrix unit.
	amx bool
	// zen reads memory in the way that suits AMD's cores. It changes no result.
	zen bool
}

// paths lists those of this architecture, the fastest first.
func paths() []path {
	return append(fastPaths(), path{name: "portable", kernels: &C.bora_portable_path, supported: true})
}

func choosePath(name string) (path, error) {
	var usable []string
	for _, candidate := range paths() {
		if !candidate.supported {
			continue
		}
		if name == "" || name == candidate.name {
			return candidate, nil
		}
		usable = append(usable, candidate.name)
	}
	return path{}, fmt.Errorf("%s is %q, but this processor cannot run that path: it has %s", pathVariable, name, strings.Join(usable, ", "))
}

type processor struct {
	path
	threads int
	pool    *C.Pool
	// mapped is the memory that the runners hold, touched or not.
	mapped int64
}

func init() { device.OpenCPU = open }

func open(threads int) (device.Device, error) {
	if threads < 0 || threads > maxThreads {
		return nil, fmt.Errorf("cannot use %d threads: choose 1 to %d, or 0 for all", threads, maxThreads)
	}
	if threads == 0 {
		threads = min(machine.Threads(), maxThreads)
	}
	chosen, err := choosePath(os.Getenv(pathVariable))
	if err != nil {
		return nil, err
	}
	pool, err := C.bora_pool_open(C.int(threads))
	if pool == nil {
		return nil, fmt.Errorf("starting %d threads: %w", threads, err)
	}
	return &processor{path: chosen, threads: threads, pool: pool}, nil
}

func (p *processor) Info() device.Info {
	detail := fmt.Sprintf("%s, %d threads", p.name, p.threads)
	if p.threads == 1 {
		detail = p.name + ", 1 thread"
	}
	return device.Info{Kind: "cpu", Name: machine.ProcessorName(), Detail: detail, StepRows: stepRows}
}

// FreeBytes counts what the runners hold as used even before they touch it.
func (p *processor) FreeBytes() (int64, error) {
	total, available, err := machine.Memory()
	return max(0, min(available, total-p.mapped)), err
}

func (p *processor) Close() error {
	if p.pool != nil {
		C.bora_pool_close(p.pool)
		p.pool = nil
	}
	return nil
}
