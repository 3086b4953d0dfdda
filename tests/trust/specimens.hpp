#pragma once

#include <random>
#include <string>
#include <vector>

#include "plan/choice.hpp"
#include "trust/items.hpp"

// The problems that the checks run. They depend only on a seed and a GPU's description, so a machine without that GPU
// can compile their kernels.
namespace haloconv::trust {

// A problem, and one config that serves it.
struct Specimen {
  core::Problem problem;
  core::Config config;
};

std::string to_text(const Specimen& specimen);
// Each of them once.
std::vector<cuda::Kernel> kernels_of(const std::vector<Specimen>& specimens, const core::Gpu& gpu);

// Random problems in random configs. Half go round the families, and half are in the family that the library prefers.
// A shorter list is the start of a longer one.
std::vector<Specimen> draw_specimens(std::size_t count, const Settings& settings, const core::Gpu& gpu);

// Other sizes, padding or channels, on kernels that `original` needs anyway. If none is found, `original` itself.
Specimen draw_variant(const Specimen& original, std::mt19937_64& random, const core::Gpu& gpu);

// A full problem fills a card. A reduced one suits a sanitizer, and a tiny one the emulator.
enum class Size { full, reduced, tiny };

// Layers of the kinds that networks have, as the library would run them, and one more for each algorithm that it
// leaves out.
std::vector<Specimen> typical_specimens(Size size, const Settings& settings, const core::Gpu& gpu);

// A pass of two kernels that are quick to compile.
Specimen simple_specimen(const core::Gpu& gpu);
// A layer that keeps the memory and the multiprocessors busy, but leaves room on them for other blocks.
Specimen load_specimen(Size size, const core::Gpu& gpu);

}  // namespace haloconv::trust
