#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/operation.hpp"

namespace haloconv::plan {

// One buffer of a call.
struct Operand : core::Parameter {
  std::string_view name;  // As the C interface has it.
  std::uint64_t bytes = 0;
  std::uint64_t alignment = 1;
};

// The buffers that a plan touches, worked out once, so that checking a call takes a few comparisons.
class Operands {
 public:
  Operands() = default;
  Operands(const core::Operation& operation, bool on_gpu, core::Index workspace_bytes, core::Index packed_filter_bytes);

  // A plan that packs nothing ignores the packed filter.
  bool uses_packed_filter(const core::Call& call) const {
    return call[core::Role::packed_filter] != nullptr && packed_filter_.bytes > 0;
  }
  const std::vector<Operand>& inputs() const { return inputs_; }
  const std::vector<Operand>& outputs() const { return outputs_; }
  const Operand& filter() const { return filter_; }
  // The least memory that holds them all.
  double resident_bytes() const;

  // These refuse null, misaligned, short and overlapping buffers.
  void check_run(const core::Call& call) const;
  void check_packing(const void* w, const void* packed, std::uint64_t packed_bytes) const;

 private:
  void check_apart(const Operand& written, const void* written_at, const Operand& other, const void* other_at) const;

  bool in_place_ = false;
  std::vector<Operand> inputs_, outputs_;
  Operand filter_, workspace_, packed_filter_;
};

}  // namespace haloconv::plan
