#include "cudnn_shim/descriptors.hpp"

#include "cudnn_shim/backend_names.hpp"

namespace haloconv::cudnn {
namespace {

template <class From, class To>
void assign(std::vector<To>& to, std::int64_t count, const void* values) {
  const auto* first = static_cast<const From*>(values);
  to.assign(first, first + count);
}

Descriptor::Value numbers_of(int type, std::int64_t count, const void* values) {
  using namespace backend;
  Descriptor::Value value;
  switch (type) {
    case kBooleanType: assign<unsigned char>(value.integers, count, values); break;
    case kDataType:
    case kModeType:
    case kNanType:
    case kPointwiseModeType:
    case kReorderingType: assign<int>(value.integers, count, values); break;
    case kInt64Type:
    case kPointerType: assign<std::int64_t>(value.integers, count, values); break;
    case kFloatType: assign<float>(value.reals, count, values); break;
    case kDoubleType: assign<double>(value.reals, count, values); break;
    default: break;
  }
  return value;
}

}  // namespace

void Descriptors::create(void* handle, int kind) {
  const std::lock_guard lock(mutex_);
  by_handle_[handle] = {.kind = kind};
}

void Descriptors::destroy(void* handle) {
  const std::lock_guard lock(mutex_);
  by_handle_.erase(handle);
}

void Descriptors::set(void* handle, int attribute, int type, std::int64_t count, const void* values) {
  if (values == nullptr || count < 0) count = 0;
  Descriptor::Value value = numbers_of(type, count, values);
  std::shared_ptr<const Descriptor> graph;
  // Parts are copied, since a program may destroy them once they are set.
  for (std::int64_t index = 0; type == backend::kDescriptorType && index < count; ++index) {
    const auto& part =
        value.parts.emplace_back(std::make_shared<const Descriptor>(copy_of(static_cast<void* const*>(values)[index])));
    graph = part->graph == nullptr && part->kind == backend::kGraph ? part : part->graph;
  }
  const std::lock_guard lock(mutex_);
  const auto found = by_handle_.find(handle);
  if (found == by_handle_.end()) return;
  found->second.attributes[attribute] = std::move(value);
  const bool leads_to_graph = attribute == backend::kEngineGraph || attribute == backend::kHeuristicGraph ||
                              attribute == backend::kConfigEngine || attribute == backend::kPlanConfig;
  if (leads_to_graph) found->second.graph = std::move(graph);
}

void Descriptors::derive(void* source, std::span<void* const> handles) {
  const std::lock_guard lock(mutex_);
  const auto from = by_handle_.find(source);
  for (void* handle : handles) {
    const auto to = by_handle_.find(handle);
    if (to == by_handle_.end()) continue;
    to->second = {.kind = to->second.kind, .graph = from != by_handle_.end() ? from->second.graph : nullptr};
  }
}

void Descriptors::note_tensor_cores(void* plan, bool used) {
  const std::lock_guard lock(mutex_);
  if (const auto found = by_handle_.find(plan); found != by_handle_.end()) found->second.uses_tensor_cores = used;
}

Descriptor Descriptors::copy_of(void* handle) {
  const std::lock_guard lock(mutex_);
  const auto found = by_handle_.find(handle);
  return found != by_handle_.end() ? found->second : Descriptor();
}

}  // namespace haloconv::cudnn
