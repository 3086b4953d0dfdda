#pragma once

#include <optional>
#include <string>

#include "cli/options.hpp"
#include "core/problem.hpp"
#include "formats/npy.hpp"

namespace haloconv::cli {

struct NamedArray : formats::NpyArray {
  std::string origin;  // "--input x.npy".
};

// The arrays given to conv, and the problem that they and the flags describe.
struct ConvArrays {
  std::optional<NamedArray> x, w, y, bias, residual;
  core::Problem problem;
};

// Refuses flags that the pass lacks or cannot use, and shapes that do not agree.
ConvArrays read_conv_arrays(const ConvOptions& options);

}  // namespace haloconv::cli
