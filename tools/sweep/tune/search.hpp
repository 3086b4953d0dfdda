#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "sweep/tune/space.hpp"

namespace haloconv::sweep {

enum class Strategy { exhaustive, random, bayes };

Strategy parse_strategy(std::string_view name);

// Gives the speed (1 / time) of each point, or 0 if it failed. Giving fewer ends the search.
using Measure = std::function<std::vector<double>(const std::vector<std::size_t>& points)>;

// Measures at most `budget` different points, beginning with those in `first`.
void search(const Space& space, Strategy strategy, std::size_t budget, std::uint64_t seed,
            const std::vector<std::size_t>& first, const Measure& measure);

}  // namespace haloconv::sweep
