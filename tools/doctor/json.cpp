#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/problem_text.hpp"
#include "cuda/unavailable.hpp"
#include "doctor/report.hpp"
#include "plan/devices.hpp"
#include "platform/system.hpp"

namespace haloconv::doctor {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const std::optional<Trouble>& trouble) {
  return trouble ? Json{{"cause", trouble->cause}, {"remedy", trouble->remedy}} : Json();
}

Json version_of(int version) { return version > 0 ? Json(cuda::version_text(version)) : Json(); }
Json path_of(const std::optional<cuda::Nvrtc>& nvrtc) { return nvrtc ? Json(nvrtc->path) : Json(); }

Json json_of(const std::vector<Trial>& trials) {
  Json list = Json::array();
  for (const Trial& trial : trials) {
    list.push_back({{"dtype", core::name(trial.dtype)},
                    {"pass", std::string(1, core::letter(trial.pass))},
                    {"outcome", name(trial.outcome)},
                    {"family", trial.family},
                    {"tensor_cores", trial.tensor_cores},
                    {"problem", trial.problem},
                    {"detail", trial.detail}});
  }
  return list;
}

Json json_of(const GpuReport& report) {
  Json types = Json::array();
  for (const core::DType type : report.tensor_core_types) types.push_back(core::name(type));
  return {{"device", plan::device_text(report.ordinal)},
          {"name", report.gpu.name},
          {"arch", fmt::format("sm_{}", report.gpu.arch)},
          {"multiprocessors", report.gpu.multiprocessors},
          {"memory_bytes", report.gpu.memory_bytes},
          {"usable", report.usable},
          {"trouble", json_of(report.trouble)},
          {"nvrtc", path_of(report.nvrtc)},
          {"tensor_core_types", types},
          {"self_test", json_of(report.trials)}};
}

Json json_of(const Report& report) {
  Json gpus = Json::array();
  for (const GpuReport& gpu : report.gpus) gpus.push_back(json_of(gpu));
  return {{"version", HALOCONV_VERSION},
          {"default_device", plan::device_text(report.default_device)},
          {"driver",
           {{"cuda_version", version_of(report.driver_version)},
            {"visible_devices", report.visible_devices ? Json(*report.visible_devices) : Json()},
            {"trouble", json_of(report.driver_trouble)}}},
          {"nvrtc",
           {{"version", version_of(report.nvrtc ? report.nvrtc->version : 0)},
            {"path", path_of(report.nvrtc)},
            {"trouble", json_of(report.nvrtc_trouble)}}},
          {"cache",
           {{"folder", report.cache_folder},
            {"kernels", report.cached_kernels},
            {"trouble", json_of(report.cache_trouble)}}},
          {"gpus", gpus},
          {"cpu",
           {{"vectors", name(report.cpu.vectors)},
            {"threads", report.cpu.threads},
            {"self_test", json_of(report.cpu_trials)}}}};
}

// A path need not be UTF-8.
std::string text_of(const Json& whole) { return whole.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

// A path may hold spaces, so a message ends where its first path, or the first value that the user chose, begins.
std::string anonymous(const std::string& text) {
  std::size_t end = text.find_first_of("/\\");
  if (end != std::string::npos) end = text.find_last_of(' ', end) + 1;
  std::vector<const char*> variables = platform::cache_home_variables();
  variables.insert(variables.end(), {"HALOCONV_NVRTC", "HALOCONV_CACHE_DIR", "CUDA_VISIBLE_DEVICES"});
  for (const char* variable : variables) {
    const std::string value = platform::environment(variable).value_or("");
    if (value.find_first_not_of("0123456789,-") != std::string::npos) end = std::min(end, text.find(value));
  }
  return end == std::string::npos ? text : text.substr(0, end) + "[...]";
}

void anonymise(Json& value) {
  if (value.is_string()) value = anonymous(value.get<std::string>());
  if (!value.is_structured()) return;
  for (Json& part : value) anonymise(part);
}

}  // namespace

std::string to_json(const Report& report) { return text_of(json_of(report)); }

std::string to_bug_report(const Report& report, int device, const std::vector<Timing>& timings) {
  const auto or_null = [](std::optional<double> number) { return number ? Json(*number) : Json(); };
  Json passes = Json::array();
  for (const Timing& row : timings) {
    passes.push_back({{"problem", row.problem},
                      {"config", row.config},
                      {"outcome", name(row.outcome)},
                      {"detail", row.failure},
                      {"us", or_null(row.microseconds)},
                      {"cudnn_us", or_null(row.cudnn_microseconds)}});
  }
  Json whole = json_of(report);
  whole["driver"].erase("visible_devices");
  whole["nvrtc"].erase("path");
  whole["cache"].erase("folder");
  for (Json& gpu : whole["gpus"]) gpu.erase("nvrtc");
  whole["benchmark"] = {{"device", plan::device_text(device)}, {"passes", passes}};
  whole["report_version"] = 1;
  anonymise(whole);
  return text_of(whole);
}

}  // namespace haloconv::doctor
