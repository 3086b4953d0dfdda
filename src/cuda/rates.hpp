#pragma once

#include "core/device.hpp"
#include "core/dtype.hpp"

namespace haloconv::cuda {

// What a launch adds to the time of a call: the first, and each further one.
constexpr double kFirstLaunchCycles = 9000, kNextLaunchCycles = 4000;

// An H100 that multiplies all the time meets its power limit, and slows by a tenth more than estimates say. Fast math
// does not.
constexpr double kPaceOfFewerProducts = 0.9;

// A card's speeds, from its maker's figures.
struct Rates {
  double cycles_per_microsecond = 0;
  double bytes_per_cycle = 0;  // Of the whole card's memory, as a plain copy reaches.
  // Operations a cycle on one multiprocessor. The first is of dense 16-bit products with f32 sums, or 0.
  double tensor_f16 = 0, ordinary_f32 = 0, ordinary_f64 = 0;

  double ordinary_flops(core::DType type) const { return type == core::DType::f64 ? ordinary_f64 : ordinary_f32; }
  // The ordinary cores' rate for a type that tensor cores do not take.
  double tensor_flops(core::DType type) const;
};

// A function of the card's name and size alone. A card that is not listed counts as the typical one of its
// architecture, with memory in proportion to its multiprocessors.
Rates rates_of(const core::Gpu& gpu);

}  // namespace haloconv::cuda
