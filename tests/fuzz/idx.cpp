#include "examples/mnist/idx.hpp"

#include "examples/mnist/bad_input.hpp"
#include "fuzz.hpp"

void haloconv::fuzz::try_input(std::string_view input) {
  try {
    for (const int label : mnist::parse_idx_labels(input)) require(label < mnist::kClasses);
  } catch (const mnist::BadInput&) {
  }
  try {
    const std::size_t bytes = mnist::parse_idx_images(input).size();
    require(bytes > 0 && bytes % mnist::kPixels == 0);
  } catch (const mnist::BadInput&) {
  }
}
