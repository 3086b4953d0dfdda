#pragma once

#include <optional>

#include "tuning/race.hpp"

// Timing on the user's own card. A measurement that finds too little free memory is skipped.
namespace haloconv::torch {

// Not while the current stream is being captured.
bool can_time_on(int device);

// Times the most promising kernels for a pass, unless that has been done.
void search(const core::Problem& problem, const plan::Options& options);

// Times a pass with no fusion, on dense tensors, in the library and in PyTorch: whole calls, the host's time included.
void race(const core::Problem& problem, const plan::Options& options);

std::optional<tuning::RaceTimes> race_times(const core::Problem& problem, int device);

// All but what is in the store.
void forget_measurements();

}  // namespace haloconv::torch
