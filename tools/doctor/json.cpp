#include <nlohmann/json.hpp>

#include "core/problem_text.hpp"
#include "cuda/unavailable.hpp"
#include "doctor/report.hpp"
#include "plan/devices.hpp"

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

}  // namespace

std::string to_json(const Report& report) {
  Json gpus = Json::array();
  for (const GpuReport& gpu : report.gpus) gpus.push_back(json_of(gpu));
  const Json whole{{"version", HALOCONV_VERSION},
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
  // A path need not be UTF-8.
  return whole.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace haloconv::doctor
