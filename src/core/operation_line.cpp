#include "core/operation_line.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/fusion_text.hpp"
#include "core/problem_text.hpp"
#include "core/text.hpp"

namespace haloconv::core {
namespace {

using Names = std::vector<std::string_view>;

template <class Enum>
Names names_up_to(Enum last) {
  Names names;
  for (int value = 0; value <= static_cast<int>(last); ++value) names.push_back(name(static_cast<Enum>(value)));
  return names;
}

Names names_of(DType) { return names_up_to(DType::f64); }
Names names_of(NormKind) { return names_up_to(kLastNormKind); }
Names names_of(ActivationKind) { return names_up_to(ActivationKind::gelu_tanh); }
Names names_of(Mapping) { return names_up_to(Mapping::linear); }
Names names_of(Combine) { return names_up_to(Combine::divide); }

// Both directions go through these, so that no field is written and not read. A `field` sees a key and its member.
template <class Field>
void for_each_field(Norm& norm, const Field& field) {
  constexpr std::array kStrides{"x_strides", "y_strides", "residual_strides", "dx_strides", "dresidual_strides"};
  field("kind", norm.kind), field("dtype", norm.dtype), field("rank", norm.rank), field("sizes", norm.sizes);
  field("groups", norm.groups), field("eps", norm.eps), field("factor", norm.factor);
  field("activation", norm.activation.kind), field("slope", norm.activation.slope);
  field("weight", norm.weight), field("bias", norm.bias), field("residual", norm.residual);
  field("per_sample", norm.per_sample), field("narrow_parameters", norm.narrow_parameters);
  field("moments", norm.moments), field("updates_running", norm.updates_running);
  field("saved", norm.saved), field("narrow_saved", norm.narrow_saved);
  field("fp8", norm.fp8), field("y_scale", norm.y_scale), field("factors", norm.factors), field("sums", norm.sums);
  field("dx", norm.gradients.x), field("dweight", norm.gradients.weight), field("dbias", norm.gradients.bias);
  field("dresidual", norm.gradients.residual), field("dx_sum", norm.gradients.x_sum), field("align", norm.align);
  for (int tensor = 0; tensor < kNormTensors; ++tensor) field(kStrides.at(tensor), norm.strides[tensor]);
}

template <class Field>
void for_each_field(Copy& copy, const Field& field) {
  field("x_type", copy.x_type), field("y_type", copy.y_type), field("mapping", copy.mapping);
  field("gradient", copy.gradient), field("combine", copy.combine), field("fill", copy.fill);
  Index count = std::ssize(copy.axes);
  field("align", copy.align), field("axes", count);
  copy.axes.resize(std::clamp<Index>(count, 0, kMostCopyAxes));
  for (std::size_t i = 0; i < copy.axes.size(); ++i) {
    CopyAxis& axis = copy.axes[i];
    const auto of_axis = [&](std::string_view key, auto& member) { field(fmt::format("{}.{}", i, key), member); };
    bool is_mapped = axis.map.has_value();
    of_axis("x_size", axis.x_size), of_axis("y_size", axis.y_size), of_axis("x_stride", axis.x_stride);
    of_axis("x2_stride", axis.x2_stride), of_axis("y_stride", axis.y_stride), of_axis("mapped", is_mapped);
    if (!is_mapped) continue;
    AxisMap& map = axis.map ? *axis.map : axis.map.emplace();
    of_axis("pad", map.pad), of_axis("step", map.step), of_axis("offset", map.offset);
    of_axis("divisor", map.divisor), of_axis("scale", map.scale), of_axis("centred", map.centred);
  }
}

template <class Field>
void for_each_field(Pool& pool, const Field& field) {
  field("max", pool.is_max), field("gradient", pool.gradient), field("dtype", pool.dtype);
  field("channels_last", pool.channels_last), field("n", pool.n), field("c", pool.c), field("input", pool.input);
  field("window", pool.window), field("stride", pool.stride), field("pad", pool.pad);
  field("rounds_up", pool.rounds_up), field("counts_padding", pool.counts_padding);
}

template <class T>
std::string text_of(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return std::string(names_of(value).at(static_cast<std::size_t>(value)));
  } else if constexpr (std::is_arithmetic_v<T>) {
    return fmt::format("{}", +value);
  } else {
    return join_sizes(value);
  }
}

template <class T>
T value_of(const Setting& setting) {
  const std::vector<Setting> alone{setting};
  const Values values(alone, setting.key);
  if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(parse_word(setting.key, setting.value, names_of(T{})));
  } else if constexpr (std::is_floating_point_v<T>) {
    return values.real(setting.key, 0);
  } else if constexpr (std::is_arithmetic_v<T>) {
    const Index number = values.integer(setting.key, 0);
    if (static_cast<Index>(static_cast<T>(number)) != number)
      refuse("{} is {}: it is out of range", setting.key, number);
    return static_cast<T>(number);
  } else {
    const std::vector<Index> numbers = values.list(setting.key);
    T list{};
    if (numbers.size() != list.size())
      refuse("{} is {}: it must have {} numbers", setting.key, quote(setting.value), list.size());
    std::ranges::copy(numbers, list.begin());
    return list;
  }
}

template <class Kind>
std::string line_of(std::string line, Kind operation) {
  for_each_field(operation, [&]<class T>(std::string_view key, const T& value) {
    if (std::is_same_v<T, DType> || std::is_same_v<T, NormKind> || value != T{})
      line += fmt::format(" {}={}", key, text_of(value));
  });
  return line;
}

template <class Kind>
Kind parse(std::string_view words) {
  std::vector<Setting> settings = settings_of(words);
  Kind operation;
  for_each_field(operation, [&]<class T>(std::string_view key, T& value) {
    const auto setting = std::ranges::find(settings, key, &Setting::key);
    value = setting == settings.end() ? T{} : value_of<T>(*setting);
    if (setting != settings.end()) settings.erase(setting);
  });
  if (!settings.empty()) refuse("the key {} is unknown or repeated", quote(settings.front().key));
  validate(operation);
  return operation;
}

}  // namespace

std::string operation_line(const Operation& operation) {
  if (const auto* norm = std::get_if<Norm>(&operation)) return line_of("norm", *norm);
  if (const auto* copy = std::get_if<Copy>(&operation)) return line_of("copy", *copy);
  if (const auto* pool = std::get_if<Pool>(&operation)) return line_of("pool", *pool);
  return operation_text(operation);
}

Operation parse_operation_line(std::string_view line) {
  const std::string_view kind = line.substr(0, line.find(' ')), words = line.substr(kind.size());
  if (kind == "norm") return parse<Norm>(words);
  if (kind == "copy") return parse<Copy>(words);
  if (kind == "pool") return parse<Pool>(words);
  return parse_problem(line);
}

}  // namespace haloconv::core
