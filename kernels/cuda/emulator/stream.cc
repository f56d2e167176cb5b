// Streams, events and graphs. Work runs as late as CUDA allows, when the host waits for it, so a
// pinned buffer that is reused or read too early gives wrong results. A fault sticks to its stream.
// An event that is only polled happens at the second poll after the other streams have come as far
// as it needs them to.
#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <utility>

#include "state.h"

using namespace emu;

namespace {

// Returns the description of a fault, or an empty string.
using Work = std::function<std::string()>;
using Clock = std::chrono::steady_clock;

}  // namespace

struct CUgraph_st {
  std::vector<Work> work;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  std::deque<Work> queue;
  uint64_t finished = 0;
  // By place in the stream, how much of another stream's work must have finished first.
  std::map<uint64_t, std::pair<cudaStream_t, uint64_t>> waits;
  std::string fault;
  std::unique_ptr<CUgraph_st> capture;
  std::thread::id capturing_thread;
};

struct CUevent_st {
  bool timed, blocks;
  cudaStream_t stream = nullptr;
  // The event has happened once its stream has finished this much work.
  uint64_t position = 0;
  bool polled = false;
  std::shared_ptr<Clock::time_point> time = std::make_shared<Clock::time_point>();
};

namespace {

std::set<cudaStream_t> streams;
std::map<const void*, size_t> shared_limits;
bool device_blocks;
thread_local const char* next_name = "";

cudaError_t status_of(cudaStream_t stream) {
  if (streams.count(stream) == 0)
    return refuse(cudaErrorInvalidValue, "the stream is null or destroyed");
  return stream->fault.empty() ? cudaSuccess : refuse(cudaErrorLaunchFailure, stream->fault);
}

cudaError_t status_outside_capture(cudaStream_t stream) {
  if (const cudaError_t error = status_of(stream)) return error;
  if (!stream->capture) return cudaSuccess;
  return refuse(cudaErrorStreamCaptureUnsupported,
                "the operation is not supported during a capture");
}

cudaError_t enqueue(cudaStream_t stream, Work work) {
  if (const cudaError_t error = status_of(stream)) return error;
  if (stream->capture) {
    stream->capture->work.push_back(std::move(work));
  } else {
    stream->queue.push_back(std::move(work));
  }
  return cudaSuccess;
}

void run_until(cudaStream_t stream, uint64_t position = UINT64_MAX) {
  for (; !stream->queue.empty() && stream->finished < position; ++stream->finished) {
    if (const auto wait = stream->waits.extract(stream->finished)) {
      const auto [other, needed] = wait.mapped();
      if (streams.count(other) != 0) run_until(other, needed);
    }
    if (stream->fault.empty()) stream->fault = stream->queue.front()();
    stream->queue.pop_front();
  }
}

cudaError_t wait_for(cudaStream_t stream, bool blocks = device_blocks,
                     uint64_t position = UINT64_MAX) {
  if (const cudaError_t error = status_outside_capture(stream)) return error;
  run_until(stream, position);
  counters.spinning_waits += !blocks;
  counters.draining_waits += stream->queue.empty();
  return status_of(stream);
}

Work copy_work(void* dst, const void* src, size_t bytes) {
  return [=]() -> std::string {
    memcpy(dst, src, bytes);
    if (is_global(dst)) mark_written(dst, bytes);
    return "";
  };
}

const char* broken_limit(const cudaLaunchConfig_t& config, const void* kernel) {
  const dim3 grid = config.gridDim_, size = config.blockDim_;
  const uint64_t threads = uint64_t{size.x} * size.y * size.z;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return "the grid is empty";
  if (grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) return "the grid is too large";
  if (threads == 0 || threads > kMaxThreads || size.z > 64)
    return "the block's size is out of range";
  const auto limit = shared_limits.find(kernel);
  if (config.dynamicSmemBytes >
      (limit == shared_limits.end() ? kDefaultSharedBytes : limit->second)) {
    return "it needs more shared memory than it opted in to";
  }
  return nullptr;
}

}  // namespace

bool emu::any_capture_on_this_thread() {
  return std::any_of(streams.begin(), streams.end(), [](cudaStream_t stream) {
    return stream->capture && stream->capturing_thread == std::this_thread::get_id();
  });
}

void emu::drain_all_streams() {
  for (cudaStream_t stream : streams) run_until(stream);
}

void emu::name_next_launch(const char* name) { next_name = name; }

cudaError_t emu::enqueue_kernel(const cudaLaunchConfig_t& config, const void* kernel,
                                void (*call)(const void*), const void* closure, size_t bytes) {
  const std::lock_guard lock(host_mutex);
  if (const char* limit = broken_limit(config, kernel)) {
    return refuse(cudaErrorInvalidConfiguration, std::string("kernel ") + next_name + ": " + limit);
  }
  if (is_refused(next_name, any_capture_on_this_thread())) {
    return refuse(cudaErrorInvalidConfiguration,
                  std::string("kernel ") + next_name + " is refused");
  }
  const char* begin = static_cast<const char*>(closure);
  const Launch launch{next_name, config.gridDim_,       config.blockDim_, config.dynamicSmemBytes,
                      call,      {begin, begin + bytes}};
  return enqueue(config.stream, [launch] { return run_launch(launch); });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int bytes) {
  const std::lock_guard lock(host_mutex);
  if (static_cast<size_t>(bytes) > card_shared_bytes) {
    return refuse(cudaErrorInvalidValue,
                  std::to_string(bytes) + " bytes of shared memory do not fit");
  }
  shared_limits[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const std::lock_guard lock(host_mutex);
  if (bytes == 0) return status_of(stream);
  const bool from_host = kind == cudaMemcpyHostToDevice, to_host = kind == cudaMemcpyDeviceToHost;
  if ((to_host ? is_global(dst) : !find_allocation(dst, bytes)) ||
      (from_host ? is_global(src) : !find_allocation(src, bytes))) {
    return refuse(cudaErrorInvalidValue, "a copy is out of bounds or in the wrong direction");
  }
  const bool pageable =
      (from_host && !is_pinned(src, bytes)) || (to_host && !is_pinned(dst, bytes));
  if (!pageable) return enqueue(stream, copy_work(dst, src, bytes));
  // CUDA is done with pageable memory when the call returns.
  if (const cudaError_t error = wait_for(stream)) return error;
  copy_work(dst, src, bytes)();
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* dst, int value, size_t bytes, cudaStream_t stream) {
  const std::lock_guard lock(host_mutex);
  if (bytes == 0) return status_of(stream);
  if (!find_allocation(dst, bytes))
    return refuse(cudaErrorInvalidValue, "a memset is out of bounds");
  return enqueue(stream, [=]() -> std::string {
    memset(dst, value, bytes);
    mark_written(dst, bytes);
    return "";
  });
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
  const std::lock_guard lock(host_mutex);
  device_blocks = (flags & cudaDeviceScheduleBlockingSync) != 0;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const std::lock_guard lock(host_mutex);
  streams.insert(*stream = new CUstream_st);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(host_mutex);
  if (streams.erase(stream) == 0) return status_of(stream);
  run_until(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(host_mutex);
  return wait_for(stream);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event =
      new CUevent_st{(flags & cudaEventDisableTiming) == 0, (flags & cudaEventBlockingSync) != 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(host_mutex);
  if (const cudaError_t error = status_outside_capture(stream)) return error;
  event->stream = stream;
  event->position = stream->finished + stream->queue.size() + 1;
  event->polled = false;
  return enqueue(stream, [time = event->time]() -> std::string {
    *time = Clock::now();
    return "";
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const std::lock_guard lock(host_mutex);
  if (const cudaError_t error = status_outside_capture(stream)) return error;
  if (event->stream == nullptr) return cudaSuccess;
  stream->waits[stream->finished + stream->queue.size()] = {event->stream, event->position};
  return enqueue(stream, [] { return std::string(); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::lock_guard lock(host_mutex);
  if (event->stream == nullptr) return cudaSuccess;
  if (event->stream->finished < event->position) {
    for (const auto& [place, wait] : event->stream->waits) {
      // Recording an event takes no time, so a stream with only that left has come far enough.
      if (place < event->position && wait.first->finished + 1 < wait.second)
        return cudaErrorNotReady;
    }
    if (!std::exchange(event->polled, true)) return cudaErrorNotReady;
    run_until(event->stream, event->position);
  }
  return status_of(event->stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(host_mutex);
  if (event->stream == nullptr) return cudaSuccess;
  return wait_for(event->stream, event->blocks, event->position);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const std::lock_guard lock(host_mutex);
  for (cudaEvent_t event : {start, end}) {
    if (!event->timed || event->stream == nullptr || event->stream->finished < event->position) {
      return refuse(cudaErrorInvalidValue, "an event has no time");
    }
  }
  *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const std::lock_guard lock(host_mutex);
  if (const cudaError_t error = status_outside_capture(stream)) return error;
  stream->capture = std::make_unique<CUgraph_st>();
  stream->capturing_thread = std::this_thread::get_id();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::lock_guard lock(host_mutex);
  if (!stream->capture || stream->capturing_thread != std::this_thread::get_id()) {
    return refuse(cudaErrorIllegalState, "this thread is not capturing the stream");
  }
  *graph = stream->capture.release();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t stream) {
  const std::lock_guard lock(host_mutex);
  return status_outside_capture(stream);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const std::lock_guard lock(host_mutex);
  if (const cudaError_t error = status_outside_capture(stream)) return error;
  ++counters.graph_launches;
  stream->queue.insert(stream->queue.end(), executable->work.begin(), executable->work.end());
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
