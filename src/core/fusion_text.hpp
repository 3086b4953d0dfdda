#pragma once

#include <string>
#include <string_view>

#include "core/problem.hpp"
#include "core/settings.hpp"

// The words of a problem's line that describe its fusions.
namespace haloconv::core {

std::string_view name(ActivationKind kind);
std::string_view name(PadMode mode);

// For a problem whose rank is set, and agrees with the lists among the values.
void read_fusions(const Values& values, Problem& problem);

// Each word comes after a space. Keys at their defaults are left out.
std::string fusion_words(const Problem& problem);

}  // namespace haloconv::core
