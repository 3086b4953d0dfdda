#pragma once

#include <array>
#include <string>

#include "plan/choice.hpp"

// Whether a pass is better left to cuDNN, judged with nothing timed. All of it is pure.
namespace haloconv::plan {

// What the model knows of a problem, for tuning/fit_peer.py. The first is the logarithm of a plain guess at the time.
using PeerFeatures = std::array<double, 26>;
PeerFeatures peer_features(const core::Problem& problem);

// cuDNN's time for one pass on dense tensors, through PyTorch, without the bias.
double peer_microseconds(const core::Problem& problem, const core::Gpu& gpu);

// Empty if the library should take the pass. `saved_microseconds` is host time or other work that taking it saves.
std::string reason_to_pass_on(const core::Problem& problem, const Choice& choice, const core::Gpu& gpu,
                              double saved_microseconds);

}  // namespace haloconv::plan
