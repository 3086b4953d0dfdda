#pragma once

#include <string>

#include "core/error.hpp"

namespace haloconv::cuda {

// Something that the machine lacks. what() is the cause, then the remedy.
class Unavailable : public core::Error {
 public:
  Unavailable(const std::string& cause, const std::string& remedy)
      : Error(core::Failure::unavailable, cause + "; " + remedy), cause_length_(cause.size()) {}

  std::string cause() const { return {what(), cause_length_}; }
  std::string remedy() const { return what() + cause_length_ + 2; }

 private:
  std::size_t cause_length_;
};

// CUDA's versions are held as 1000 * major + 10 * minor.
constexpr int major_of(int version) { return version / 1000; }
inline std::string version_text(int version) { return fmt::format("{}.{}", major_of(version), version % 1000 / 10); }

}  // namespace haloconv::cuda
