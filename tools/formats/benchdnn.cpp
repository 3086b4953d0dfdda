#include <algorithm>
#include <map>
#include <optional>

#include "formats/readers.hpp"

namespace haloconv::formats {
namespace {

using core::Index;
using Fields = std::map<std::string, Index, std::less<>>;

constexpr std::string_view kDigits = "0123456789";

// The length of the key that a descriptor's rest starts with, or 0.
std::size_t key_length(std::string_view rest) {
  if (rest.starts_with('g')) return 1;
  if (rest.starts_with("mb") || rest.starts_with("ic") || rest.starts_with("oc")) return 2;
  return rest.size() >= 2 && contains("iokspd", rest.substr(0, 1)) && contains("dhw", rest.substr(1, 1)) ? 2 : 0;
}

// Returns the name.
std::string read_fields(std::string_view rest, Fields& fields) {
  while (!rest.empty() && rest[0] != 'n') {
    if (rest[0] == '_') {
      rest.remove_prefix(1);
      continue;
    }
    const std::string key(rest.substr(0, key_length(rest)));
    if (key.empty()) {
      core::refuse("{} starts with no key of benchdnn: g, mb, ic, oc, n, or one of i o k s p d and one of d h w",
                   core::quote(rest));
    }
    rest.remove_prefix(key.size());
    const std::string_view digits = rest.substr(0, rest.find_first_not_of(kDigits));
    if (digits.empty()) core::refuse("{} is followed by {}: it needs a number", key, core::quote(rest));
    fields[key] = core::parse_integer(key, digits);
    rest.remove_prefix(digits.size());
  }
  return std::string(rest.substr(rest.empty() ? 0 : 1));
}

std::optional<Index> field(const Fields& fields, const std::string& key) {
  const auto found = fields.find(key);
  return found == fields.end() ? std::nullopt : std::optional(found->second);
}

Index required(const Fields& fields, const std::string& key) {
  const auto value = field(fields, key);
  if (!value) core::refuse("{} is missing", key);
  if (*value == 0) core::refuse("{} is 0: it must be at least 1", key);
  return *value;
}

struct Axis {
  Index input, filter, stride, dilation, pad, pad_end;
};

// Nothing if the descriptor leaves this axis at its defaults.
std::optional<Axis> read_axis(const Fields& fields, char axis) {
  const auto key = [&](char kind) { return std::string{kind, axis}; };
  const auto value = [&](char kind, Index otherwise) { return field(fields, key(kind)).value_or(otherwise); };
  if ((value('i', 0) | value('k', 0) | value('o', 0) | value('d', 0) | value('p', 0)) == 0 && value('s', 1) == 1) {
    return std::nullopt;
  }
  using Wide = __int128;
  const Index input = required(fields, key('i')), filter = required(fields, key('k'));
  const Index stride = fields.contains(key('s')) ? required(fields, key('s')) : 1;
  const auto narrow = [&](Wide wide) {
    if (wide != static_cast<Index>(wide)) core::refuse("the sizes along {} overflow 64 bits", axis);
    return static_cast<Index>(wide);
  };
  const Index dilation = narrow(Wide{value('d', 0)} + 1);
  const Wide extent = narrow(Wide{filter - 1} * dilation + 1);
  Wide output = value('o', 0), pad = value('p', 0);
  const bool output_is_given = output > 0;
  if (!output_is_given) output = narrow((input - extent + 2 * pad) / stride + 1);
  if (output < 1) core::refuse("{} is {}: the dilated filter must fit the padded input", key('k'), filter);
  const Wide both_sides = (output - 1) * stride - input + extent;
  if (output_is_given && !fields.contains(key('p'))) pad = both_sides / 2;
  return Axis{input, filter, stride, dilation, narrow(pad), narrow(both_sides - pad)};
}

// Depth alone means a cube, and height alone a square.
std::vector<Axis> read_axes(const Fields& fields) {
  const auto d = read_axis(fields, 'd'), h = read_axis(fields, 'h'), w = read_axis(fields, 'w');
  if (d && h.has_value() != w.has_value())
    core::refuse("{} is missing: give depth alone, or all three axes", h ? "iw" : "ih");
  if (d) return {*d, h.value_or(*d), w.value_or(*d)};
  if (h) return {*h, w.value_or(*h)};
  if (!w) core::refuse("there is no spatial axis: give id, ih or iw");
  return {*w};
}

void read_descriptor(std::string_view text, const BenchdnnOptions& options, const Emit& emit) {
  Fields fields;
  Settings common{{"name", read_fields(text, fields)},
                  {"c", std::to_string(required(fields, "ic"))},
                  {"k", std::to_string(required(fields, "oc"))},
                  {"groups", std::to_string(field(fields, "g").value_or(1))},
                  {"bias", options.bias ? "1" : "0"},
                  {"layout", options.channels_last ? "last" : "first"}};
  if (!options.passes.empty()) common.push_back({"passes", options.passes});
  const std::vector<Axis> axes = read_axes(fields);
  for (const auto& [key, member] : {std::pair{"input", &Axis::input},
                                    {"filter", &Axis::filter},
                                    {"stride", &Axis::stride},
                                    {"dilation", &Axis::dilation},
                                    {"pad", &Axis::pad},
                                    {"pad_end", &Axis::pad_end}}) {
    std::vector<Index> values;
    values.reserve(axes.size());
    for (const Axis& axis : axes) values.push_back(axis.*member);
    common.push_back({key, core::join_sizes(values)});
  }
  for (const std::string& dtype : options.dtypes) {
    for (const Index batch : options.batches) {
      Settings settings = common;
      settings.push_back({"dtype", dtype});
      settings.push_back({"n", std::to_string(batch != 0 ? batch : field(fields, "mb").value_or(2))});
      emit(std::move(settings));
    }
  }
}

void read_directions(std::string_view list, BenchdnnOptions& options) {
  static const std::map<std::string, std::string, std::less<>> kPasses{
      {"fwd_b", "f"}, {"fwd_d", "f"}, {"fwd_i", "f"}, {"bwd_d", "d"}, {"bwd_w", "w"}, {"bwd_wb", "wb"}};
  options.passes.clear();
  options.bias = false;
  for (const std::string_view direction : core::split(list, ',')) {
    const auto found = kPasses.find(core::lower_case(direction));
    if (found == kPasses.end()) {
      core::refuse("--dir is {}: it must be FWD_B, FWD_D, FWD_I, BWD_D, BWD_W or BWD_WB", core::quote(direction));
    }
    options.bias |= found->first == "fwd_b";
    for (const char pass : found->second) {
      if (options.passes.find(pass) == std::string::npos) options.passes += pass;
    }
  }
}

// Other options steer benchdnn's own run, or attach operations that do not change the convolution.
void read_option(std::string_view option, std::string_view value, BenchdnnOptions& options) {
  if (option == "--reset") {
    options = {};
  } else if (option == "--deconv") {
    core::refuse("--deconv is not read: write those layers as problem lines with transposed=1");
  } else if (option == "--dir") {
    read_directions(value, options);
  } else if (option == "--stag") {
    options.channels_last = value == "axb" || value == "acb" || value == "acdb" || value == "acdeb" || value == "nwc" ||
                            value == "nhwc" || value == "ndhwc";
  } else if (option == "--mb") {
    options.batches.clear();
    for (const auto each : core::split(value, ',')) options.batches.push_back(core::parse_integer(option, each));
  } else if (option == "--dt") {
    options.dtypes.clear();
    // Of source:weights:destination, the source.
    for (const auto each : core::split(value, ',')) options.dtypes.emplace_back(each.substr(0, each.find(':')));
  }
}

bool is_program(std::string_view word) { return word == "benchdnn" || word.ends_with("/benchdnn"); }

}  // namespace

bool is_benchdnn_line(std::string_view line) {
  line = core::trim(line);
  const std::string_view word = line.substr(0, line.find_first_of(" \t"));
  if (word.size() > 2 && word.starts_with("--")) return word[2] >= 'a' && word[2] <= 'z';
  if (is_program(word)) return contains(line, " --");
  const std::size_t key = key_length(word);
  const std::string_view sizes = word.substr(0, word.find('n'));
  return key > 0 && word.find_first_of(kDigits) == key && contains(sizes, "c") && !contains(sizes, ".");
}

void read_benchdnn(Lines& lines, BenchdnnOptions& options, const Emit& emit,
                   const std::function<void(const std::string& path)>& read_batch_file) {
  while (lines.next_with_content()) {
    for (const std::string& word : words_of(lines.text())) {
      const std::string option = word.substr(0, word.find('='));
      const std::string value = word.substr(std::min(option.size() + 1, word.size()));
      if (option == "--batch") {
        read_batch_file(value);
      } else if (word.starts_with('-')) {
        read_option(option, value, options);
      } else if (word != "\\" && !is_program(word)) {
        read_descriptor(word, options, emit);
      }
    }
  }
}

}  // namespace haloconv::formats
