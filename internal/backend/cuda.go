//go:build cuda || emulated

package backend

import (
	"bora/internal/device"
	"bora/kernels/cuda"
)

const hasCUDA = true

func openCUDA(index int, options Options) (device.Device, error) {
	return cuda.Open(cuda.Options{
		Index: index, NoGraphs: options.NoGraphs, NoTiming: options.NoTiming, NoTuning: options.NoTuning,
		NoInt8Copy: options.NoInt8Copy, KVTokens: options.KVTokens,
		WideActivations: options.Activations == 32, NoWGMMA: options.WGMMA == "off",
	})
}
