//go:build cuda || emulated

package backend

import _ "bora/kernels/cuda" // Sets device.OpenGPU.
