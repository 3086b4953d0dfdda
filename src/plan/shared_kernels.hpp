#pragma once

#include "plan/choice.hpp"

// Sizes are arguments of a kernel, but the best tile varies with them. So that a stream of new sizes does not keep
// compiling, each class of sizes shares a few kernels, which follow from the class and the card alone. A class is a
// layer with its batch rounded down to a power of two, and with images of any size; a short clip's frames count too.
namespace haloconv::plan {

// Whether networks of a fixed size have images like this: round numbers, of which two are equal. An image that the
// caller has padded counts without that. Such sizes are few, and each keeps its own kernel.
bool has_standard_size(const core::Problem& problem);

// The problem on the shared kernels, or its `own` choice if its size is standard or none serves it well. A pure
// function.
Choice on_shared_kernels(const core::Problem& problem, const core::Gpu& gpu, const Constraints& constraints,
                         Choice own);

}  // namespace haloconv::plan
