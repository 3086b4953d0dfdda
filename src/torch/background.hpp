#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

#include "cuda/recipe.hpp"

// Threads that plan and compile what a later call will need. A failure here is dropped: that call meets it again.
namespace haloconv::torch {

void in_background(std::function<void()> task);
// Each kernel once for each GPU.
void compile_in_background(const std::vector<cuda::Kernel>& kernels, int ordinal);

// Waits until no task is left, or for so long. Returns how many are left.
std::uint64_t wait_for_background(std::chrono::milliseconds longest);
std::uint64_t finished_in_background();
// Drops the tasks that have not begun, and waits for the others. NVRTC must be idle when the process exits.
void abandon_background();

}  // namespace haloconv::torch
