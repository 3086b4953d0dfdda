#include "checking/against_cpu.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "cuda/gpu.hpp"
#include "cuda/graph.hpp"
#include "cuda/program.hpp"

namespace haloconv::checking {
namespace {

using core::Index;
using Bytes = std::vector<std::byte>;

constexpr Index kGuardBytes = 256;

// Of an element's own size plus the typical one: four roundings, and more where long sums have no wider type.
double tolerance_of(core::DType type) {
  return std::array{0x1p-9, 0x1p-6, 0x1p-8, 0x1p-13, 0x1p-36, 0x1p-3, 0.0}[static_cast<int>(type)];
}

// Every buffer of a call in one block, between guard zones. Outputs start with data too, so one that is left shows.
class Arena {
 public:
  Arena(const core::Signature& signature, std::uint64_t seed) {
    Index end = kGuardBytes;
    for (const auto* parameters : {&signature.inputs, &signature.outputs}) {
      for (const core::Parameter& parameter : *parameters) {
        // No better aligned than the operation promises.
        const Index shift = parameter.is_tensor ? std::max<Index>(signature.align, size_of(parameter.dtype)) % 16 : 0;
        buffers_.push_back({parameter, end + shift, parameters == &signature.outputs});
        end = core::round_up(end + shift + parameter.span_bytes(), kGuardBytes) + kGuardBytes;
        if (parameter.dtype != core::DType::e4m3 || parameters == &signature.outputs)
          tolerance_ = std::max(tolerance_, tolerance_of(parameter.dtype));
      }
    }
    bytes.assign(end, std::byte{0xff});
    for (const Buffer& buffer : buffers_) fill(buffer, core::scramble(seed++));
  }

  core::Call call_on(void* base, void* workspace, Index workspace_bytes) const {
    core::Call call;
    for (const Buffer& buffer : buffers_) call[buffer.parameter.role] = static_cast<std::byte*>(base) + buffer.offset;
    call[core::Role::workspace] = workspace;
    call.workspace_bytes = workspace_bytes;
    call.momentum = 0.25;
    return call;
  }

  std::string compare(Bytes actual) const {
    for (const Buffer& buffer : buffers_) {
      if (!buffer.is_output) continue;
      std::byte* const output = &actual[buffer.offset];
      if (std::string fault = compare(buffer.parameter, &bytes[buffer.offset], output); !fault.empty()) return fault;
      std::memcpy(output, &bytes[buffer.offset], buffer.parameter.span_bytes());
    }
    return actual == bytes ? "" : "it wrote outside its outputs";
  }

  Bytes bytes;

 private:
  struct Buffer {
    core::Parameter parameter;
    Index offset;
    bool is_output;
  };

  // Few bits, so that sums are exact. What may be a variance or a divisor is positive, and on a grid of its own.
  void fill(const Buffer& buffer, std::uint64_t seed) {
    const core::Parameter& parameter = buffer.parameter;
    const bool is_positive = !parameter.is_tensor || parameter.role == core::Role::x2;
    const Index size = size_of(parameter.dtype), count = parameter.view.span();
    std::array<double, 32> encoded{};
    for (int value = 0; value < 32; ++value) {
      const double real = is_positive ? (33 + 2 * value) / 64.0 : (value - 15.5) / 16;
      store_element(parameter.dtype, &encoded[value], 0, parameter.dtype == core::DType::i64 ? value : real);
    }
    for (Index at = 0; at < count; ++at) {
      std::memcpy(&bytes[buffer.offset + at * size], &encoded[core::scramble(seed + at) % 32], size);
    }
  }

  std::string compare(const core::Parameter& output, const void* expected, const void* actual) const {
    if (std::memcmp(expected, actual, output.span_bytes()) == 0) return {};
    const Index count = output.view.span();
    double squares = 0;
    for (Index at = 0; at < count; ++at) squares += std::pow(load_element(output.dtype, expected, at), 2);
    // Inputs are near 1, so a smaller result has come by cancelling.
    const double typical = std::fmax(std::sqrt(squares / static_cast<double>(count)), 0.25);
    for (Index at = 0; at < count; ++at) {
      const double want = load_element(output.dtype, expected, at), got = load_element(output.dtype, actual, at);
      if (got == want || std::abs(got - want) <= tolerance_ * (std::abs(want) + typical)) continue;
      if (std::isnan(got) && std::isnan(want)) continue;
      return fmt::format("element {} of {} is {:g}, and must be {:g}", at, name(output.role), got, want);
    }
    return {};
  }

  std::vector<Buffer> buffers_;
  double tolerance_ = 0;
};

}  // namespace

std::string differences(const core::Signature& signature, int ordinal, const Runner& on_gpu, const Runner& on_cpu,
                        std::uint64_t seed) {
  Arena arena(signature, seed);
  Bytes actual(arena.bytes.size());
  {
    const cuda::DeviceScope scope(ordinal);
    const cuda::RelaxedCapture relaxed;
    const cuda::Driver& cu = cuda::driver();
    const cuda::DeviceMemory memory(ordinal, actual.size()), workspace(ordinal, on_gpu.workspace_bytes);
    const cuda::Owned stream = cuda::make_stream();
    cuda::check(cu.cuMemcpyHtoDAsync(memory.data(), arena.bytes.data(), actual.size(), stream.get()),
                "copy to the GPU");
    if (workspace.size() > 0) {
      cuda::check(cu.cuMemsetD8Async(workspace.data(), 0xff, workspace.size(), stream.get()), "fill memory on the GPU");
    }
    // A fault of the program's own kernels comes out here, and is not held against ours.
    cuda::check(cu.cuStreamSynchronize(stream.get()), "copy to the GPU");
    core::Call call = arena.call_on(memory.data(), workspace.data(), on_gpu.workspace_bytes);
    call.stream = stream.get();
    try {
      on_gpu.run(call);
      cuda::copy_to_host(ordinal, actual.data(), memory.data(), actual.size(), stream.get());
    } catch (const core::Error& error) {
      if (error.failure() != core::Failure::device) throw;
      return error.what();
    }
  }
  Bytes workspace(on_cpu.workspace_bytes);
  on_cpu.run(arena.call_on(arena.bytes.data(), workspace.data(), on_cpu.workspace_bytes));
  return arena.compare(std::move(actual));
}

}  // namespace haloconv::checking
