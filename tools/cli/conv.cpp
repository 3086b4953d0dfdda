#include <atomic>
#include <cmath>

#include "checking/memory.hpp"
#include "checking/parallel.hpp"
#include "cli/cases.hpp"
#include "cli/conv_arrays.hpp"
#include "core/rank.hpp"
#include "core/text.hpp"
#include "formats/files.hpp"
#include "plan/devices.hpp"

namespace haloconv::cli {
namespace {

using checking::Memory;
using core::DType;
using core::Index;
using core::Tensor;
using core::View;

// Calls visit(offset in the file, offset in the view) for each element, on all cores.
template <class Visit>
void for_each_element(const View& view, bool fortran_order, const Visit& visit) {
  core::Strides in_file{};
  Index stride = 1;
  for (int i = 0; i < 5; ++i) {
    const int axis = fortran_order ? i : 4 - i;
    in_file[axis] = stride;
    stride *= view.sizes[axis];
  }
  const Index width = view.sizes[4];
  if (view.elements() == 0) return;
  checking::for_each_range(view.elements() / width, 1 + 16384 / width, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      Index rest = row, file = 0, memory = 0;
      for (int axis = 3; axis >= 0; rest /= view.sizes[axis--]) {
        file += rest % view.sizes[axis] * in_file[axis];
        memory += rest % view.sizes[axis] * view.strides[axis];
      }
      for (Index i = 0; i < width; ++i) visit(file + i * in_file[4], memory + i * view.strides[4]);
    }
  });
}

Memory upload(NamedArray array, const View& view, DType dtype, int device) {
  std::string bytes(view.span() * core::size_of(dtype), '\0');
  std::atomic<double> too_large = 0;
  for_each_element(view, array.fortran_order, [&](Index file, Index memory) {
    const double value = array.at(file);
    core::store_element(dtype, bytes.data(), memory, value);
    constexpr double kFitsEveryType = 65504;
    if (std::abs(value) <= kFitsEveryType || !std::isfinite(value)) return;
    if (std::isinf(core::load_element(dtype, bytes.data(), memory))) too_large = value;
  });
  if (too_large != 0) {
    core::refuse("{} holds {}, which overflows {}: choose a wider --dtype", array.origin, too_large.load(),
                 name(dtype));
  }
  Memory memory(device, std::ssize(bytes));
  memory.upload(bytes.data(), std::ssize(bytes));
  return memory;
}

// NumPy has no bf16, and float32 holds it exactly.
DType saved_type(DType dtype) { return dtype == DType::bf16 ? DType::f32 : dtype; }

std::string download(const Memory& memory, const View& view, DType dtype) {
  std::string bytes(memory.size(), '\0'), saved(view.elements() * core::size_of(saved_type(dtype)), '\0');
  memory.download(bytes.data(), memory.size());
  for_each_element(view, false, [&](Index file, Index offset) {
    core::store_element(saved_type(dtype), saved.data(), file, core::load_element(dtype, bytes.data(), offset));
  });
  return saved;
}

// Rounding that no flag asked for is worth a word.
void mention_narrowing(const ConvOptions& options, const NamedArray& array, DType dtype) {
  if (options.keys.at("dtype").empty() && array.kind == 'f' && array.item_bytes > core::size_of(dtype)) {
    fmt::print(stderr, "haloconv: {} is {}, and is rounded to {} like the input; --dtype chooses\n", array.origin,
               array.type_name(), name(dtype));
  }
}

std::string compute(const ConvOptions& options, ConvArrays& arrays, const plan::Plan& plan) {
  const core::Problem& problem = plan.problem();
  std::vector<Memory> inputs;
  const auto add = [&](std::optional<NamedArray>& array, const View& view) {
    mention_narrowing(options, *array, problem.dtype);
    return inputs.emplace_back(upload(std::move(*array), view, problem.dtype, plan.device())).data();
  };
  const auto add_if_read = [&](std::optional<NamedArray>& array, Tensor tensor) {
    return core::reads(problem.pass, tensor) ? add(array, core::view_of(problem, tensor)) : nullptr;
  };
  const View view = checking::output_view(problem);
  const Memory output(plan.device(), view.span() * core::size_of(problem.dtype));
  const Memory workspace(plan.device(), plan.choice().workspace_bytes);
  plan.run({.x = add_if_read(arrays.x, Tensor::x),
            .w = add_if_read(arrays.w, Tensor::w),
            .y = add_if_read(arrays.y, Tensor::y),
            .bias = arrays.bias ? add(arrays.bias, core::adjacent(problem.k)) : nullptr,
            .output = output.data(),
            .workspace = workspace.data(),
            .workspace_bytes = static_cast<std::uint64_t>(workspace.size()),
            .fused = {.residual = arrays.residual ? add(arrays.residual, view) : nullptr}});
  return download(output, view, problem.dtype);
}

}  // namespace

int run(const ConvOptions& options) {
  ConvArrays arrays = read_conv_arrays(options);
  check_output("--output", options.output, options);
  const core::Problem& problem = arrays.problem;
  const int device = device_of(options);
  checking::require_fit(problem, 0, device);
  const plan::Plan plan(problem, {device, options.threads, constraints_of(options)});
  const std::string data = compute(options, arrays, plan);

  const std::vector<Index> shape = problem.pass == core::Pass::bias_gradient
                                       ? std::vector{problem.k}
                                       : core::in_rank(checking::output_view(problem).sizes, problem.rank);
  const Index item_bytes = core::size_of(saved_type(problem.dtype));
  formats::write_file(options.output, {formats::npy_header(shape, item_bytes), data});

  fmt::print(stderr, "haloconv: ran {} in {} on {}, {} tensor cores; wrote {}, float{} of shape {}\n",
             to_text(plan.choice().config), name(problem.dtype),
             describe(plan::describe_device(device, options.threads)), plan.choice().tensor_cores ? "with" : "without",
             options.output, 8 * item_bytes, formats::shape_text(shape));
  if (options.json) {
    Record record{{"problem", to_text(problem)}};
    append(record, record_of(plan.choice()));
    append(record, {{"device", plan::device_text(device)}, {"output", options.output}, {"shape", shape}});
    fmt::print("{}\n", to_json(record));
  }
  return kDone;
}

}  // namespace haloconv::cli
