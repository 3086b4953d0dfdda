#pragma once

#include "core/convolution.hpp"
#include "haloconv/haloconv.h"
#include "plan/plan.hpp"
#include "tuning/finder.hpp"

// Between the C structs and the library's types. Each function refuses a null pointer, a wrong struct_size and a
// value outside its enum.
namespace haloconv::api {

core::Problem read(const haloconv_problem* given);
// The same, but strides may still be unset, and then read as 0.
core::Problem read_shape(const haloconv_problem* given);
// For asking its sizes before strides are set: the pass writes no strided tensor. Refuses an invalid problem.
core::Problem only_sizes(core::Problem problem);
core::Arguments read(const haloconv_arguments* given);
// Unset strides read as 0, so first require those of a tensor that is touched. `sizes` has rank + 2 entries.
void require_strides(std::string_view name, const std::int64_t* strides, std::span<const core::Index> sizes);
core::Strides read_strides(const std::int64_t* strides, int rank);
// Null means the defaults.
plan::Options read(const haloconv_options* given);
tuning::Search read(const haloconv_search* given);
core::Tensor read(haloconv_tensor tensor);

void write(const core::Problem& problem, haloconv_problem* destination);

}  // namespace haloconv::api
