// Holds the emulated mma and ldmatrix wrappers to CuTe's description of the instructions. A layout
// error that a kernel shares with the emulator passes every other test, and fails on a card.
//
// Operands are dealt to the lanes, and results collected, by CuTe's layouts alone. A lane is a
// thread here, since CuTe's headers and the emulator's cannot share a program.
#include <barrier>
#include <cstdio>
#include <cstring>
#include <cute/tensor.hpp>
#include <random>
#include <thread>
#include <vector>

#include "ptx.cuh"

namespace {

constexpr int kLanes = 32;
thread_local int this_lane;
void* lane_operands[kLanes];
std::barrier warp_barrier(kLanes);
std::mt19937 generator(1);

template <typename Body>
void run_warp(Body body) {
  std::vector<std::jthread> lanes;
  for (int lane = 0; lane < kLanes; ++lane) lanes.emplace_back([=] { body(this_lane = lane); });
}

// Values cover the whole of an 8-bit type, so that a wrong signedness shows. Floats are small
// integers, whose sums are exact.
template <typename T>
std::vector<T> random_values(int count) {
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(static_cast<int>(generator() % 256) - 128);
  return values;
}

// Packs a lane's elements of a matrix into its registers.
template <typename Layout, typename T, typename Register, size_t kCount>
void deal(Layout layout, const std::vector<T>& matrix, int lane, Register (&registers)[kCount]) {
  T values[cute::size<1>(Layout{})];
  static_assert(sizeof values == sizeof registers);
  for (int i = 0; i < cute::size<1>(layout); ++i) values[i] = matrix[layout(lane, i)];
  std::memcpy(registers, values, sizeof values);
}

// CuTe indexes A as m + M*k, B as n + N*k and C as m + M*n.
template <typename Operation, typename Wrapper>
bool mma_matches(Wrapper wrapper) {
  using Traits = cute::MMA_Traits<Operation>;
  using Sum = typename Traits::ValTypeC;
  const typename Traits::Shape_MNK shape;
  const int rows = cute::get<0>(shape), cols = cute::get<1>(shape), depth = cute::get<2>(shape);
  const auto a = random_values<typename Traits::ValTypeA>(rows * depth);
  const auto b = random_values<typename Traits::ValTypeB>(cols * depth);
  const auto c = random_values<Sum>(rows * cols);
  std::vector<Sum> want = c, got(c.size());
  for (int i = 0; i < rows * cols; ++i) {
    for (int k = 0; k < depth; ++k) {
      want[i] +=
          static_cast<Sum>(a[i % rows + rows * k]) * static_cast<Sum>(b[i / rows + cols * k]);
    }
  }
  run_warp([&](int lane) {
    uint32_t a_registers[4], b_registers[2];
    Sum c_registers[4];
    deal(typename Traits::ALayout{}, a, lane, a_registers);
    deal(typename Traits::BLayout{}, b, lane, b_registers);
    deal(typename Traits::CLayout{}, c, lane, c_registers);
    wrapper(c_registers, a_registers, b_registers[0], b_registers[1]);
    for (int i = 0; i < 4; ++i) got[typename Traits::CLayout{}(lane, i)] = c_registers[i];
  });
  return got == want;
}

// CuTe maps (lane, bit) to a bit of the matrices, for the rows named and for the registers filled.
template <typename Operation, int kRegisters, typename Wrapper>
bool ldmatrix_matches(Wrapper wrapper) {
  using Traits = cute::Copy_Traits<Operation>;
  const auto matrices = random_values<uint8_t>(kRegisters * 128);
  uint32_t got[kLanes][kRegisters], want[kLanes][kRegisters];
  run_warp([&](int lane) {
    // Each lane has a row of its own, so that reading on from another lane's address shows.
    alignas(16) uint8_t row[16];
    for (int i = 0; i < 16; ++i) row[i] = matrices[typename Traits::SrcLayout{}(lane, 8 * i) / 8];
    wrapper(got[lane], row);
    for (int i = 0; i < 4 * kRegisters; ++i) {
      reinterpret_cast<uint8_t*>(want[lane])[i] =
          matrices[typename Traits::DstLayout{}(lane, 8 * i) / 8];
    }
  });
  return std::memcmp(got, want, sizeof got) == 0;
}

}  // namespace

void emu::warp_collective(void* operands, void (*compute)(void* const lanes[32])) {
  lane_operands[this_lane] = operands;
  warp_barrier.arrive_and_wait();
  if (this_lane == 0) compute(lane_operands);
  warp_barrier.arrive_and_wait();
}

void emu::read_matrix_rows(const void* const[8]) {}

int main() {
  using namespace cute;
  namespace ptx = bora::ptx;
  const std::pair<const char*, bool> results[] = {
      {"mma_f16", mma_matches<SM80_16x8x16_F32F16F16F32_TN>(ptx::mma_f16)},
      {"mma_s8", mma_matches<SM80_16x8x32_S32S8S8S32_TN>(ptx::mma_s8)},
      {"mma_u8_s8", mma_matches<SM80_16x8x32_S32U8S8S32_TN>(ptx::mma_u8_s8)},
      {"ldmatrix_x2", ldmatrix_matches<SM75_U32x2_LDSM_N, 2>(ptx::ldmatrix_x2)},
      {"ldmatrix_x4", ldmatrix_matches<SM75_U32x4_LDSM_N, 4>(ptx::ldmatrix_x4)},
      {"ldmatrix_x4_trans", ldmatrix_matches<SM75_U16x8_LDSM_T, 4>(ptx::ldmatrix_x4_trans)},
  };
  int status = 0;
  for (const auto& [name, matches] : results) {
    std::printf("%-18s %s\n", name, matches ? "matches CuTe" : "DIFFERS from CuTe");
    if (!matches) status = 1;
  }
  return status;
}
