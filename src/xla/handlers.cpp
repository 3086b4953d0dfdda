// The custom call behind haloconv.jax. It reads a pass's two inputs, in the order x, w, y, and writes its output and a
// workspace. Its one attribute is the problem as text, so an executable needs nothing of the process that traced it.
#include <limits>
#include <map>
#include <mutex>
#include <tuple>

#include "api/boundary.hpp"
#include "core/precision.hpp"
#include "core/problem_text.hpp"
#include "cuda/per_process.hpp"
#include "haloconv/xla.h"
#include "plan/devices.hpp"
#include "plan/peer_model.hpp"
#include "plan/plan.hpp"
#include "plan/recall.hpp"
#include "xla/ffi.hpp"

namespace haloconv::xla {
namespace {

constexpr std::uint64_t kNoLimit = std::numeric_limits<std::uint64_t>::max();

// In JAX, TF32 is a permission.
core::Problem problem_of(std::string_view text) {
  core::Problem problem = core::parse_problem(text);
  validate(problem);
  if (problem.dtype == core::DType::tf32) {
    problem.dtype = core::float32_math(true, problem.c / problem.groups, problem.k / problem.groups);
  }
  return problem;
}

std::shared_ptr<const plan::Plan> plan_for(std::string_view text, int device, std::uint64_t workspace_limit) {
  constexpr std::size_t kMostPlans = 4096;
  using Key = std::tuple<std::string, int, std::uint64_t>;
  struct Plans {
    std::mutex mutex;
    std::map<Key, std::shared_ptr<const plan::Plan>> by_key;
  };
  Plans& plans = cuda::per_process<Plans>();
  const Key key(text, device, workspace_limit);
  std::unique_lock lock(plans.mutex);
  if (const auto found = plans.by_key.find(key); found != plans.by_key.end()) return found->second;
  lock.unlock();
  const auto made = std::make_shared<const plan::Plan>(problem_of(text), plan::Options{device, 0, {workspace_limit}});
  lock.lock();
  if (plans.by_key.size() == kMostPlans) plans.by_key.clear();
  return plans.by_key[key] = made;
}

void run(const CallFrame& frame, int device, void* stream) {
  if (frame.args.size != 2 || frame.rets.size != 2 || frame.attrs.size != 1) {
    core::refuse("the custom call must have two operands, two results and one attribute, as haloconv.jax makes it");
  }
  const auto& attribute = *static_cast<const Text*>(frame.attrs.attrs[0]);
  const std::string_view text(attribute.ptr, attribute.len);
  const Buffer& workspace = *frame.rets.buffers[1];
  const auto workspace_bytes = static_cast<std::uint64_t>(workspace.dims[0]);
  std::shared_ptr<const plan::Plan> plan = plan_for(text, device, kNoLimit);
  // The executable may have been made for another card, or before a search.
  if (static_cast<std::uint64_t>(plan->choice().workspace_bytes) > workspace_bytes) {
    plan = plan_for(text, device, workspace_bytes);
  }
  const void *first = frame.args.buffers[0]->data, *second = frame.args.buffers[1]->data;
  const core::Pass pass = plan->problem().pass;
  plan->run(core::Arguments{.x = pass == core::Pass::data_gradient ? nullptr : first,
                            .w = pass == core::Pass::forward         ? second
                                 : pass == core::Pass::data_gradient ? first
                                                                     : nullptr,
                            .y = pass == core::Pass::forward ? nullptr : second,
                            .output = frame.rets.buffers[0]->data,
                            .workspace = workspace.data,
                            .workspace_bytes = workspace_bytes,
                            .stream = stream});
}

Error* handle(const CallFrame& frame, bool on_gpu) {
  if (frame.extension_start != nullptr && frame.extension_start->type == kMetadataExtension) {
    Metadata& metadata = *reinterpret_cast<MetadataExtension*>(frame.extension_start)->metadata;
    metadata.api_version = {sizeof(Version), nullptr, kMajorVersion, kMinorVersion};
    metadata.traits = 0;  // A first run may compile, which a command buffer does not allow.
    return nullptr;
  }
  Query<std::int32_t> device{.ctx = frame.ctx, .answer = plan::kCpuDevice};
  Query<void*> stream{.ctx = frame.ctx};
  if (Error* error = on_gpu ? frame.api->get_device(&device) : nullptr) return error;
  if (Error* error = on_gpu ? frame.api->get_stream(&stream) : nullptr) return error;
  if (api::guarded([&] { run(frame, device.answer, stream.answer); }) == HALOCONV_OK) return nullptr;
  NewError error{sizeof(NewError), nullptr, api::last_error, kInternalError};
  return frame.api->create_error(&error);
}

// The bytes of workspace, or -1 if the pass is better left to XLA.
std::int64_t prepare(const char* text, int device, bool may_pass_on) {
  if (may_pass_on && device != plan::kCpuDevice) {
    const core::Problem problem = problem_of(text);
    const auto gpu = std::get<core::Gpu>(plan::describe_device(device));
    const plan::Choice choice = plan::recall_or_choose(problem, gpu, {}, plan::Verdicts::needed);
    if (!plan::reason_to_pass_on(problem, choice, gpu, 0).empty()) return -1;
  }
  return plan_for(text, device, kNoLimit)->choice().workspace_bytes;
}

}  // namespace
}  // namespace haloconv::xla

namespace xla = haloconv::xla;

void* haloconv_xla_cpu(void* frame) { return xla::handle(*static_cast<xla::CallFrame*>(frame), false); }
void* haloconv_xla_cuda(void* frame) { return xla::handle(*static_cast<xla::CallFrame*>(frame), true); }

haloconv_status haloconv_xla_prepare(const char* problem, int32_t device, int32_t may_pass_on,
                                     int64_t* workspace_bytes) {
  return haloconv::api::guarded([&] { *workspace_bytes = xla::prepare(problem, device, may_pass_on != 0); });
}
