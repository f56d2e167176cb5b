// IEEE binary16 conversions, rounding to nearest even.
#include <emulator.h>

#include <cmath>

namespace emu {

float half_to_float(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fff;
  float value = __builtin_bit_cast(float, (magnitude << 13) + ((127 - 15) << 23));
  if (magnitude < 0x0400) value = magnitude * 0x1p-24f;
  if (magnitude >= 0x7c00) value = magnitude == 0x7c00 ? INFINITY : NAN;
  return bits & 0x8000 ? -value : value;
}

uint16_t float_to_half(float value) {
  if (std::isnan(value)) return 0x7fff;
  const uint16_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520) return sign | 0x7c00;
  if (magnitude < 0x1p-14f) return sign | static_cast<uint16_t>(std::rint(magnitude * 0x1p24f));
  const uint32_t bits = __builtin_bit_cast(uint32_t, magnitude) - ((127 - 15) << 23);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

}  // namespace emu
