#pragma once

#include "sweep/source/kernel.hpp"

namespace haloconv::sweep {

struct Role {
  double value = 0;
  bool is_size = false;
};

// A first value for a number, from its type and the words of its name.
Role role_of(const Input& input, std::int64_t side, bool is_two_dimensional);

}  // namespace haloconv::sweep
