#include "layers.hpp"

void haloconv::fuzz::try_input(std::string_view input) {
  try_reader(input, [](formats::Lines& lines, const formats::Emit& emit) {
    formats::BenchdnnOptions options;
    formats::read_benchdnn(lines, options, emit, [](const std::string& /*path*/) {});
  });
}
