#include "examples/mnist/pgm.hpp"

#include "examples/mnist/bad_input.hpp"
#include "fuzz.hpp"

void haloconv::fuzz::try_input(std::string_view input) {
  try {
    const mnist::Picture picture = mnist::parse_pgm(input);
    require(std::ssize(picture.pixels) == picture.width * picture.height);
    for (const float ink : mnist::to_digit(picture)) require(ink >= 0 && ink <= 1.001F);
  } catch (const mnist::BadInput&) {
  }
}
