#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/norm.hpp"

namespace haloconv::plan {

// The buffers that one pass of a norm touches, worked out once, so that checking a call takes a few comparisons.
class NormOperands {
 public:
  NormOperands() = default;
  NormOperands(const core::Norm& norm, bool on_gpu, core::Index workspace_bytes);

  // Refuses null, misaligned and overlapping buffers.
  void check(const core::NormBuffers& buffers) const;

 private:
  struct Operand {
    std::string_view name;  // As haloconv_norm_arguments has it.
    const void* (*pointer)(const core::NormBuffers&);
    bool written;
    std::uint64_t bytes, alignment;
    std::optional<core::View> view;  // Of a tensor; the others are dense.
  };

  void check_pointer(const Operand& operand, const void* pointer) const;
  void check_apart(const Operand& written, const void* written_at, const Operand& other, const void* other_at) const;

  core::Index element_bytes_ = 1;
  std::vector<Operand> operands_;
};

}  // namespace haloconv::plan
