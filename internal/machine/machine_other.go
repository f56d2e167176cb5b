//go:build !darwin

package machine

import (
	"cmp"
	"runtime"
)

// Memory returns the bytes that the process may use in all, and those that it may still take.
func Memory() (total, available int64, err error) { return thisHost.memory() }

// ProcessorName is the product's name.
func ProcessorName() string {
	return cmp.Or(field(thisHost.read("proc/cpuinfo"), "model name"), runtime.GOARCH+" processor")
}
