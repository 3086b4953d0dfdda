#include "sweep/source/spec.hpp"

#include <filesystem>

#include "sweep/base/arrays.hpp"
#include "sweep/base/files.hpp"
#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

void refuse_other_keys(const Value& object, std::string_view keys) {
  for (const Value& member : object.members()) {
    if (!is_one_of(member.key(), keys) || member.key().find(' ') != std::string::npos) {
      core::refuse("the key \"{}\" is not one of: {}", member.key(), keys);
    }
  }
}

Value checked_input(Value input, const std::filesystem::path& folder) {
  if (input.kind() != Value::Kind::object) return input;
  refuse_other_keys(input, "size fill file expected");
  if (!input["file"].is_null() && !input["fill"].is_null()) core::refuse("it has both a file and a fill");
  for (const char* key : {"file", "expected"}) {
    if (input[key].is_null()) continue;
    const std::string path = folder / input[key].text();
    if (!path.ends_with(".npy")) core::refuse("{} is {}; it must be a .npy file", key, to_json(input[key]));
    if (!std::filesystem::is_regular_file(path)) core::refuse("cannot read {}: there is no such file", path);
    input.set(key, path);
  }
  return input;
}

Value checked_kernel(Value kernel, const std::filesystem::path& folder) {
  refuse_other_keys(kernel, "template arguments symbols shared_bytes threads grid block tolerance side doubt");
  if (const Value& side = kernel["side"]; !side.is_null() && (side.integer() < 8 || side.integer() > 16384)) {
    core::refuse("side is {}; it must be from 8 to 16384", side.integer());
  }
  for (const char* group : {"arguments", "symbols"}) {
    Value inputs;
    for (const Value& input : kernel[group].members()) {
      inputs.set(input.key(), within(input.key(), [&] { return checked_input(input, folder); }));
    }
    if (!inputs.is_null()) kernel.set(group, inputs);
  }
  return kernel;
}

std::string trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(' ') + 1));
}

}  // namespace

Value read_spec(const std::string& path) {
  const std::string text = read_file(path);
  return within(path, [&] {
    Value spec = parse_json(text), kernels = Value::object();
    if (spec.at("version") != 1) core::refuse("version is {}; this release reads version 1", to_json(spec["version"]));
    refuse_other_keys(spec, "version kernels");
    const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
    for (const Value& kernel : spec["kernels"].members()) {
      kernels.set(kernel.key(), within(kernel.key(), [&] { return checked_kernel(kernel, folder); }));
    }
    return spec.set("kernels", kernels);
  });
}

std::uint64_t hash_of_spec(const Value& spec, std::uint64_t hash) {
  hash = hash_of(spec.key(), hash);
  if (spec.is_text() && spec.text().starts_with('/') && is_one_of(spec.key(), "file expected before after")) {
    return hash_of(read_array(spec.text(), Scalar::f64), hash);
  }
  if (!spec.is_list() && spec.kind() != Value::Kind::object) return hash_of(to_json(spec) + ',', hash);
  for (const Value& part : spec.is_list() ? spec.items() : spec.members()) hash = hash_of_spec(part, hash);
  return hash;
}

InstanceName split_instance(std::string_view instance) {
  const std::size_t open = std::min(instance.find('<'), instance.size());
  InstanceName split{trimmed(instance.substr(0, open))};
  split.name.erase(0, split.name.rfind(':') + 1);
  int depth = 0;
  for (std::size_t at = open, start = open + 1; at < instance.size(); ++at) {
    const char c = instance[at];
    depth += c == '<' || c == '(' ? 1 : c == '>' || c == ')' ? -1 : 0;
    if (depth > 1 || (depth == 1 && c != ',')) continue;
    if (at > start) split.arguments.push_back(trimmed(instance.substr(start, at - start)));
    if (depth <= 0) break;
    start = at + 1;
  }
  return split;
}

}  // namespace haloconv::sweep
