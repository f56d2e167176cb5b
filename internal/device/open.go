package device

// OpenCPU starts the CPU back end with so many threads, the caller's included. 0 means as many
// as the process's affinity and its container's CPU quota allow. Importing kernels/cpu sets it:
// that package exports nothing, since no other module can use a Device.
var OpenCPU func(threads int) (Device, error)
