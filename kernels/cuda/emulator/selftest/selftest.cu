// Holds the emulator to its promises, with small kernels that each make one mistake or have a
// known cost. A check that stopped firing would let every other test pass.
#include <cuda_fp16.h>
#include <emulator_control.h>

#include <cstdio>

#include "launch.cuh"
#include "ptx.cuh"

using namespace bora;

namespace {

constexpr int kWords = 1024;
using Kernel = void (*)(int* global);

int failures;

void expect(bool ok, const char* what, const char* detail = "") {
  if (ok) return;
  ++failures;
  printf("FAIL: %s %s\n", what, detail);
}

// A stream with some device memory, of which the first half has been written.
struct Bench {
  Bench() {
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(reinterpret_cast<void**>(&global), kWords * sizeof(int));
    cudaMemsetAsync(global, 0, kWords / 2 * sizeof(int), stream);
  }
  ~Bench() {
    cudaStreamDestroy(stream);
    cudaFree(global);
  }

  // Returns the error's text, or an empty string.
  const char* run(Kernel kernel, LaunchShape shape) {
    bora_status status = launch("test", kernel, shape, stream, global);
    if (status == 0) status = bora_synchronize(stream);
    return status == 0 ? "" : bora_status_text(status);
  }

  int first_word() {
    int word = -1;
    cudaMemcpyAsync(&word, global, sizeof word, cudaMemcpyDeviceToHost, stream);
    return word;
  }

  cudaStream_t stream;
  int* global;
};

int* words() { return shared_memory<int>(); }

void expect_fault(const char* message, Kernel kernel, LaunchShape shape = {1, 64, 4096}) {
  const char* got = Bench().run(kernel, shape);
  expect(strstr(got, message) != nullptr, message, got);
}

void test_memory_faults() {
  expect_fault("out of bounds: read", [](int* g) { g[0] = g[kWords]; }, {1, 1});
  expect_fault("out of bounds: write", [](int* g) { g[-1] = 0; }, {1, 1});
  expect_fault("of shared memory", [](int*) { words()[kWords] = 0; });
  expect_fault("misaligned 16", [](int* g) { *reinterpret_cast<int4*>(g + 2) = {1, 2, 3, 4}; });
  expect_fault("misaligned 8", [](int* g) { *reinterpret_cast<int2*>(g + 1) = make_int2(1, 2); });
  expect_fault("misaligned 16", [](int* g) {
    const int4 loaded = *reinterpret_cast<int4*>(g + 2);
    g[64 + threadIdx.x] = loaded.x + loaded.w;
  });
  expect_fault("of an allocation", [](int* g) { g[0] = g[kWords / 2]; }, {1, 1});
  expect_fault("shared byte 0 is read uninitialized", [](int* g) { g[threadIdx.x] = words()[0]; });
}

void test_races() {
  expect_fault("race on global", [](int* g) { g[threadIdx.x] = 1; }, {2, 32});
  expect_fault("race on global", [](int* g) { g[threadIdx.x / 2] = 1; });
  expect_fault("since a write", [](int*) { words()[threadIdx.x % 32] = 1; });
  expect_fault("since a write", [](int* g) {
    words()[threadIdx.x] = 1;
    g[threadIdx.x] = words()[__shfl_xor_sync(kFullWarp, threadIdx.x, 1)];
  });
  expect_fault("since a read", [](int*) {
    words()[threadIdx.x] = 1;
    __syncthreads();
    const int first = __shfl_xor_sync(kFullWarp, words()[0], 1);
    if (threadIdx.x == 0) words()[0] = first + 1;
  });
  expect_fault("before its cp.async", [](int* g) {
    ptx::cp_async_16(words() + 4 * threadIdx.x, g);
    ptx::cp_async_commit();
    ptx::cp_async_wait<1>();
    g[64 + threadIdx.x] = words()[4 * threadIdx.x];
  });
  expect_fault("deadlock", [](int*) { threadIdx.x == 0 ? __syncthreads() : __syncwarp(); });

  const Kernel sound = [](int* g) {
    words()[threadIdx.x] = threadIdx.x;
    __syncwarp();
    const int neighbour = words()[threadIdx.x ^ 1];
    __syncthreads();
    atomicAdd(g, neighbour + words()[63 - threadIdx.x]);
  };
  Bench bench;
  const char* error = bench.run(sound, {2, 64, 256});
  expect(bench.first_word() == 2 * 63 * 64, "a sound kernel runs", error);
}

void test_launch_limits() {
  const Kernel idle = [](int*) {};
  expect_fault("grid is empty", idle, {0, 32});
  expect_fault("grid is too large", idle, {dim3(1, 65536), 32});
  expect_fault("block's size", idle, {1, 1056});
  expect_fault("do not fit", idle, {1, 32, 99 * 1024 + 16});
  Bench bench;
  const cudaLaunchConfig_t config{1, 32, 49 * 1024, bench.stream, nullptr, 0};
  expect(cudaLaunchKernelEx(&config, idle, bench.global) != cudaSuccess,
         "shared memory needs an opt-in");
  expect(*bench.run(idle, {1, 32, 99 * 1024}) == '\0', "launch opts in");
}

void expect_counts(Kernel kernel, int bank_conflicts, int sectors, const char* what) {
  Bench bench;
  emu_count("test");
  const char* error = bench.run(kernel, {1, 32, 4096});
  emu_count(nullptr);
  expect(*error == '\0' && emu_read_counters().bank_conflicts == bank_conflicts &&
             emu_read_traffic(bench.global).sectors_read == sectors,
         what, error);
}

void test_counters() {
  expect_counts([](int* g) { words()[threadIdx.x] = g[threadIdx.x]; }, 0, 4, "consecutive words");
  expect_counts([](int* g) { words()[32 * threadIdx.x] = g[8 * threadIdx.x]; }, 31, 32,
                "strided words");
  expect_counts([](int* g) { ptx::cp_async_16(words() + 4 * threadIdx.x, g); }, 0, 1,
                "consecutive vectors");
  expect_counts([](int*) { shared_memory<int4>()[2 * threadIdx.x] = {1, 2, 3, 4}; }, 4, 0,
                "every other vector");
}

void test_streams_and_graphs() {
  Bench bench;
  int* pinned;
  cudaMallocHost(reinterpret_cast<void**>(&pinned), sizeof *pinned);
  *pinned = 1;
  bora_upload(bench.global, pinned, sizeof *pinned, bench.stream);
  *pinned = 2;
  expect(bench.first_word() == 2, "a pinned buffer is read as late as possible");
  cudaFreeHost(pinned);

  void (*add)(int*, int) = [](int* g, int amount) { *g += amount; };
  int amount = 10;
  void* memory;
  bora_graph graph;
  bora_begin_capture(bench.stream);
  launch("add", add, {1, 1}, bench.stream, bench.global, amount);
  expect(bora_synchronize(bench.stream) != 0 && bora_allocate(&memory, 4) != 0,
         "a capture cannot wait or allocate");
  bora_end_capture(bench.stream, &graph);
  expect(bench.first_word() == 2, "a capture runs nothing");
  amount = 1000;
  bora_replay(graph, bench.stream);
  bora_replay(graph, bench.stream);
  expect(bench.first_word() == 22, "a graph keeps its arguments");
  bora_free_graph(graph);
}

// Between each two neighbouring halves, the midpoint goes to the even one and all else to the
// nearer.
void test_halves() {
  bool ok = emu::half_to_float(0x3c00) == 1 && emu::half_to_float(0xfbff) == -65504 &&
            emu::half_to_float(1) == 0x1p-24f && emu::float_to_half(65520) == 0x7c00;
  for (int bits = 0; bits < 0x7bff; ++bits) {
    const float middle = (emu::half_to_float(bits) + emu::half_to_float(bits + 1)) / 2;
    ok = ok && emu::float_to_half(middle) == bits + bits % 2 &&
         emu::float_to_half(nextafterf(middle, 0)) == bits &&
         emu::float_to_half(nextafterf(middle, INFINITY)) == bits + 1;
  }
  expect(ok, "halves round to nearest even");
}

}  // namespace

int main() {
  test_memory_faults();
  test_races();
  test_launch_limits();
  test_counters();
  test_streams_and_graphs();
  test_halves();
  if (failures == 0) puts("ok  \temulator self-test");
  return failures != 0;
}
