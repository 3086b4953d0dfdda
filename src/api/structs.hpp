#pragma once

#include "core/convolution.hpp"
#include "haloconv/haloconv.h"
#include "plan/plan.hpp"
#include "tuning/finder.hpp"

// Between the C structs and the library's types. Each function refuses a null pointer, a wrong struct_size and a
// value outside its enum.
namespace haloconv::api {

core::Problem read(const haloconv_problem* given);
core::Arguments read(const haloconv_arguments* given);
// Null means the defaults.
plan::Options read(const haloconv_options* given);
tuning::Search read(const haloconv_search* given);
core::Tensor read(haloconv_tensor tensor);

void write(const core::Problem& problem, haloconv_problem* destination);

}  // namespace haloconv::api
