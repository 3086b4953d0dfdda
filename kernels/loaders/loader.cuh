#pragma once

#include "loaders/activating.cuh"

namespace haloconv::kernels::loaders {

// A loader works as a reader does, but from the Sources of an input with fusions. kLandings is for the Ring.
template <class T, class Fed, int Threads>
using Loader = If<Fed::feed().assembly.changes_values(), Activating<T, Fed, Threads>, Joining<T, Fed, Threads>>;

}  // namespace haloconv::kernels::loaders
