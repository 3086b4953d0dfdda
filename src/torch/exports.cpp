#include <list>
#include <mutex>

#include "api/boundary.hpp"
#include "core/problem_text.hpp"
#include "torch/background.hpp"
#include "torch/convolution.hpp"
#include "torch/copy.hpp"
#include "torch/norm.hpp"
#include "torch/race.hpp"

// What python/haloconv/torch/_native.py calls. It is private to the package, which serialises the first two.
namespace {

namespace torch = haloconv::torch;
using haloconv::api::guarded;

// Never destroyed: PyTorch's dispatcher may be gone by then.
std::list<torch::Registration>& overrides() {
  static auto* const registrations = new std::list<torch::Registration>;
  return *registrations;
}

void add(std::list<torch::Registration>& registrations, const char* space, bool on_cpu, const torch::Kernels& kernels,
         bool above_autograd = false) {
  if (torch::libtorch().has_cuda()) registrations.emplace_back(space, true, kernels, above_autograd);
  if (on_cpu) registrations.emplace_back(space, false, kernels, above_autograd);
}

const char* kept(std::string text) {
  thread_local std::string latest;
  return (latest = std::move(text)).c_str();
}

}  // namespace

extern "C" {

// Also gives the package's own operators, which must have been defined, their kernels.
HALOCONV_API haloconv_status haloconv_torch_connect(const char* module_path, int cudnn_backend,
                                                    int cudnn_transposed_backend) {
  return guarded([&] {
    torch::connect(module_path, cudnn_backend, cudnn_transposed_backend);
    torch::convolution_overrides();
    static auto* const own = new std::list<torch::Registration>;
    for (const auto kernels :
         {torch::fused_convolution_kernels, torch::fused_norm_kernels, torch::constant_pad_kernels}) {
      add(*own, "haloconv", true, kernels());
    }
  });
}

// Null gives every operator back to PyTorch.
HALOCONV_API haloconv_status haloconv_torch_switch(const torch::Settings* settings) {
  return guarded([&] {
    overrides().clear();
    torch::settings = settings != nullptr ? *settings : torch::Settings{};
    if (settings == nullptr) return;
    for (const auto kernels : {torch::convolution_overrides, torch::norm_overrides})
      add(overrides(), "aten", settings->cpu, kernels());
    add(overrides(), "aten", settings->cpu, torch::norm_overrides_above_autograd(), true);
    for (const auto kernels :
         {torch::copy_overrides, torch::resampling_overrides, torch::pool_overrides, torch::layer_norm_overrides}) {
      add(overrides(), "aten", settings->cpu && settings->everything, kernels());
    }
  });
}

// For tests. Returns how many routes there were.
HALOCONV_API std::size_t haloconv_torch_forget() {
  torch::forget_measurements();
  return torch::forget_routes();
}

HALOCONV_API void haloconv_torch_survey(torch::Survey survey) { torch::survey = survey; }
HALOCONV_API haloconv_status haloconv_torch_measure_surveyed() { return guarded(torch::measure_surveyed); }

HALOCONV_API std::uint64_t haloconv_torch_wait_for_background(int milliseconds) {
  return torch::wait_for_background(std::chrono::milliseconds(milliseconds));
}
HALOCONV_API std::uint64_t haloconv_torch_finished_in_background() { return torch::finished_in_background(); }
HALOCONV_API void haloconv_torch_abandon_background() { torch::abandon_background(); }

HALOCONV_API const char* haloconv_torch_tallies() { return kept(torch::tallies_text()); }
HALOCONV_API void haloconv_torch_set_calls(const std::uint64_t* calls, std::size_t count) {
  torch::set_calls({calls, count});
  if (count == 0) torch::prune_tallies([] { torch::forget_routes(); });
}
HALOCONV_API haloconv_status haloconv_torch_warn_if_few_were_taken() { return guarded(torch::warn_if_few_were_taken); }

HALOCONV_API haloconv_status haloconv_torch_reason_not_to_fuse(const char* line, int device, bool with_weight_gradient,
                                                               const char** reason) {
  return guarded([&] {
    *reason = kept(torch::reason_not_to_fuse(haloconv::core::parse_problem(line), device, with_weight_gradient));
  });
}

}  // extern "C"
