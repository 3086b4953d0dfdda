#include <algorithm>
#include <map>
#include <set>

#include "formats/cudnn_call.hpp"

namespace haloconv::formats {
namespace {

constexpr std::string_view kGraphMark = "apiLog: type=json; val=";

struct LegacyFunction {
  std::string_view name;
  char pass;
  const char *x, *w, *y;
};

constexpr std::array<LegacyFunction, 4> kFunctions{{
    {"function cudnnConvolutionForward()", 'f', "xDesc", "wDesc", "yDesc"},
    {"function cudnnConvolutionBiasActivationForward()", 'f', "xDesc", "wDesc", "yDesc"},
    {"function cudnnConvolutionBackwardData()", 'd', "dxDesc", "wDesc", "dyDesc"},
    {"function cudnnConvolutionBackwardFilter()", 'w', "xDesc", "dwDesc", "dyDesc"},
}};

std::string_view after(std::string_view text, std::string_view mark) {
  const auto at = text.find(mark);
  return at == std::string_view::npos ? std::string_view{} : text.substr(at + mark.size());
}

// The values of a record's descriptors, by keys such as "xDesc.dimA".
class Record {
 public:
  // Takes the lines that follow the record's first.
  explicit Record(Lines& lines) {
    std::string descriptor;
    for (Lines ahead = lines; ahead.next() && !is_cudnn_record(ahead.text()); lines = ahead) {
      const std::string_view entry = core::trim(after(ahead.text(), "i! "));
      const std::string key(entry.substr(0, entry.find(':')));
      if (key == "Time") break;
      if (key.ends_with("Desc")) descriptor = key;
      const std::string_view value = after(entry, "val=");
      if (descriptor.empty() || value.empty()) continue;
      values_.emplace(fmt::format("{}.{}", descriptor, key), value.substr(0, value.find(';')));
    }
  }

  bool empty() const { return values_.empty(); }
  bool has(const std::string& key) const { return values_.contains(key); }

  // Without the number that follows the name of a constant.
  std::string_view word(const std::string& key) const { return text(key).substr(0, text(key).find(' ')); }

  CudnnCall::Numbers numbers(const std::string& key) const {
    const std::string_view list = text(key);
    if (!list.starts_with('[') || !list.ends_with(']'))
      core::refuse("{} is {}: it must be a list", key, core::quote(list));
    CudnnCall::Numbers result;
    for (const auto each : core::split(list.substr(1, list.size() - 2), ','))
      result.push_back(core::parse_integer(key, each));
    return result;
  }

 private:
  std::string_view text(const std::string& key) const {
    if (!has(key)) core::refuse("the call lacks {}: the log is cut short, or a descriptor was not set", key);
    return values_.at(key);
  }

  std::map<std::string, std::string_view> values_;
};

CudnnCall call_of(const Record& record, const LegacyFunction& function) {
  const std::string x = function.x, w = function.w, y = function.y;
  return {.pass = function.pass,
          .data_type = std::string(record.word(w + ".dataType")),
          .allows_tf32 = !record.has("convDesc.mathType") || record.word("convDesc.mathType") != "CUDNN_FMA_MATH",
          .bias = record.has("biasDesc.dimA"),
          .x = {record.numbers(x + ".dimA"), record.numbers(x + ".strideA")},
          .w = {record.numbers(w + ".dimA"), {}},
          .y = {record.numbers(y + ".dimA"), record.numbers(y + ".strideA")},
          .filter_is_channels_last = record.word(w + ".format") == "CUDNN_TENSOR_NHWC",
          .stride = record.numbers("convDesc.strideA"),
          .dilation = record.numbers("convDesc.dilationA"),
          .pad = record.numbers("convDesc.padA"),
          .pad_end = record.numbers("convDesc.padA"),
          .groups = core::parse_integer("groupCount", record.word("convDesc.groupCount"))};
}

}  // namespace

bool is_cudnn_record(std::string_view line) { return contains(line, "! CuDNN (") || contains(line, kGraphMark); }

// A run makes the same calls at every step: each is kept once.
void read_cudnn_log(Lines& lines, const Emit& emit) {
  std::set<std::string> seen;
  const auto emit_once = [&](const CudnnCall& call) {
    Settings settings = settings_of(call);
    std::string key;
    for (const core::Setting& setting : settings) key.append(setting.value).append(" ");
    if (seen.insert(key).second) emit(std::move(settings));
  };
  while (lines.next()) {
    const std::string_view line = core::trim(lines.text());
    if (contains(line, kGraphMark)) {
      std::string_view json = after(line, kGraphMark);
      if (json.ends_with(';')) json.remove_suffix(1);
      for (const CudnnCall& call : calls_in_graph(json)) emit_once(call);
    }
    if (!contains(line, "I! CuDNN (")) continue;
    const auto* function = std::find_if(kFunctions.begin(), kFunctions.end(),
                                        [&](const LegacyFunction& each) { return contains(line, each.name); });
    if (function == kFunctions.end()) continue;
    Lines end = lines;
    const Record record(end);
    if (!record.empty()) emit_once(call_of(record, *function));  // A second record gives only the call's status.
    lines = end;
  }
}

}  // namespace haloconv::formats
