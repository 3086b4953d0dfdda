#include "torch/python.hpp"

#include <mutex>
#include <set>

#include "api/boundary.hpp"
#include "cuda/per_process.hpp"
#include "torch/tensor.hpp"

namespace haloconv::torch {
namespace {

// An error's message is its status, which is positive.
enum class Message { warning = 0, list_layers = -1, layouts_mix = -2 };

// The message travels as `groups`, and its text as the last error. Gives Python's answer.
std::string tell_python(Message message, const char* text = "") {
  using Sizes = c10::ArrayRef<c10::SymInt>;
  static const auto call =
      required_function<at::Tensor, const at::Tensor&, const at::Tensor&, const std::optional<at::Tensor>&, Sizes,
                        Sizes, Sizes, bool, Sizes, c10::SymInt>("_ops::convolution_overrideable::call");
  const Tensor nothing = allocate_bytes(0, plan::kCpuDevice);
  api::record(HALOCONV_OK, text);
  const Tensor answer = Tensor::adopt(
      call(nothing.get(), nothing.get(), {}, {}, {}, {}, false, {}, c10::SymInt(static_cast<int>(message))));
  return {static_cast<const char*>(answer.data()), static_cast<std::size_t>(answer.elements())};
}

}  // namespace

void raise_in_python(const core::Error& error) {
  tell_python(static_cast<Message>(error.failure()), error.what());
  throw error;
}

void warn_in_python(const std::string& topic, const std::string& message) {
  struct Topics {
    std::mutex mutex;
    std::set<std::string> names;
  };
  auto& topics = cuda::per_process<Topics>();
  if (const std::lock_guard lock(topics.mutex); !topics.names.insert(topic).second) return;
  tell_python(Message::warning, message.c_str());
}

std::string layers_of_running_model() { return tell_python(Message::list_layers); }

void expect_mixed_layouts() { tell_python(Message::layouts_mix); }

}  // namespace haloconv::torch
