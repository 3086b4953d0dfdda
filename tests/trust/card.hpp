#pragma once

#include <string>

namespace haloconv::trust {

// Both simulations put the stand-in driver under the library. One runs each launch on the emulator; the other drops it.
enum class Card { real, emulated, idle };

// A fault that a simulated card commits on purpose, to show that a check notices.
enum class Plant { nothing, wrong_bit, leak };

// Before the driver starts. With `real_nvrtc`, the card must be idle: the emulator cannot run a CUBIN.
void simulate(Card card, bool real_nvrtc, Plant plant);
Card card();

}  // namespace haloconv::trust
