#pragma once

#include <string>
#include <vector>

#include "support/target.hpp"

namespace haloconv::testing {

using Kind = Target::Kind;

// With no config forced.
Target target_of(Kind kind);
std::string name_of(Kind kind);

// What a test checks. Each topic has its own problems.
enum class Topic {
  empty,
  layouts,
  views,
  geometry,
  transposed,
  channels,
  huge,
  random,
  precision,
  shared_operand,
  extremes,
  infinity
};

// Each of the topic's problems, for each family that accepts it on that kind of target, the library's choice first.
std::vector<Job> jobs_for(Topic topic, Kind kind);

// Those of every topic.
std::vector<Job> all_jobs(Kind kind);

}  // namespace haloconv::testing
