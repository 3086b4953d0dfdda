#include "haloconv/haloconv.h"

#include <algorithm>
#include <deque>

#include "api/boundary.hpp"
#include "api/structs.hpp"
#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "core/rank.hpp"
#include "cuda/compiler.hpp"
#include "plan/devices.hpp"
#include "plan/recall.hpp"

namespace api = haloconv::api;
namespace core = haloconv::core;
using api::guarded;

struct haloconv_plan {
  haloconv::plan::Plan plan;
  std::string description;
};

namespace {

static_assert(HALOCONV_DEVICE_AUTO == haloconv::plan::kAutoDevice && HALOCONV_DEVICE_CPU == haloconv::plan::kCpuDevice);
static_assert(HALOCONV_INVALID_ARGUMENT == static_cast<int>(core::Failure::invalid_argument) &&
              HALOCONV_INTERNAL_ERROR == static_cast<int>(core::Failure::internal));

const haloconv::plan::Plan& plan_in(const haloconv_plan* handle) {
  if (handle == nullptr) core::refuse("plan is null: it must come from haloconv_plan_create");
  return handle->plan;
}

// No character of a problem's or a config's text needs escaping.
std::string describe(const core::Problem& problem, const haloconv::plan::Choice& choice) {
  return fmt::format(
      R"({{"problem": "{}", "family": "{}", "config": "{}", "tensor_cores": {}, "workspace_bytes": {}}})",
      to_text(problem), choice.config.family, to_text(choice.config), choice.tensor_cores, choice.workspace_bytes);
}

// Findings as C sees them. The deques keep their elements in place.
class CandidateList {
 public:
  const haloconv_candidate* const* hold(const haloconv::tuning::Findings& findings) {
    *this = {};
    for (const auto& timed : findings.ranking) {
      add({keep(to_text(timed.config)), nullptr, timed.microseconds, static_cast<uint64_t>(timed.workspace_bytes)});
    }
    for (const auto& [family, config, reason] : findings.exclusions) {
      add({keep(config.empty() ? family : config), keep(reason), 0, 0});
    }
    pointers_.push_back(nullptr);
    return pointers_.data();
  }

 private:
  const char* keep(std::string text) { return texts_.emplace_back(std::move(text)).c_str(); }
  void add(const haloconv_candidate& candidate) { pointers_.push_back(&candidates_.emplace_back(candidate)); }

  std::deque<std::string> texts_;
  std::deque<haloconv_candidate> candidates_;
  std::vector<const haloconv_candidate*> pointers_;
};

}  // namespace

const char* haloconv_version() { return HALOCONV_VERSION; }

const char* haloconv_last_error() { return api::last_error; }

haloconv_status haloconv_problem_parse(const char* text, haloconv_problem* problem) {
  return guarded([&] {
    if (text == nullptr) core::refuse("text is null: it must be a line of key=value words");
    api::write(core::parse_problem(text), problem);
  });
}

haloconv_status haloconv_problem_shape(const haloconv_problem* problem, haloconv_tensor tensor, int64_t* sizes,
                                       int64_t* strides) {
  return guarded([&] {
    const core::Problem layer = api::only_sizes(api::read_shape(problem));
    const core::View view = view_of(layer, api::read(tensor));
    if (sizes != nullptr) std::ranges::copy(core::in_rank(view.sizes, layer.rank), sizes);
    if (strides != nullptr) std::ranges::copy(core::in_rank(view.strides, layer.rank), strides);
  });
}

haloconv_status haloconv_problem_describe(const haloconv_problem* problem, const haloconv_options* options,
                                          const char** description) {
  return guarded([&] {
    namespace plan = haloconv::plan;
    if (description == nullptr) core::refuse("description is null: it must point to the variable that receives it");
    const core::Problem given = api::read(problem);
    const plan::Options wanted = api::read(options);
    const plan::Device device = plan::describe_device(plan::resolve_device(wanted.device), wanted.threads);
    thread_local std::string text;
    text = describe(given, plan::recall_or_choose(given, device, wanted.constraints, plan::Verdicts::needed));
    *description = text.c_str();
  });
}

haloconv_status haloconv_plan_create(const haloconv_problem* problem, const haloconv_options* options,
                                     haloconv_plan** plan) {
  return guarded([&] {
    if (plan == nullptr) core::refuse("plan is null: it must point to the variable that receives the plan");
    *plan = nullptr;
    std::unique_ptr<haloconv_plan> handle(new haloconv_plan{{api::read(problem), api::read(options)}, {}});
    handle->description = describe(handle->plan.problem(), handle->plan.choice());
    *plan = handle.release();
  });
}

void haloconv_plan_destroy(haloconv_plan* plan) { delete plan; }

int32_t haloconv_plan_device(const haloconv_plan* plan) {
  return plan == nullptr ? HALOCONV_DEVICE_AUTO : plan->plan.device();
}

uint64_t haloconv_plan_workspace_bytes(const haloconv_plan* plan) {
  return plan == nullptr ? 0 : plan->plan.choice().workspace_bytes;
}

const char* haloconv_plan_describe(const haloconv_plan* plan) {
  return plan == nullptr ? "{}" : plan->description.c_str();
}

haloconv_status haloconv_plan_run(const haloconv_plan* plan, const haloconv_arguments* arguments) {
  return guarded([&] { plan_in(plan).run(api::read(arguments)); });
}

haloconv_status haloconv_plan_run_until(const haloconv_plan* plan, const haloconv_arguments* arguments,
                                        const volatile int* stop) {
  return guarded([&] {
    if (stop == nullptr) core::refuse("stop is null: it must point to a flag");
    const haloconv::cpu::Interruptible interruptible([stop] { return __atomic_load_n(stop, __ATOMIC_RELAXED) != 0; });
    plan_in(plan).run(api::read(arguments));
  });
}

uint64_t haloconv_plan_packed_filter_bytes(const haloconv_plan* plan) {
  return plan == nullptr ? 0 : plan->plan.packed_filter_bytes();
}

haloconv_status haloconv_plan_pack_filter(const haloconv_plan* plan, const void* w, void* packed, uint64_t packed_bytes,
                                          void* stream) {
  return guarded([&] { plan_in(plan).pack_filter(w, packed, packed_bytes, stream); });
}

haloconv_status haloconv_find(const haloconv_problem* problem, const haloconv_options* options,
                              const haloconv_search* search, const haloconv_candidate* const** candidates) {
  return guarded([&] {
    if (candidates != nullptr) *candidates = nullptr;
    const auto findings = haloconv::tuning::find(api::read(problem), api::read(options), api::read(search));
    thread_local CandidateList list;
    if (candidates != nullptr) *candidates = list.hold(findings);
  });
}

uint64_t haloconv_compile_count() { return haloconv::cuda::compile_count(); }
