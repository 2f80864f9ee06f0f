#pragma once

#include "cuda_runtime.h"

inline uint16_t __ushort_as_bfloat16(uint16_t bits) { return bits; }
inline uint16_t __bfloat16_as_ushort(uint16_t bits) { return bits; }
inline float __bfloat162float(uint16_t bits) { return emulator::reinterpret<float>(uint32_t(bits) << 16); }

inline uint16_t __float2bfloat16_rn(float value) {
    const auto bits = emulator::reinterpret<uint32_t>(value);
    return value != value ? 0x7FFF : uint16_t((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}
