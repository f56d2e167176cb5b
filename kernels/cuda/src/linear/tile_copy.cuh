// Asynchronous copies of a block's tiles into shared memory, a pipeline stage at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ptx.cuh"

namespace bora {

// Where 16-byte chunk `chunk` of a row lies in a tile that ldmatrix reads. It reads the same chunk
// of 8 rows, which the exclusive-or spreads over all 32 banks. The pattern repeats every 8 rows.
template <int kRowBytes>
__device__ __forceinline__ int swizzled_offset(int row, int chunk) {
  static_assert(kRowBytes == 64 || kRowBytes % 128 == 0);
  return row * kRowBytes + 16 * (chunk ^ (kRowBytes == 64 ? row / 2 % 4 : row % 8));
}

// One thread's part in streaming kRows rows of a row-major matrix along K. A stage has kSlabs
// slabs, of kSlabBytes in each row. What lies past the last row or slab arrives as zeros, so the
// product's main loop has no edge to branch on.
template <int kRows, int kSlabs, int kSlabBytes, int kThreads, bool kSwizzled>
class TileCopy {
 public:
  static constexpr int kRowBytes = kSlabs * kSlabBytes;
  static constexpr int kBytes = kRows * kRowBytes;

  // The matrix has `rows` rows of `slabs` slabs, and the stream starts at the given ones.
  __device__ __forceinline__ TileCopy(const void* matrix, int rows, int slabs, int first_row,
                                      int first_slab) {
    const int chunk = threadIdx.x % kRowChunks;
    const size_t stride = static_cast<size_t>(slabs) * kSlabBytes;
    row_ = threadIdx.x / kRowChunks;
    rows_left_ = rows - first_row - row_;
    slab_ = kSlabs == 1 ? 0 : 16 * chunk / kSlabBytes;
    source_ = static_cast<const uint8_t*>(matrix) + (first_row + row_) * stride +
              first_slab * kSlabBytes + 16 * chunk;
    pass_stride_ = kPassRows * stride;
    if constexpr (kSwizzled) {
      offset_ = swizzled_offset<kRowBytes>(row_, chunk);
    } else {
      offset_ = 16 * threadIdx.x;
    }
  }

  // Starts copying the next stage, of which only the first `slabs_left` slabs exist.
  __device__ __forceinline__ void next(uint8_t* tile, int slabs_left) {
    const bool in_depth = slab_ < slabs_left;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if ((pass + 1) * kPassRows > kRows && pass * kPassRows + row_ >= kRows) break;
      ptx::cp_async_16(tile + offset_ + pass * kPassRows * kRowBytes, source_ + pass * pass_stride_,
                       in_depth && pass * kPassRows < rows_left_);
    }
    source_ += kRowBytes;
  }

  // Asks the L2 cache for the next stages, as far as `slabs_left` go.
  __device__ __forceinline__ void prefetch(int stages, int slabs_left) const {
    if (threadIdx.x % kRowChunks % kLineChunks != 0) return;
#pragma unroll 1
    for (int stage = 0; stage < stages && slab_ + stage * kSlabs < slabs_left; ++stage) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (pass * kPassRows + row_ < kRows && pass * kPassRows < rows_left_)
          ptx::prefetch_line(source_ + pass * pass_stride_ + stage * kRowBytes);
      }
    }
  }

 private:
  static constexpr int kLineChunks = 128 / 16;
  static constexpr int kRowChunks = kRowBytes / 16;
  static constexpr int kPassRows = kThreads / kRowChunks;
  static constexpr int kPasses = (kRows + kPassRows - 1) / kPassRows;
  static_assert(kRows < kPassRows || kThreads % kRowChunks == 0);
  static_assert(!kSwizzled || kPassRows % 8 == 0);

  const uint8_t* source_;
  size_t pass_stride_;
  int row_, rows_left_, slab_, offset_;
};

}  // namespace bora
