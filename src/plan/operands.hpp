#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/convolution.hpp"

namespace haloconv::plan {

// One buffer of a call.
struct Operand {
  std::string_view name;  // As haloconv_arguments has it.
  core::View view;        // In elements of the problem's type.
  std::uint64_t span_bytes = 0;
  std::uint64_t alignment = 1;
};

struct Input : Operand {
  const void* core::Arguments::*pointer = nullptr;
};

// The buffers that a plan touches, worked out once, so that checking a call takes a few comparisons.
class Operands {
 public:
  Operands() = default;
  Operands(const core::Problem& problem, bool on_gpu, core::Index workspace_bytes, core::Index packed_filter_bytes);

  // A plan that packs nothing ignores the packed filter.
  bool uses_packed_filter(const core::Arguments& arguments) const {
    return arguments.packed_filter != nullptr && packed_filter_.span_bytes > 0;
  }
  const std::vector<Input>& inputs() const { return inputs_; }
  const Operand& output() const { return output_; }
  const Operand& filter() const { return filter_; }
  // The least memory that holds them all.
  double resident_bytes() const;

  // These refuse null, misaligned, short and overlapping buffers.
  void check_run(const core::Arguments& arguments) const;
  void check_packing(const void* w, const void* packed, std::uint64_t packed_bytes) const;

 private:
  void check_pointer(const Operand& operand, const void* pointer) const;
  void check_apart(const Operand& written, const void* written_at, const Operand& other, const void* other_at) const;

  core::Index element_bytes_ = 1;
  std::vector<Input> inputs_;
  Operand output_, filter_, workspace_;
  Input packed_filter_;
};

}  // namespace haloconv::plan
