// The runtime's calls about errors, the card and memory.
#include <algorithm>
#include <cstdlib>
#include <map>

#include "state.h"

namespace emu {

std::mutex host_mutex;
size_t card_shared_bytes = kSharedBytes;

namespace {

thread_local cudaError_t last_error;
thread_local std::string last_reason;
std::map<const char*, size_t> pinned;

cudaError_t refuse_in_capture() {
  return refuse(cudaErrorStreamCaptureUnsupported, "memory is allocated or freed during a capture");
}

}  // namespace

cudaError_t refuse(cudaError_t error, std::string reason) {
  last_reason = std::move(reason);
  return last_error = error;
}

bool is_pinned(const void* address, size_t bytes) {
  const char* begin = static_cast<const char*>(address);
  auto block = pinned.upper_bound(begin);
  if (block == pinned.begin()) return false;
  --block;
  return begin + bytes <= block->first + block->second;
}

}  // namespace emu

using namespace emu;

void emu_set_shared_bytes(int bytes) {
  const std::lock_guard lock(host_mutex);
  card_shared_bytes = bytes == 0 ? kSharedBytes : std::min<size_t>(bytes, kMaxSharedBytes);
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == last_error) return last_reason.c_str();
  return error == cudaErrorInvalidValue ? "invalid argument" : "the operation failed";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : refuse(cudaErrorInvalidDevice, "invalid device ordinal");
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {
      "Emulated GPU",   {}, kMemoryBytes, 8, 9, kMultiprocessors, 1 << 20, card_shared_bytes + 1024,
      card_shared_bytes};
  return cudaSetDevice(device);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const std::lock_guard lock(host_mutex);
  *free = kMemoryBytes - allocated_bytes();
  *total = kMemoryBytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const std::lock_guard lock(host_mutex);
  if (any_capture_on_this_thread()) return refuse_in_capture();
  ++counters.allocations;
  *memory = bytes == 0 ? nullptr : allocate_global(bytes);
  if (*memory == nullptr && bytes != 0) return refuse(cudaErrorMemoryAllocation, "out of memory");
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const std::lock_guard lock(host_mutex);
  if (any_capture_on_this_thread()) return refuse_in_capture();
  if (memory == nullptr) return cudaSuccess;
  drain_all_streams();
  return free_global(memory) ? cudaSuccess : refuse(cudaErrorInvalidValue, "not an allocation");
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  const std::lock_guard lock(host_mutex);
  if (any_capture_on_this_thread()) return refuse_in_capture();
  ++counters.allocations;
  if (posix_memalign(memory, 256, bytes) != 0)
    return refuse(cudaErrorMemoryAllocation, "out of memory");
  pinned[static_cast<char*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  if (memory == nullptr) return cudaSuccess;
  if (const cudaError_t error = cudaHostUnregister(memory)) return error;
  free(memory);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned) {
  const std::lock_guard lock(host_mutex);
  if (any_capture_on_this_thread()) return refuse_in_capture();
  pinned[static_cast<char*>(memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  const std::lock_guard lock(host_mutex);
  if (any_capture_on_this_thread()) return refuse_in_capture();
  drain_all_streams();
  if (pinned.erase(static_cast<char*>(memory)) == 0)
    return refuse(cudaErrorInvalidValue, "not pinned memory");
  return cudaSuccess;
}
