#pragma once

#include <vector>

#include "core/config.hpp"
#include "cuda/family.hpp"
#include "plan/floor.hpp"

// From the cycles of each family's own model to microseconds on one card, which compare across families.
namespace haloconv::plan {

double microseconds_of(const cuda::Family& family, double cycles, const Floor& floor, const core::Gpu& gpu);

// No estimate of the family is less. This spares the search of one that cannot win.
double least_microseconds(const cuda::Family& family, const Floor& floor, const core::Gpu& gpu);

// Sorts one family's candidates by their corrected times, and returns those.
std::vector<double> rank(const cuda::Family& family, core::Candidates& candidates, const Floor& floor,
                         const core::Gpu& gpu);

}  // namespace haloconv::plan
