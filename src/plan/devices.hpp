#pragma once

#include <string>

#include "plan/choice.hpp"

// `device` is a result of resolve_device.
namespace haloconv::plan {

// Fails as unavailable if there is no such GPU. On the CPU, 0 threads means every core that the process may use.
Device describe_device(int device, int threads = 0);

// For the CPU, this includes swap.
double memory_bytes(const Device& device);

// "cpu" or "cuda:0", as --device takes it.
std::string device_text(int device);

}  // namespace haloconv::plan
