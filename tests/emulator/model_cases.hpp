#pragma once

#include <memory>
#include <string>
#include <vector>

#include "emulator/probe.hpp"

// Launches of the kernels in probes/, whose results show what each instruction does.
namespace haloconv::emulator {

struct ProbeCase {
  std::string label;
  std::vector<cuda::Launch> launches;
  std::shared_ptr<const Words> input;
  std::size_t output_words;
};

std::vector<ProbeCase> warp_cases();
std::vector<ProbeCase> grid_cases();
std::vector<ProbeCase> wgmma_cases_at_pixels();
std::vector<ProbeCase> wgmma_cases_at_any_offset();
std::vector<ProbeCase> wgmma_register_cases();
std::vector<ProbeCase> tma_load_cases();
std::vector<ProbeCase> tma_pixel_cases();
std::vector<ProbeCase> tma_store_cases();

// A load or store of one box, `offset` bytes into shared memory.
ProbeCase box_case(const cuda::TensorMap& map, const std::array<int, 5>& at, int offset);

}  // namespace haloconv::emulator
