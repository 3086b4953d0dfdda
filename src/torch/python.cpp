#include "torch/python.hpp"

#include <mutex>
#include <set>

#include "api/boundary.hpp"
#include "cuda/per_process.hpp"
#include "torch/tensor.hpp"

namespace haloconv::torch {
namespace {

// The status travels as `groups`, the message as the last error, and a question as `transposed`.
Tensor tell_python(haloconv_status status, const char* message, bool asks = false) {
  using Sizes = c10::ArrayRef<c10::SymInt>;
  static const auto call =
      required_function<at::Tensor, const at::Tensor&, const at::Tensor&, const std::optional<at::Tensor>&, Sizes,
                        Sizes, Sizes, bool, Sizes, c10::SymInt>("_ops::convolution_overrideable::call");
  const Tensor nothing = allocate_bytes(0, plan::kCpuDevice);
  api::record(status, message);
  return Tensor::adopt(call(nothing.get(), nothing.get(), {}, {}, {}, {}, asks, {}, c10::SymInt(status)));
}

}  // namespace

void raise_in_python(const core::Error& error) {
  tell_python(static_cast<haloconv_status>(error.failure()), error.what());
  throw error;
}

void warn_in_python(const std::string& topic, const std::string& message) {
  struct Topics {
    std::mutex mutex;
    std::set<std::string> names;
  };
  auto& topics = cuda::per_process<Topics>();
  if (const std::lock_guard lock(topics.mutex); !topics.names.insert(topic).second) return;
  tell_python(HALOCONV_OK, message.c_str());
}

std::string layers_of_running_model() {
  const Tensor bytes = tell_python(HALOCONV_OK, "", true);
  return {static_cast<const char*>(bytes.data()), static_cast<std::size_t>(bytes.elements())};
}

}  // namespace haloconv::torch
