#pragma once

#include "formats/readers.hpp"
#include "fuzz.hpp"

namespace haloconv::fuzz {

// Whatever is accepted must print as a line that is accepted too, and prints the same.
inline void require_round_trip(const core::Layer& layer) {
  const std::string text = to_text(layer.passes.front());
  try {
    require(to_text(core::parse_problem(text)) == text);
  } catch (const core::Error&) {
    std::abort();
  }
}

// Straight to one reader, so that a mutation cannot lead away to another format.
template <class Reader>
void try_reader(std::string_view input, const Reader& read) {
  formats::Lines lines(input);
  read(lines, [](const formats::Settings& settings) { require_round_trip(core::parse_layer(settings)); });
}

}  // namespace haloconv::fuzz
