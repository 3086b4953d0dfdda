#include "formats/problems.hpp"

#include "layers.hpp"

// Decoding and the choice of a format.
void haloconv::fuzz::try_input(std::string_view input) {
  for (const core::Layer& layer : formats::parse_problems(std::string(input), "input")) require_round_trip(layer);
}
