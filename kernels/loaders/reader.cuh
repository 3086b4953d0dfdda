#pragma once

#include "loaders/gather.cuh"
#include "loaders/planar.cuh"
#include "loaders/stem.cuh"
#include "loaders/tma.cuh"

namespace haloconv::kernels::loaders {

// A reader is a team of `Threads` threads that fills the patch of Fed::feed() from one tensor:
//   load(source, corner, address, ring, thread)   waits for room in the ring's current stage, and writes the patch
//   kArrivals                                     how often one load arrives on the stage's `full` barrier
template <class T, class Fed, int Threads, int Kind = Fed::feed().access.loader>
struct Reader : Tma<T, Fed, Threads> {};
template <class T, class Fed, int Threads>
struct Reader<T, Fed, Threads, kPlanarLoader> : Planar<T, Fed, Threads> {};
template <class T, class Fed, int Threads>
struct Reader<T, Fed, Threads, kGatherLoader> : Gather<T, Fed, Threads> {};
template <class T, class Fed, int Threads>
struct Reader<T, Fed, Threads, kStemLoader> : Stem<T, Fed, Threads> {};

}  // namespace haloconv::kernels::loaders
