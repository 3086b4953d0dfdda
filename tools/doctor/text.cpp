#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "cuda/unavailable.hpp"
#include "doctor/report.hpp"
#include "plan/devices.hpp"

namespace haloconv::doctor {
namespace {

using core::DType;

class Page {
 public:
  // A label in the margin, or none for a line that goes on.
  void line(std::string_view label, std::string_view text) { text_ += fmt::format("{:<9}{}\n", label, text); }

  void trouble(const std::optional<Trouble>& trouble) {
    if (!trouble) return;
    // Several GPUs often share one cause.
    const bool is_new = causes_.insert(trouble->cause).second;
    line("", fmt::format("cause:  {}", is_new ? trouble->cause : "as above"));
    if (is_new) line("", fmt::format("remedy: {}", trouble->remedy));
  }

  std::string finish(std::string_view verdict) const { return fmt::format("{}\n{}\n", text_, verdict); }

 private:
  std::string text_;
  std::set<std::string> causes_;
};

std::string describe(const cuda::Nvrtc& nvrtc) {
  return fmt::format("{}, for sm_{} to sm_{}, at {}", cuda::version_text(nvrtc.version), nvrtc.archs.front(),
                     nvrtc.archs.back(), nvrtc.path);
}

void add_trials(Page& page, const std::vector<Trial>& trials) {
  if (trials.empty()) return;
  page.line("", "self-test  forward   data      weight    bias");
  std::string row;
  for (const Trial& trial : trials) {
    if (trial.pass == core::Pass::forward) row = fmt::format("{:<11}", core::name(trial.dtype));
    row += fmt::format("{:<10}", trial.outcome == Trial::Outcome::failed ? "FAILED" : name(trial.outcome));
    if (trial.pass == core::Pass::bias_gradient) page.line("", core::trim(row));
  }
  for (const Trial::Outcome outcome : {Trial::Outcome::failed, Trial::Outcome::not_run}) {
    const auto first = std::ranges::find(trials, outcome, &Trial::outcome);
    if (first == trials.end()) continue;
    page.line("", fmt::format("first {}: {}", name(outcome), first->problem));
    page.line("", fmt::format("  {}", first->detail));
  }
}

void add_types(Page& page, const std::vector<DType>& on_tensor_cores) {
  std::string fast, widened;
  for (const DType type : on_tensor_cores) fast += fmt::format("{}{}", fast.empty() ? "" : ", ", core::name(type));
  for (const DType type : {DType::f16, DType::bf16, DType::tf32}) {
    if (std::ranges::count(on_tensor_cores, type) > 0) continue;
    widened += fmt::format("{}{}", widened.empty() ? "" : ", ", core::name(type));
  }
  page.line("", fmt::format("on tensor cores: {}", fast.empty() ? "nothing" : fast));
  if (!widened.empty())
    page.line("", fmt::format("stored as given, with f32 arithmetic on ordinary cores: {}", widened));
}

void add_gpu(Page& page, const GpuReport& gpu, const Report& report) {
  page.line(plan::device_text(gpu.ordinal),
            fmt::format("{}, sm_{}, {} multiprocessors, {}{}", gpu.gpu.name, gpu.gpu.arch, gpu.gpu.multiprocessors,
                        core::readable_bytes(static_cast<double>(gpu.gpu.memory_bytes)),
                        !gpu.usable   ? ": cannot be used"
                        : gpu.trouble ? ": runs only the kernels in the cache"
                                      : ""));
  page.trouble(gpu.trouble);
  if (gpu.nvrtc && (!report.nvrtc || report.nvrtc->path != gpu.nvrtc->path)) {
    page.line("", fmt::format("uses NVRTC {}", describe(*gpu.nvrtc)));
  }
  if (gpu.usable) add_types(page, gpu.tensor_core_types);
  add_trials(page, gpu.trials);
}

std::string verdict(const Report& report) {
  const int passed = count(report, Trial::Outcome::passed), failed = count(report, Trial::Outcome::failed),
            not_run = count(report, Trial::Outcome::not_run);
  std::string text = report.default_device < 0
                         ? std::string("No GPU can be used, so convolutions run on the CPU.")
                         : fmt::format("Convolutions run on {} by default.", plan::device_text(report.default_device));
  if (report.default_is_closed()) {
    text = fmt::format("The default device, {}, cannot be opened; choose another.",
                       plan::device_text(report.default_device));
  }
  if (failed > 0) {
    return text +
           fmt::format("\n{} of {} self-tests FAILED: do not trust that device. Please report it with this output.",
                       failed, passed + failed + not_run);
  }
  if (not_run > 0) return text + fmt::format(" {} self-tests passed, and {} could not run.", passed, not_run);
  return passed > 0 ? text + fmt::format(" All {} self-tests passed.", passed) : text;
}

}  // namespace

const char* name(Trial::Outcome outcome) {
  return outcome == Trial::Outcome::passed ? "passed" : outcome == Trial::Outcome::failed ? "failed" : "not run";
}

const char* name(core::VectorSet vectors) {
  return vectors == core::VectorSet::avx512 ? "AVX-512" : vectors == core::VectorSet::avx2 ? "AVX2" : "portable";
}

std::string to_text(const Report& report) {
  Page page;
  page.line("haloconv", HALOCONV_VERSION);
  page.line("driver", report.driver_trouble ? "cannot be used"
                                            : fmt::format("runs CUDA {}", cuda::version_text(report.driver_version)));
  page.trouble(report.driver_trouble);
  if (report.visible_devices && !report.driver_trouble) {
    page.line("", fmt::format("CUDA_VISIBLE_DEVICES is {}", core::quote(*report.visible_devices)));
  }
  page.line("NVRTC", report.nvrtc ? describe(*report.nvrtc) : "cannot be used");
  page.trouble(report.nvrtc_trouble);
  page.line("cache", report.cache_folder.empty()
                         ? "none"
                         : fmt::format("{}, with {} kernels", report.cache_folder, report.cached_kernels));
  page.trouble(report.cache_trouble);
  for (const GpuReport& gpu : report.gpus) add_gpu(page, gpu, report);
  page.line("cpu", fmt::format("{} vectors, {} threads", name(report.cpu.vectors), report.cpu.threads));
  add_trials(page, report.cpu_trials);
  return page.finish(verdict(report));
}

}  // namespace haloconv::doctor
