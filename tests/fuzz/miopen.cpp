#include "layers.hpp"

void haloconv::fuzz::try_input(std::string_view input) { try_reader(input, formats::read_miopen); }
