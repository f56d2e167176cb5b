// Package cuda is the back end for NVIDIA cards of compute capability 8.0 and
// later. It binds the kernels under src, which the build tag cuda takes from
// nvcc (make cuda) and the tag emulated runs on the CPU (make emulated). With
// neither tag the package is empty. docs/cuda.md describes both builds.
//
// A device and everything made from it belong to one goroutine at a time, which
// must be locked to its thread. Only Telemetry may be called from others.
package cuda
