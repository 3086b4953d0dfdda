#include "cudnn_shim/route.hpp"

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "api/structs.hpp"
#include "core/error.hpp"
#include "cuda/driver.hpp"
#include "cuda/per_process.hpp"
#include "cuda/program.hpp"
#include "cudnn_shim/copy.hpp"
#include "cudnn_shim/cudnn.hpp"
#include "cudnn_shim/scratch.hpp"
#include "plan/peer_model.hpp"
#include "tuning/finder.hpp"
#include "tuning/race.hpp"

namespace haloconv::cudnn {
namespace {

struct Races : tuning::Races {
  Races() : tuning::Races("shim", "cudnn") {}
};
std::atomic<bool> may_race = false;

// By PyTorch's rule. With no race, a short pass is taken in any case: its estimates are mostly those of a launch.
void require_lead(const haloconv_problem& given, int device) {
  constexpr double kShortMicroseconds = 20;
  std::string reason;
  try {
    const core::Problem problem = api::read(&given);
    const plan::Choice choice = plan::choice_for(problem, {.device = device});
    if (const auto times = cuda::per_process<Races>().find(problem, device)) {
      reason = times->leads() ? "" : "cuDNN was as fast, or faster, when both were timed";
    } else if (choice.microseconds > kShortMicroseconds) {
      reason = plan::reason_to_pass_on(problem, choice, cuda::gpu_at(device), 0);
    }
  } catch (const core::Error& error) {
    if (error.failure() != core::Failure::invalid_argument) throw;
    reason = error.what();
  }
  if (!reason.empty()) throw PassOn(reason);
}

// A plan, and the copies around it that give cuDNN's meanings. The convolution still rounds once.
class Route {
 public:
  Route(const Layer& layer, int device) : layer_(layer), device_(device) {
    const haloconv_problem problem = problem_of(layer);
    haloconv_options options = HALOCONV_OPTIONS_INIT;
    options.device = device;
    haloconv_plan* plan = nullptr;
    const haloconv_status status = haloconv_plan_create(&problem, &options, &plan);
    if (status == HALOCONV_INVALID_ARGUMENT) throw PassOn(haloconv_last_error());
    if (status != HALOCONV_OK) throw std::runtime_error(haloconv_last_error());
    plan_.reset(plan);

    const auto copy_of = [&](const Shape& shape, const Copy& copy) {
      return cuda::Program(device, copy_recipe(shape, layer.dtype, layer.align, copy));
    };
    if (layer.flipped) {
      flip_ = copy_of(layer.w, {.flip = true});
      core::Index span = 1;
      for (int axis = 0; axis < layer.w.axes; ++axis) span += (layer.w.sizes[axis] - 1) * layer.w.strides[axis];
      flipped_bytes_ = core::round_up(span * element_bytes(layer.dtype), Scratch::kAlignment);
    }
    if (layer.copies_z) copy_z_ = copy_of(layer.y, {});
    if (layer.activation != kernels::elementwise::Activation::none) {
      activate_ = copy_of(layer.y, {.activation = layer.activation});
    }
  }

  void run(const Call& call, void* stream) const {
    haloconv_arguments arguments = HALOCONV_ARGUMENTS_INIT;
    arguments.alpha = call.alpha;
    arguments.beta = call.beta;
    arguments.workspace_bytes = haloconv_plan_workspace_bytes(plan_.get());
    const Scratch scratch(flipped_bytes_ + arguments.workspace_bytes, call.workspace, call.workspace_bytes, device_,
                          stream);
    const auto copy = [&](const std::optional<cuda::Program>& program, const void* from, const void* to) {
      if (program) program->run({.image = from, .output = const_cast<void*>(to)}, stream);
    };

    // For a true convolution the plan reads, or writes, a flipped copy of the filter.
    const bool writes_filter = layer_.pass == HALOCONV_WEIGHT_GRADIENT;
    arguments.x = call.x;
    arguments.w = flip_ ? scratch.data() : call.w;
    arguments.y = call.y;
    arguments.bias = call.bias;
    arguments.output = const_cast<void*>(writes_filter                     ? arguments.w
                                         : layer_.pass == HALOCONV_FORWARD ? arguments.y
                                                                           : arguments.x);
    arguments.workspace = scratch.data() + flipped_bytes_;
    arguments.stream = stream;
    if (!writes_filter || arguments.beta != 0) copy(flip_, call.w, arguments.w);
    copy(copy_z_, call.z, call.y);

    const haloconv_status status = haloconv_plan_run(plan_.get(), &arguments);
    if (status == HALOCONV_INVALID_ARGUMENT) throw PassOn(haloconv_last_error());
    if (status != HALOCONV_OK) throw Spoiled(haloconv_last_error());
    try {
      if (writes_filter) copy(flip_, arguments.w, call.w);
      copy(activate_, call.y, call.y);
    } catch (const std::exception& error) {
      throw Spoiled(error.what());
    }
  }

 private:
  Layer layer_;
  int device_;
  std::unique_ptr<haloconv_plan, void (*)(haloconv_plan*)> plan_{nullptr, haloconv_plan_destroy};
  std::optional<cuda::Program> flip_, copy_z_, activate_;
  std::size_t flipped_bytes_ = 0;
};

// Both sides run the program's own call several times, so it must not read its output.
void race(const Layer& layer, const Call& call, int device, void* stream, const std::function<int()>& by_cudnn) try {
  constexpr int kCandidates = 4;
  const haloconv_problem given = problem_of(layer);
  const core::Problem problem = api::read(&given);
  Races& races = cuda::per_process<Races>();
  if (races.find(problem, device) || !tuning::could_win(problem, {.device = device})) return;
  const double cudnns = tuning::microseconds_a_call(device, stream, [&] { require(by_cudnn() == 0, "cuDNN failed"); });
  tuning::find(problem, {.device = device}, {.most_candidates = kCandidates});
  const Route route(layer, device);
  races.add(problem, device, {tuning::microseconds_a_call(device, stream, [&] { route.run(call, stream); }), cudnns});
} catch (const std::exception&) {
  // The estimates decide, then. If more than memory is amiss, the real call will say so.
}

// A route, or why there is none: a compile that failed is not tried at every call.
struct Entry {
  std::shared_ptr<const Route> route;
  std::exception_ptr refusal;
  bool follows_race = false;
};

class Routes {
 public:
  // With `race`, it runs that once for the layer, and decides anew.
  Entry find(const Layer& layer, int device, const std::function<void()>& race) {
    const Key key{device, layer};
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = entries_.find(key); found != entries_.end() && (found->second.follows_race || !race))
        return found->second;
    }
    if (race) race();
    Entry entry{.follows_race = static_cast<bool>(race)};
    try {
      require_lead(problem_of(layer), device);
      entry.route = std::make_shared<const Route>(layer, device);
    } catch (const std::exception&) {
      entry.refusal = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= kMostEntries) entries_.clear();
    return entries_[key] = entry;
  }

 private:
  // Sizes that change at every call must not grow it for ever. Kernels stay loaded, so planning again is quick.
  static constexpr std::size_t kMostEntries = 4096;
  using Key = std::pair<int, Layer>;
  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

int alignment_of(std::initializer_list<const void*> pointers) {
  std::uintptr_t bits = 16;
  for (const void* pointer : pointers) {
    require(pointer != nullptr, "a tensor is null");
    bits |= reinterpret_cast<std::uintptr_t>(pointer);
  }
  return static_cast<int>(bits & -bits);
}

}  // namespace

void allow_races() { may_race = true; }

void run(const Call& call, const std::function<int()>& by_cudnn) {
  Layer layer = call.layer;
  layer.copies_z = call.beta != 0 && call.z != nullptr && call.z != call.y;
  layer.align = alignment_of({call.x, call.w, call.y, layer.copies_z ? call.z : call.y});
  void* stream = nullptr;
  if (real()->cudnnGetStream(call.handle, &stream) != 0) throw PassOn("the handle is invalid");
  // cuDNN requires the handle's device to be the current one.
  int device = 0;
  if (cuda::driver().cuCtxGetDevice(&device) != cuda::api::kSuccess)
    throw PassOn("this thread has no CUDA context yet");

  std::function<void()> timing;
  if (may_race && call.beta == 0 && !cuda::is_capturing(stream))
    timing = [&] { race(layer, call, device, stream, by_cudnn); };
  const Entry entry = cuda::per_process<Routes>().find(layer, device, timing);
  if (entry.refusal) std::rethrow_exception(entry.refusal);
  entry.route->run(call, stream);
}

}  // namespace haloconv::cudnn
