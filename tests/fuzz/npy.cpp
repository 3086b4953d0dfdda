#include "formats/npy.hpp"

#include <sstream>

#include "fuzz.hpp"

void haloconv::fuzz::try_input(std::string_view input) {
  std::istringstream stream{std::string(input)};
  const formats::NpyArray array = formats::read_npy(stream);
  core::Index elements = 1;
  for (const core::Index size : array.shape) elements *= size;
  require(elements * array.item_bytes == std::ssize(array.data));
  for (core::Index i = 0; i < elements; ++i) array.at(i);
}
