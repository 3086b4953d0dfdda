#include "layers.hpp"

void haloconv::fuzz::try_input(std::string_view input) { require_round_trip(core::parse_layer(input)); }
