#include "runtime.h"

#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "launch.cuh"

static_assert(BORA_OUT_OF_MEMORY == int{cudaErrorMemoryAllocation});
static_assert(BORA_NOT_READY == int{cudaErrorNotReady});

bora_status bora::prepare_kernel(const void* kernel, size_t shared_bytes, bool* can_wait) {
  struct Prepared {
    size_t shared_limit = 48 * 1024;
    // That of the source's compilation, which may be older than the card. 0 until it is known.
    int architecture = 0;
  };
  static std::mutex mutex;
  static std::map<std::pair<int, const void*>, Prepared> kernels;
  int card;
  BORA_TRY(cudaGetDevice(&card));
  const std::lock_guard<std::mutex> lock(mutex);
  Prepared& prepared = kernels[{card, kernel}];
  if (prepared.architecture == 0) {
    cudaFuncAttributes attributes;
    BORA_TRY(cudaFuncGetAttributes(&attributes, kernel));
    prepared.architecture = attributes.ptxVersion;
  }
  *can_wait = prepared.architecture >= 90;
  // The limit only ever rises, because graphs hold earlier launches.
  if (shared_bytes <= prepared.shared_limit) return cudaSuccess;
  BORA_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                static_cast<int>(shared_bytes)));
  prepared.shared_limit = shared_bytes;
  return cudaSuccess;
}

const char* bora_status_text(bora_status status) {
  return cudaGetErrorString(static_cast<cudaError_t>(status));
}

bora_status bora_count_cards(int* count, bora_card* card) {
  // The constant stands in because cudaRuntimeGetVersion may itself need a driver.
  card->runtime_version = CUDART_VERSION;
  BORA_TRY(cudaDriverGetVersion(&card->driver_version));
  return cudaGetDeviceCount(count);
}

bora_status bora_open_card(int index, bora_card* card, bora_stream* stream) {
  BORA_TRY(cudaSetDevice(index));
  // By default a wait spins on a core, which the requests' goroutines need. With overlap the card
  // has the next step queued, so the time to wake up is hidden.
  BORA_TRY(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  cudaDeviceProp properties;
  BORA_TRY(cudaGetDeviceProperties(&properties, index));
  memcpy(card->name, properties.name, sizeof card->name);
  memcpy(card->uuid, properties.uuid.bytes, sizeof card->uuid);
  card->major = properties.major;
  card->minor = properties.minor;
  card->multiprocessors = properties.multiProcessorCount;
  card->shared_bytes_per_block = static_cast<int>(properties.sharedMemPerBlockOptin);
  card->shared_bytes_per_multiprocessor = static_cast<int>(properties.sharedMemPerMultiprocessor);
  card->l2_bytes = properties.l2CacheSize;
  card->total_bytes = static_cast<int64_t>(properties.totalGlobalMem);
  return bora_new_stream(stream);
}

bora_status bora_new_stream(bora_stream* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
}

bora_status bora_select_card(int index) { return cudaSetDevice(index); }
bora_status bora_close_stream(bora_stream stream) { return cudaStreamDestroy(stream); }
bora_status bora_synchronize(bora_stream stream) { return cudaStreamSynchronize(stream); }

bora_status bora_free_bytes(int64_t* bytes) {
  size_t free, total;
  BORA_TRY(cudaMemGetInfo(&free, &total));
  *bytes = static_cast<int64_t>(free);
  return cudaSuccess;
}

bora_status bora_allocate(void** memory, int64_t bytes) {
  const cudaError_t status = cudaMalloc(memory, bytes);
  // Running out is not fatal, so the error must not linger for a library to find.
  if (status != cudaSuccess) cudaGetLastError();
  return status;
}

bora_status bora_free(void* memory) { return cudaFree(memory); }
bora_status bora_allocate_pinned(void** memory, int64_t bytes) {
  return cudaMallocHost(memory, bytes);
}
bora_status bora_free_pinned(void* memory) { return cudaFreeHost(memory); }
bora_status bora_pin(void* memory, int64_t bytes) {
  return cudaHostRegister(memory, bytes, cudaHostRegisterDefault);
}
bora_status bora_unpin(void* memory) { return cudaHostUnregister(memory); }

bora_status bora_upload(void* device, const void* host, int64_t bytes, bora_stream stream) {
  return cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream);
}

bora_status bora_download(void* host, const void* device, int64_t bytes, bora_stream stream) {
  return cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream);
}

bora_status bora_copy(void* dst, const void* src, int64_t bytes, bora_stream stream) {
  return cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDeviceToDevice, stream);
}

bora_status bora_fill(void* device, int byte, int64_t bytes, bora_stream stream) {
  return cudaMemsetAsync(device, byte, bytes, stream);
}

bora_status bora_new_event(bora_event* event, int timed) {
  return cudaEventCreateWithFlags(event,
                                  cudaEventBlockingSync | (timed ? 0 : cudaEventDisableTiming));
}

bora_status bora_free_event(bora_event event) { return cudaEventDestroy(event); }
bora_status bora_record(bora_event event, bora_stream stream) {
  return cudaEventRecord(event, stream);
}
bora_status bora_await(bora_event event) { return cudaEventSynchronize(event); }
bora_status bora_poll(bora_event event) { return cudaEventQuery(event); }
bora_status bora_follow(bora_stream stream, bora_event event) {
  return cudaStreamWaitEvent(stream, event, cudaEventWaitDefault);
}

bora_status bora_elapsed(float* milliseconds, bora_event start, bora_event end) {
  return cudaEventElapsedTime(milliseconds, start, end);
}

bora_status bora_begin_capture(bora_stream stream) {
  return cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
}

bora_status bora_end_capture(bora_stream stream, bora_graph* graph) {
  cudaGraph_t captured;
  BORA_TRY(cudaStreamEndCapture(stream, &captured));
  const cudaError_t status = cudaGraphInstantiate(graph, captured, 0);
  cudaGraphDestroy(captured);
  BORA_TRY(status);
  // Otherwise the first replay would allocate, after the KV pool has taken the free memory.
  return cudaGraphUpload(*graph, stream);
}

bora_status bora_replay(bora_graph graph, bora_stream stream) {
  return cudaGraphLaunch(graph, stream);
}
bora_status bora_free_graph(bora_graph graph) { return cudaGraphExecDestroy(graph); }
