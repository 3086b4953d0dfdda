// The family of last resort: the float64 reference, one element at a time. It needs no workspace.

#include <algorithm>

#include "cpu/family.hpp"
#include "cpu/reference.hpp"
#include "cpu/thread_pool.hpp"

namespace haloconv::cpu {
namespace {

using core::Index;

core::View output_view(const core::Convolution& conv) {
  switch (conv.pass) {
    case core::Pass::forward: return conv.y;
    case core::Pass::data_gradient: return conv.x;
    case core::Pass::weight_gradient: return conv.w;
    default: return {{conv.y.sizes[1], 1, 1, 1, 1}, {1, 0, 0, 0, 0}};
  }
}

class ScalarRoutine final : public Routine {
 public:
  ScalarRoutine(const core::Convolution& conv, int threads)
      : conv_(conv), output_(output_view(conv)), threads_(threads) {
    reserve_threads(threads);
  }

  Index workspace_bytes() const override { return 0; }
  Index packed_filter_bytes() const override { return 0; }
  void pack_filter(const void* /*filter*/, void* /*packed*/) const override {}

  void run(const core::Buffers& buffers) const override {
    const Index elements = output_.elements();
    const Index share = core::ceil_div(elements, Index{8} * threads_);
    parallel_for(core::ceil_div(elements, share), threads_, [&](Index task, int /*slot*/) {
      const Index end = std::min(elements, (task + 1) * share);
      for (Index i = task * share; i < end && !Interruptible::has_stopped(); ++i) write_element(buffers, i);
    });
  }

 private:
  void write_element(const core::Buffers& buffers, Index index) const {
    std::array<Index, 5> position{};
    Index offset = 0;
    for (int axis = 4; axis >= 0; --axis) {
      position[axis] = index % output_.sizes[axis];
      index /= output_.sizes[axis];
      offset += position[axis] * output_.strides[axis];
    }
    core::store_element(conv_.dtype, buffers.output, offset, reference_element(conv_, buffers, position));
  }

  core::Convolution conv_;
  core::View output_;
  int threads_;
};

core::Candidates candidates(const core::Convolution& /*conv*/, const core::Cpu& /*cpu*/) {
  return {{core::Config{"scalar", {}}}, {}};
}

std::unique_ptr<Routine> routine(const core::Convolution& conv, const core::Cpu& cpu, const core::Config& /*config*/) {
  return std::make_unique<ScalarRoutine>(conv, cpu.threads);
}

}  // namespace

extern const Family kScalarFamily{"scalar", candidates, routine};

}  // namespace haloconv::cpu
