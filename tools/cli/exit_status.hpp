#pragma once

#include "core/error.hpp"

namespace haloconv::cli {

enum ExitStatus { kDone = 0, kFailed = 1, kBadInput = 2, kMachineLacks = 3 };

constexpr ExitStatus status_of(core::Failure failure) {
  switch (failure) {
    case core::Failure::invalid_argument: return kBadInput;
    case core::Failure::unavailable:
    case core::Failure::out_of_memory: return kMachineLacks;
    default: return kFailed;
  }
}

// Of two outcomes, the one to report: a wrong answer comes before anything else.
constexpr ExitStatus worse(ExitStatus a, ExitStatus b) { return a == kDone || (b != kDone && b < a) ? b : a; }

}  // namespace haloconv::cli
