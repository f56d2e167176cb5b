// Package emulation lets tests read the CUDA emulator's counters and plant
// faults in its kernels. It exists under the build tag emulated, and only beside
// package cuda, which links the emulator. Its settings hold for the whole
// process, so tests that use it must not run in parallel.
package emulation
