#pragma once

#include "core/device.hpp"
#include "core/problem.hpp"

namespace haloconv::plan {

// What a direct convolution's products take at a card's full rate, and its tensors at the speed of its memory.
struct Floor {
  Floor(const core::Problem& problem, const core::Gpu& gpu);

  double microseconds() const { return arithmetic > memory ? arithmetic : memory; }
  // Models count cycles as an H100's multiprocessors spend them. This adds what slower cores or memory cost.
  double on_this_card(double modelled_microseconds) const;

  double arithmetic = 0, memory = 0;

 private:
  double excess_ = 0;  // Of the floor's fourth power, over what it would be at an H100's rates a multiprocessor.
};

// The card on which every model was measured.
const core::Gpu& measured_gpu();

}  // namespace haloconv::plan
