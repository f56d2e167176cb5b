//go:build !cuda && !emulated

package backend

import (
	"errors"

	"bora/internal/device"
)

const hasCUDA = false

func openCUDA(int, Options) (device.Device, error) {
	return nil, errors.New("this binary has no CUDA back end: build bin/bora-cuda with `make cuda`")
}
