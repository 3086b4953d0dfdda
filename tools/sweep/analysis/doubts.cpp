#include "sweep/analysis/doubts.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "sweep/analysis/block.hpp"
#include "sweep/source/spec.hpp"

namespace haloconv::sweep {
namespace {

const Buffer* buffer_of(const Workload& workload, const Input& input) {
  const auto found = std::ranges::find(workload.buffers, input.name, &Buffer::name);
  return found == workload.buffers.end() ? nullptr : &*found;
}

std::string doubt_about_buffers(const Program& program, const Trace& trace, const Workload& workload) {
  for (std::size_t at = 0; at < program.inputs.size(); ++at) {
    const Input& input = program.inputs[at];
    const bool is_open = trace.is_incomplete || (trace.unbounded_arrays & bit_of_input(at)) != 0;
    const Buffer* const buffer = buffer_of(workload, input);
    // Only arguments that disagree reach thousands of bytes for each element of the problem.
    const bool is_vast =
        buffer != nullptr && buffer->bytes > std::max(std::int64_t{4} << 30, 4096 * workload.side * workload.side);
    if (!(is_open || is_vast) || !input.is_pointer() || is_size_given(program, input)) continue;
    return fmt::format("the trace could not bound {}; give its \"size\" in a spec", input.name);
  }
  for (const Access& access : trace.accesses) {
    const Input& input = program.inputs[access.input];
    const Buffer* const buffer = buffer_of(workload, input);
    if (buffer == nullptr || (access.origins & origin::kUnknown) != 0 || access.count < 1) continue;
    const auto bytes = static_cast<double>(buffer->bytes - buffer->lead_bytes),
               element = static_cast<double>(input.element_bytes);
    if (access.address + access.bytes <= bytes) continue;
    return fmt::format(
        "line {} reaches element {:.0f} of {}, which has {:.0f}; give \"arguments\" that agree in a spec",
        access.site->line, access.address / element, input.name, bytes / element);
  }
  return "";
}

Value as_list(const Dim& dim) {
  return dim[1] * dim[2] == 1 ? Value(dim[0])
                              : Value::list(std::vector<Value>(dim.begin(), dim.end() - (dim[2] == 1 ? 1 : 0)));
}

}  // namespace

std::string doubt_about(const Program& program, const Guess& guess, const std::vector<Trace>& traces,
                        const Workload& workload) {
  const Value& spec = program.kernel.spec;
  const Candidate& launch = workload.candidates[0];
  if (!spec["doubt"].is_null())
    return to_plain_text(spec["doubt"]) + " (when that is done, delete the spec's \"doubt\")";
  std::string objection = launch.objection.empty() ? guess.doubt_about_block : launch.objection;
  for (const Trace& trace : traces) objection = objection.empty() ? objection_in(trace) : objection;
  if (!objection.empty()) {
    return fmt::format(R"(with block {}, {}; give "block" and "arguments" in a spec)", text_of(launch.block),
                       objection);
  }
  for (const Trace& trace : traces) {
    if (std::string doubt = doubt_about_buffers(program, trace, workload); !doubt.empty()) return doubt;
  }
  // Whoever gives the grid has seen the launch, and the checks of `run` remain.
  if (!spec["grid"].is_null() || !spec["threads"].is_null()) return "";
  const auto remedy = [](const std::string& doubt) { return doubt + R"(; give "arguments" and "threads" in a spec)"; };
  bool stores = false;
  for (const Trace& trace : traces) {
    if (trace.wide_shift != nullptr)
      return remedy(fmt::format("line {} shifts by more than its type's width", trace.wide_shift->line));
    if (trace.stray != nullptr)
      return remedy(fmt::format("line {} follows a pointer that is not an input", trace.stray->line));
    stores |= std::ranges::any_of(trace.accesses, &Access::is_store) || trace.stores_to_variable;
  }
  if (!stores) return remedy("no traced thread writes a result");
  if (guess.racing_input >= 0)
    return remedy("two blocks write to one place of " + program.inputs[guess.racing_input].name);
  const auto draws_work = [](const Trace& trace) { return trace.work.atomics > 0 && trace.has_open_loop; };
  if (!program.reads(ptx::kBlockIndex) && std::ranges::any_of(traces, draws_work))
    return R"(its blocks may draw their work from a counter; give "grid" in a spec)";
  const bool is_starved = volume(launch.grid) == 1 && 4 * volume(guess.extent) < static_cast<double>(workload.side);
  return is_starved && program.reads(ptx::kBlockIndex) ? remedy("the guessed sizes fill only one block") : "";
}

Value as_spec(const Program& program, const Guess& guess, const Workload& workload) {
  Value spec = program.kernel.spec;
  const auto offer = [&](const char* key, const Value& value) {
    if (spec[key].is_null()) spec.set(key, value);
  };
  if (!workload.doubt.empty()) offer("doubt", workload.doubt);
  offer("side", workload.side);
  const std::vector<std::string> arguments = split_instance(program.kernel.expression).arguments;
  if (!arguments.empty()) offer("template", Value::list({arguments.begin(), arguments.end()}));
  offer("block", as_list(workload.candidates[0].block));
  // Where the kernel checks its bounds, the grid follows the arguments.
  if (std::ranges::count(guess.is_bounded, false) > 0 && spec["grid"].is_null())
    offer("threads", as_list(guess.extent));
  for (std::size_t at = 0; at < program.inputs.size(); ++at) {
    const Input& input = program.inputs[at];
    const Buffer* const buffer = buffer_of(workload, input);
    if (!spec_of(program, input).is_null() || (!input.is_number() && buffer == nullptr)) continue;
    Value value = input.is_number() ? workload.inputs[input.name] : Value::object();
    if (input.is_pointer()) value.set("size", (buffer->bytes - buffer->lead_bytes) / input.element_bytes);
    if (!input.is_number() && buffer->fill != Fill::centred)
      value.set("fill", guess.supplies[at].counts_up ? "index" : "random");
    const char* const group = program.holders[input.holder].symbol.empty() ? "arguments" : "symbols";
    spec.set(group, Value(spec[group]).set(input.name, value));
  }
  return spec;
}

}  // namespace haloconv::sweep
