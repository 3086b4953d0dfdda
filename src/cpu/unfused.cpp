#include "cpu/unfused.hpp"

#include <utility>

#include "cpu/assemble.hpp"
#include "cpu/thread_pool.hpp"

namespace haloconv::cpu {
namespace {

using core::Index;

constexpr Index kAlignment = 64;

// The workspace holds the convolution's own, then the assembled input or its gradient. The CPU never has both.
class UnfusedRoutine final : public Routine {
 public:
  UnfusedRoutine(core::Route route, const core::Cpu& cpu, std::unique_ptr<Routine> convolution)
      : route_(std::move(route)),
        cpu_(cpu),
        convolution_(std::move(convolution)),
        assembled_at_(core::round_up(convolution_->workspace_bytes(), kAlignment)) {
    reserve_threads(cpu.threads);
  }

  Index workspace_bytes() const override {
    const auto& assembly = route_.input ? route_.input : route_.gradient;
    return assembly ? assembled_at_ + assembly->bytes() : convolution_->workspace_bytes();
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
    if (route_.activation || route_.moments) finish(buffers);
  }

 private:
  void finish(const core::Buffers& buffers) const {
    const core::View& y = route_.output();
    const core::DType type = route_.convolution.dtype;
    if (route_.activation) {
      core::Part part{.view = y, .activation = route_.activation};
      for (int a = 0; a < 3; ++a) part.axes[a] = {.length = y.sizes[2 + a], .size = y.sizes[2 + a], .repeat = 1};
      assemble({type, 1, {part}, y}, cpu_, buffers.output, {}, buffers.output);
    }
    if (!route_.moments) return;
    parallel_for(y.sizes[0] * y.sizes[1], cpu_.threads, [&](Index task, int) {
      const Index first = task / y.sizes[1] * y.strides[0] + task % y.sizes[1] * y.strides[1];
      const auto mean_of = [&](const auto& term) {
        double sum = 0;
        for (Index d = 0; d < y.sizes[2]; ++d) {
          for (Index h = 0; h < y.sizes[3]; ++h) {
            const Index row = first + d * y.strides[2] + h * y.strides[3];
            for (Index w = 0; w < y.sizes[4]; ++w)
              sum += term(load_element(type, buffers.output, row + w * y.strides[4]));
          }
        }
        return sum / static_cast<double>(core::product(y.spatial()));
      };
      const double mean = mean_of([](double value) { return value; });
      store_element(real_type(type), buffers.fused.moments, 2 * task, mean);
      store_element(real_type(type), buffers.fused.moments, 2 * task + 1,
                    mean_of([&](double value) { return (value - mean) * (value - mean); }));
    });
  }

  core::Route route_;
  core::Cpu cpu_;
  std::unique_ptr<Routine> convolution_;
  Index assembled_at_;
};

}  // namespace

std::unique_ptr<Routine> with_passes(const core::Route& route, const core::Cpu& cpu,
                                     std::unique_ptr<Routine> convolution) {
  if (route.is_direct()) return convolution;
  return std::make_unique<UnfusedRoutine>(route, cpu, std::move(convolution));
}

}  // namespace haloconv::cpu
