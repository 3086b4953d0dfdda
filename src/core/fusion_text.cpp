#include "core/fusion_text.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/rank.hpp"
#include "core/text.hpp"

namespace haloconv::core {
namespace {

using PadModes = std::array<PadMode, 3>;

constexpr std::array<std::string_view, 6> kActivations{"none", "relu", "leaky_relu", "silu", "gelu", "gelu_tanh"};
constexpr std::array<std::string_view, 4> kPadModes{"zeros", "replicate", "reflect", "circular"};
constexpr std::array<std::string_view, 3> kScalings{"none", "channel", "sample"};
constexpr std::array<std::string_view, 3> kNorms{"none", "rms", "l2"};
constexpr double kUsualSlope = 0.01;

Activation read_activation(const Values& values, std::string_view key, std::string_view slope_key) {
  const auto kind = static_cast<ActivationKind>(parse_word(key, values.text(key, "none"), kActivations));
  return {kind, values.real(slope_key, kind == ActivationKind::leaky_relu ? kUsualSlope : 0)};
}

PadModes read_pad_modes(const Values& values, std::string_view key, int rank) {
  const auto words = split(values.text(key, "zeros"), '/');
  PadModes modes{};
  for (int i = 0; i < rank; ++i) {
    modes[3 - rank + i] = static_cast<PadMode>(parse_word(key, words[words.size() == 1 ? 0 : i], kPadModes));
  }
  return modes;
}

std::string text(const PadModes& modes, int rank) {
  std::string words(name(modes[3 - rank]));
  if (std::count(modes.end() - rank, modes.end(), modes[2]) == rank) return words;
  for (int axis = 4 - rank; axis < 3; ++axis) words += fmt::format("/{}", name(modes[axis]));
  return words;
}

}  // namespace

std::string_view name(ActivationKind kind) { return kActivations.at(static_cast<std::size_t>(kind)); }
std::string_view name(PadMode mode) { return kPadModes.at(static_cast<std::size_t>(mode)); }

void read_fusions(const Values& values, Problem& problem) {
  InputFusion& input = problem.on_input;
  input.scaling = static_cast<Scaling>(parse_word("scaling", values.text("scaling", "none"), kScalings));
  input.activation = read_activation(values, "input_activation", "input_slope");
  auto factors = values.list("upsample");
  if (factors.size() == 1) factors.assign(problem.rank, Index{factors[0]});
  set_axes(input.upsample, factors);
  input.join_channels = values.integer("join_channels", 0);
  input.join_front[3 - problem.rank] = values.integer("join_depth", 0);
  input.pad_mode = read_pad_modes(values, "pad_mode", problem.rank);
  input.pad_mode_end = read_pad_modes(values, values.has("pad_mode_end") ? "pad_mode_end" : "pad_mode", problem.rank);
  problem.on_output = {values.flag("residual"), read_activation(values, "activation", "slope"), values.flag("moments")};
  problem.on_output.norm = {static_cast<OutputNorm::Kind>(parse_word("norm", values.text("norm", "none"), kNorms)),
                            values.real("eps", 0), values.real("factor", 1)};
  problem.on_output.sums = values.flag("sums");
}

std::string fusion_words(const Problem& problem) {
  std::string words;
  const auto add = [&](std::string_view key, const auto& value) { words += fmt::format(" {}={}", key, value); };
  const auto add_activation = [&](std::string_view key, std::string_view slope_key, const Activation& activation) {
    if (activation) add(key, name(activation.kind));
    if (activation.kind == ActivationKind::leaky_relu && activation.slope != kUsualSlope) {
      add(slope_key, activation.slope);
    }
  };
  const InputFusion& input = problem.on_input;
  if (input.scaling != Scaling::none) add("scaling", kScalings.at(static_cast<std::size_t>(input.scaling)));
  add_activation("input_activation", "input_slope", input.activation);
  if (input.upsample != Axes{1, 1, 1}) add("upsample", join_sizes(in_rank(input.upsample, problem.rank)));
  if (input.join_channels != 0) add("join_channels", input.join_channels);
  if (input.join_front != Axes{}) add("join_depth", input.join_front[3 - problem.rank]);
  if (input.pad_mode != PadModes{}) add("pad_mode", text(input.pad_mode, problem.rank));
  if (input.pad_mode_end != input.pad_mode) add("pad_mode_end", text(input.pad_mode_end, problem.rank));
  if (problem.on_output.residual) add("residual", 1);
  if (const OutputNorm& norm = problem.on_output.norm) {
    add("norm", kNorms.at(static_cast<std::size_t>(norm.kind))), add("eps", norm.eps);
    if (norm.factor != 1) add("factor", norm.factor);
  }
  add_activation("activation", "slope", problem.on_output.activation);
  if (problem.on_output.moments) add("moments", 1);
  if (problem.on_output.sums) add("sums", 1);
  return words;
}

}  // namespace haloconv::core
