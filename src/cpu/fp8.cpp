#include "cpu/fp8.hpp"

#include <optional>

#include "core/assembly.hpp"
#include "cpu/norm/routines.hpp"
#include "cpu/thread_pool.hpp"

namespace haloconv::cpu {
namespace {

using core::DType;
using core::Index;
using core::Tensor;

constexpr Index kAlignment = 64;
constexpr std::array kTensors{Tensor::x, Tensor::w, Tensor::y, Tensor::x2};

// The workspace holds the convolution's own, then each tensor in f32. The pass over the output reuses it.
class Fp8Routine final : public Routine {
 public:
  Fp8Routine(const core::Problem& problem, const core::Cpu& cpu, std::unique_ptr<Routine> convolution)
      : problem_(problem), wide_(widened(problem)), threads_(cpu.threads), convolution_(std::move(convolution)) {
    reserve_threads(threads_);
    end_ = convolution_->workspace_bytes();
    for (const Tensor tensor : kTensors) {
      const Index start = starts_.at(static_cast<std::size_t>(tensor)) = core::round_up(end_, kAlignment);
      end_ = start + view_of(wide_, tensor).elements() * Index{sizeof(float)};
    }
    const core::OutputFusion& fusion = problem.on_output;
    if (!fusion.activation && !fusion.moments) return;
    finisher_.emplace(view_of(problem, Tensor::y), problem.dtype, fusion.activation, fusion.moments, cpu);
    end_ = std::max(end_, finisher_->workspace_bytes());
  }

  Index workspace_bytes() const override { return end_; }
  Index packed_filter_bytes() const override { return 0; }
  void pack_filter(const void* /*filter*/, void* /*packed*/) const override {}

  void run(const core::Buffers& buffers) const override {
    float* const sums = wide(buffers, Tensor::y);
    convolution_->run({.image = widen(buffers, Tensor::x, buffers.image),
                       .other = widen(buffers, Tensor::w, buffers.other),
                       .output = sums,
                       .workspace = buffers.workspace,
                       .fused = {.x2 = widen(buffers, Tensor::x2, buffers.fused.x2)}});
    const DType type = problem_.dtype;
    const auto *x_scale = static_cast<const float*>(buffers.fused.x_scale),
               *w_scale = static_cast<const float*>(buffers.fused.w_scale);
    for_each_element(Tensor::y, [&](Index own, Index in_wide, Index channel) {
      const float scale = *x_scale * w_scale[problem_.fp8 == core::Fp8::channel ? channel : 0];
      double value = buffers.alpha * (sums[in_wide] * scale);
      if (problem_.bias) value += load_element(type, buffers.bias, channel);
      if (problem_.on_output.residual) value += load_element(type, buffers.fused.residual, own);
      if (buffers.beta != 0) value += buffers.beta * load_element(type, buffers.output, own);
      store_element(type, buffers.output, own, value);
    });
    if (finisher_) finisher_->run(buffers.output, buffers.fused.moments, buffers.workspace);
  }

 private:
  float* wide(const core::Buffers& buffers, Tensor tensor) const {
    return reinterpret_cast<float*>(static_cast<std::byte*>(buffers.workspace) +
                                    starts_.at(static_cast<std::size_t>(tensor)));
  }

  const float* widen(const core::Buffers& buffers, Tensor tensor, const void* stored) const {
    float* const values = wide(buffers, tensor);
    for_each_element(tensor, [&](Index own, Index in_wide, Index /*channel*/) {
      values[in_wide] = core::e4m3_to_float(static_cast<const std::uint8_t*>(stored)[own]);
    });
    return values;
  }

  // Calls visit(offset as stored, offset when widened, channel).
  template <class Visit>
  void for_each_element(Tensor tensor, const Visit& visit) const {
    const core::View own = view_of(problem_, tensor), dense = view_of(wide_, tensor);
    const auto& sizes = own.sizes;
    if (own.elements() == 0) return;
    parallel_for(sizes[0] * sizes[2] * sizes[3], threads_, [&](Index row, int /*slot*/) {
      core::Position at{row / sizes[3] / sizes[2], 0, row / sizes[3] % sizes[2], row % sizes[3], 0};
      for (at[1] = 0; at[1] < sizes[1]; ++at[1]) {
        for (at[4] = 0; at[4] < sizes[4]; ++at[4]) visit(offset_of(own, at), offset_of(dense, at), at[1]);
      }
    });
  }

  core::Problem problem_, wide_;
  int threads_;
  std::unique_ptr<Routine> convolution_;
  std::array<Index, kTensors.size()> starts_{};
  Index end_ = 0;
  std::optional<OutputFinisher> finisher_;
};

}  // namespace

core::Problem widened(const core::Problem& problem) {
  core::Problem wide = problem;
  wide.fp8 = core::Fp8::no;
  wide.dtype = DType::f32;
  wide.math = core::Math::strict;
  wide.layout = is_channels_last(view_of(problem, Tensor::x)) ? core::Layout::last : core::Layout::first;
  wide.align = sizeof(float);
  wide.bias = false;
  wide.on_output = {};
  return wide;
}

std::unique_ptr<Routine> in_fp8(const core::Problem& problem, const core::Cpu& cpu,
                                std::unique_ptr<Routine> convolution) {
  return std::make_unique<Fp8Routine>(problem, cpu, std::move(convolution));
}

}  // namespace haloconv::cpu
