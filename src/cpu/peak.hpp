#pragma once

#include "core/device.hpp"

namespace haloconv::cpu {

// FLOP/s in f32 of multiply-adds on registers, with these vectors on this many threads. Takes about 0.1 s.
double measure_fma_peak(const core::Cpu& cpu);

}  // namespace haloconv::cpu
