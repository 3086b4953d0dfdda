#pragma once

#include <string>

#include "core/error.hpp"
#include "core/text.hpp"
#include "plan/plan.hpp"

namespace haloconv::cli {

// The value of --device: a CUDA ordinal, plan::kCpuDevice or plan::kAutoDevice. It does not look at the machine.
inline int parse_device(const std::string& given) {
  const std::string text = core::lower_case(given);
  if (text == "cpu") return plan::kCpuDevice;
  if (text == "auto") return plan::kAutoDevice;
  const std::string digits = text == "cuda" ? "0" : text.starts_with("cuda:") ? text.substr(5) : "";
  if (digits.empty() || digits.size() > 6 || digits.find_first_not_of("0123456789") != std::string::npos) {
    core::refuse("--device is {}: it must be auto, cpu, cuda or cuda:N", core::quote(given));
  }
  return std::stoi(digits);
}

}  // namespace haloconv::cli
