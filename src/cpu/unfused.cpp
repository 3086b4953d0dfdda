#include "cpu/unfused.hpp"

#include <algorithm>
#include <utility>

#include "cpu/assemble.hpp"
#include "cpu/norm/routines.hpp"
#include "cpu/thread_pool.hpp"

namespace haloconv::cpu {
namespace {

using core::Index;

constexpr Index kAlignment = 64;

// The workspace holds the convolution's own, then the assembled input or its gradient. The CPU never has both.
// The pass over the output reuses it.
class UnfusedRoutine final : public Routine {
 public:
  UnfusedRoutine(core::Route route, const core::Cpu& cpu, std::unique_ptr<Routine> convolution)
      : route_(std::move(route)),
        cpu_(cpu),
        convolution_(std::move(convolution)),
        assembled_at_(core::round_up(convolution_->workspace_bytes(), kAlignment)) {
    reserve_threads(cpu.threads);
    if (route_.activation || route_.moments) {
      finisher_.emplace(route_.output(), route_.convolution.dtype, route_.activation, route_.moments, cpu);
    }
    if (route_.norm) norm_.emplace(*route_.norm, cpu);
    if (route_.sums) sums_.emplace(*route_.sums, cpu);
  }

  Index workspace_bytes() const override {
    const auto& assembly = route_.input ? route_.input : route_.gradient;
    return std::max({assembly ? assembled_at_ + assembly->bytes() : convolution_->workspace_bytes(),
                     finisher_ ? finisher_->workspace_bytes() : 0, sums_ ? sums_->workspace_bytes() : 0});
  }
  Index packed_filter_bytes() const override { return convolution_->packed_filter_bytes(); }
  void pack_filter(const void* filter, void* packed) const override { convolution_->pack_filter(filter, packed); }

  void run(const core::Buffers& buffers) const override {
    const auto assembled = [&] { return static_cast<std::byte*>(buffers.workspace) + assembled_at_; };
    core::Buffers inner = buffers;
    if (route_.input) {
      const void*& x = route_.replaces_other ? inner.other : inner.image;
      assemble(*route_.input, cpu_, x, buffers.fused, assembled());
      x = assembled();
    }
    if (route_.residual) {
      assemble(*route_.residual, cpu_, buffers.fused.residual, {}, buffers.output);
      inner.beta = 1;
    }
    if (route_.gradient) {
      inner.output = assembled();
      inner.beta = 0;
    }
    convolution_->run(inner);
    if (route_.gradient) fold(*route_.gradient, cpu_, assembled(), buffers);
    if (finisher_) finisher_->run(buffers.output, buffers.fused.moments, buffers.workspace);
    if (norm_) norm_->run({.x = buffers.output, .weight = buffers.fused.gain, .y = buffers.output});
    if (route_.sums) sum(*route_.sums, buffers);
  }

 private:
  void sum(const core::Norm& norm, const core::Buffers& buffers) const {
    auto* sums = static_cast<std::byte*>(buffers.fused.moments);
    sums_->run({.x = buffers.fused.residual,
                .weight = buffers.fused.scale,
                .bias = buffers.fused.shift,
                .y_gradient = buffers.output,
                .weight_gradient = sums,
                .bias_gradient = sums + norm.parameters() * size_of(norm.real()),
                .workspace = buffers.workspace});
  }

  core::Route route_;
  core::Cpu cpu_;
  std::unique_ptr<Routine> convolution_;
  Index assembled_at_;
  std::optional<OutputFinisher> finisher_;
  std::optional<NormRoutine> norm_, sums_;
};

}  // namespace

std::unique_ptr<Routine> with_passes(const core::Route& route, const core::Cpu& cpu,
                                     std::unique_ptr<Routine> convolution) {
  if (route.is_direct()) return convolution;
  return std::make_unique<UnfusedRoutine>(route, cpu, std::move(convolution));
}

}  // namespace haloconv::cpu
