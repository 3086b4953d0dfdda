#include "sweep/tune/job.hpp"

#include <algorithm>
#include <filesystem>

#include "sweep/base/expression.hpp"
#include "sweep/base/files.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/source/parser.hpp"
#include "sweep/source/tree.hpp"

namespace haloconv::sweep {
namespace {

constexpr const char* kAxes[] = {"X", "Y", "Z"};
constexpr const char* kBlockSizeNames[] = {"block_size_x", "block_size_y", "block_size_z"};
constexpr const char* kGridSizeNames[] = {"grid_size_x", "grid_size_y", "grid_size_z"};

struct ElementType {
  Scalar scalar;
  std::int64_t lanes;
};

ElementType type_of(const Value& argument) {
  const std::string& name = argument.at("Type").text();
  if (name == "custom") return {Scalar::u8, std::clamp<std::int64_t>(argument.at("TypeSize").integer(), 1, 4096)};
  for (int index = 1; index <= static_cast<int>(Scalar::f64); ++index) {
    const auto scalar = static_cast<Scalar>(index);
    for (const int lanes : {1, 2, 4, 8, 16}) {
      if (name == std::string(name_of(scalar)) + (lanes > 1 ? std::to_string(lanes) : "")) return {scalar, lanes};
    }
  }
  if (const auto type = builtin_type(name)) return {type->scalar, type->base_bytes / size_of(type->scalar)};
  core::refuse("Type is \"{}\"; it must be one of T1's, such as int32, float or double2", name);
}

bool is_symbol(const Value& argument) {
  return argument["MemoryType"] == "Symbol" || argument["MemType"] == "Constant";
}
bool is_buffer(const Value& argument) {
  return argument.at("MemoryType") == "Vector" || argument["MemoryType"] == "Symbol";
}
std::string label_of(const Value& argument) {
  return argument["Name"].is_null() ? "an argument" : argument["Name"].text();
}

Dim dim_of(const Value& sizes, const Value& names, const Value& ranges) {
  Value list = Value::list();
  for (const char* axis : kAxes) list.push(sizes[axis].is_null() ? Value(1) : sizes[axis]);
  return evaluate_dim(Value().set(sizes.key(), list)[sizes.key()], names, ranges);
}

// Sorts nvcc-style options into those for the preprocessor and those that NVRTC takes.
std::vector<std::string> take_options(const Value& given, TreeOptions& tree) {
  std::vector<std::string> options;
  for (const Value& item : given.items()) {
    const std::string& option = item.text();
    const auto starts = [&](auto... prefixes) { return (option.starts_with(prefixes) || ...); };
    if (starts("-D")) {
      tree.definitions.push_back(option.substr(2));
    } else if (starts("-I")) {
      tree.include_folders.push_back(option.substr(2));
    } else if (!starts("-O", "-Xcompiler", "-arch", "-gencode", "--gpu-architecture")) {
      options.push_back(option);
    }
  }
  return options;
}

}  // namespace

Job::Job(const std::string& path) : path_(path) {
  const std::string text = read_file(path);
  within(path, [&] {
    t1_ = parse_json(text);
    space_ = space_from_t1(t1_);
  });
}

std::string Job::beside(const std::string& file) const { return std::filesystem::path(path_).parent_path() / file; }

// Kernel Tuner also looks in the folder above the job's, and in the working one.
std::string Job::kernel_file() const {
  const std::string& name = kernel().at("KernelFile").text();
  for (const std::string& path : {beside(name), beside("../" + name), name}) {
    std::error_code ignored;
    if (std::filesystem::exists(path, ignored)) return path;
  }
  return beside(name);
}

std::vector<std::size_t> Job::default_points() const {
  Value defaults = space_.configuration(0);
  for (const Value& parameter : t1_["ConfigurationSpace"]["TuningParameters"].items()) {
    if (!parameter["Default"].is_null()) defaults.set(parameter["Name"].text(), parameter["Default"]);
  }
  const std::size_t point = space_.find(defaults);
  return point < space_.points.size() ? std::vector{point} : std::vector<std::size_t>{};
}

Value Job::names_with(Value configuration) const {
  const Value& given = kernel()["ProblemSize"];
  if (given.is_null()) return configuration;
  Value sizes = Value::list();
  for (const Value& size : given.is_list() ? given.items() : std::vector{given}) {
    sizes.push(evaluated(size, configuration, space_.ranges));
  }
  return configuration.set("ProblemSize", sizes);
}

Bytes Job::pattern_of(const Value& source, const Buffer& buffer) const {
  if (source["FillType"] == "BinaryRaw") {
    Bytes bytes{read_file(beside(source.at("DataSource").text()))};
    if (std::ssize(bytes.data) == buffer.bytes) return bytes;
    core::refuse("{} has {} bytes, but the argument has {}", source["DataSource"].text(), bytes.data.size(),
                 buffer.bytes);
  }
  if (source["FillType"] != "Constant" && !source["FillType"].is_null()) {
    core::refuse("FillType is {}; it must be Constant, Random or BinaryRaw", to_json(source["FillType"]));
  }
  return {encode(buffer.scalar, source["FillValue"].is_null() ? 0 : evaluated(source["FillValue"], {}).real())};
}

// One set of buffers serves every configuration, so a size that names a parameter takes its largest.
std::int64_t Job::largest_size(const Value& size) const {
  const Expression expression(to_plain_text(size));
  try {
    return expression.evaluate(names_with(Value::object()), space_.ranges).integer();
  } catch (const BadExpression&) {
    // It names a parameter, or else it fails again below.
  }
  std::int64_t count = 0;
  for (std::size_t point = 0; point < space_.points.size(); ++point) {
    count = std::max(count, expression.evaluate(names_with(space_.configuration(point)), space_.ranges).integer());
  }
  return count;
}

Buffer Job::buffer_for(const Value& argument) const {
  const auto [scalar, lanes] = type_of(argument);
  const std::int64_t count = largest_size(argument.at("Size"));
  if (count < 1 || count > std::int64_t{1} << 36) core::refuse("Size is {}; it must be from 1 to 2^36", count);
  Buffer buffer{
      label_of(argument), scalar, count * lanes * size_of(scalar), 0, Fill::random, scalar == Scalar::boolean ? 1 : 15};
  if (argument["FillType"] != "Random") {
    buffer.fill = Fill::repeat;
    buffer.pattern = pattern_of(argument, buffer);
  }
  if (is_symbol(argument)) buffer.symbol = argument.at("Name").text();
  for (const Value& reference : kernel()["ReferenceArguments"].items()) {
    if (reference.at("TargetName") == argument["Name"]) buffer.expected = pattern_of(reference, buffer);
  }
  return buffer;
}

std::vector<Buffer> Job::buffers() const {
  return within(path_, [&] {
    if (kernel().at("Language") != "CUDA")
      core::refuse("Language is {}; it must be CUDA", to_json(kernel()["Language"]));
    read_file(kernel_file());
    const std::vector<Value>& arguments = kernel().at("Arguments").items();
    const auto is_output = [](const Value& argument) { return argument["Output"] == 1; };
    std::vector<Buffer> buffers;
    for (const Value& argument : arguments) {
      if (!is_buffer(argument)) continue;
      buffers.push_back(within(label_of(argument), [&] { return buffer_for(argument); }));
      buffers.back().is_compared = is_output(argument) || std::ranges::none_of(arguments, is_output);
    }
    return buffers;
  });
}

Tolerance Job::tolerance() const {
  for (const Value& reference : kernel()["ReferenceArguments"].items()) {
    if (reference["ValidationThreshold"].is_null()) continue;
    const double threshold = reference["ValidationThreshold"].real();
    return reference["ValidationMethod"] == "SideBySideRelativeComparison" ? Tolerance{threshold, 0}
                                                                           : Tolerance{0, threshold};
  }
  return {1e-4, 1e-6};
}

Dim Job::block(const Value& configuration) const {
  if (!kernel()["LocalSize"].is_null()) return dim_of(kernel()["LocalSize"], names_with(configuration), space_.ranges);
  Dim block = {256, 1, 1};  // Kernel Tuner's default.
  for (int axis = 0; axis < 3; ++axis) {
    if (const Value& size = configuration[kBlockSizeNames[axis]]; !size.is_null()) block[axis] = size.integer();
  }
  return block;
}

Dim Job::grid(Value names, const Dim& block) const {
  for (int axis = 0; axis < 3; ++axis) {
    if (names[kBlockSizeNames[axis]].is_null()) names.set(kBlockSizeNames[axis], block[axis]);
  }
  const bool has_problem_size = !names["ProblemSize"].is_null();
  if (!has_problem_size && kernel()["GlobalSizeType"] != "OpenCL")
    return dim_of(kernel().at("GlobalSize"), names, space_.ranges);
  Dim grid = has_problem_size ? evaluate_dim(names["ProblemSize"], {})
                              : dim_of(kernel().at("GlobalSize"), names, space_.ranges);
  for (int axis = 0; axis < 3; ++axis) {
    const Value& given = kernel()[std::string("GridDiv") + kAxes[axis]];
    std::vector<Value> divisors = given.is_list() || given.is_null() ? given.items() : std::vector{given};
    if (!has_problem_size || divisors.empty()) divisors = {block[axis]};
    for (const Value& divisor : divisors) {
      const std::int64_t value = evaluated(divisor, names, space_.ranges).integer();
      if (value < 1) core::refuse("GridDiv{} has the value {}; it must be at least 1", kAxes[axis], value);
      grid[axis] = (grid[axis] - 1) / value + 1;
    }
  }
  return grid;
}

Launch Job::launch(const Value& configuration) const {
  const Value names = names_with(configuration);
  const auto number = [&](const Value& value) { return evaluated(value, names, space_.ranges).real(); };
  Launch launch{.block = block(configuration)};
  launch.grid = grid(names, launch.block);
  double shared_bytes = kernel()["SharedMemory"].is_null() ? 0 : number(kernel()["SharedMemory"]);
  std::size_t buffer = 0;
  for (const Value& argument : kernel().at("Arguments").items()) {
    const auto [scalar, lanes] = type_of(argument);
    const Value& memory = argument.at("MemoryType");
    if (memory == "Vector") launch.arguments.push_back({std::string(sizeof(void*), '\0'), {{0, buffer}}});
    if (memory == "Local") shared_bytes += number(argument.at("Size")) * static_cast<double>(lanes * size_of(scalar));
    if (memory == "Scalar") {
      std::string& data = launch.arguments.emplace_back().data;
      for (int lane = 0; lane < lanes; ++lane) data += encode(scalar, number(argument.at("FillValue")));
    } else if (is_buffer(argument)) {
      ++buffer;
    } else if (memory != "Local") {
      core::refuse("MemoryType is {}; it must be Scalar, Vector, Local or Symbol", to_json(memory));
    }
  }
  launch.shared_bytes = static_cast<std::int64_t>(std::clamp(shared_bytes, 0.0, 0x1p40));
  return launch;
}

Compilation Job::compilation(const Value& configuration, const DeviceFacts& device) const {
  TreeOptions tree{.root = kernel_file(), .arch = device.arch, .keeps_duplicates = true};
  tree.definitions.emplace_back("kernel_tuner");
  const Launch launch = this->launch(configuration);
  Value macros;
  for (int axis = 0; axis < 3; ++axis) {
    macros.set(kGridSizeNames[axis], launch.grid[axis]).set(kBlockSizeNames[axis], launch.block[axis]);
  }
  for (const Value& value : configuration.members()) macros.set(value.key(), value);
  for (const Value& value : macros.members()) tree.definitions.push_back(value.key() + '=' + to_plain_text(value));
  const std::vector<std::string> options = take_options(kernel()["CompilerOptions"], tree);

  const Tokens words = lex(kernel().at("KernelName").text());
  const auto angle = std::ranges::find_if(words, [](const Token& token) { return token == "<"; });
  if (angle == words.begin()) core::refuse("KernelName is {}; it must name a kernel", to_json(kernel()["KernelName"]));
  const std::string& name = (angle - 1)->text;
  if (words.end() - angle > 2) {
    Value arguments = Value::list();
    for (const TokenSpan part : split_at_commas({angle + 1, words.end() - 1})) {
      arguments.push(configuration[spell(part)].is_null() ? Value(spell(part)) : configuration[spell(part)]);
    }
    tree.spec.set("kernels", Value().set(name, Value().set("template", arguments)));
  }
  const std::vector<Kernel> kernels = find_kernels(tree);
  const auto found =
      std::ranges::find_if(kernels, [&](const Kernel& other) { return other.name == name || other.name.empty(); });
  if (found == kernels.end()) core::refuse("{} has no kernel {}", tree.root, name);
  if (found->status != kOk) core::refuse("{}: {}", tree.root, found->status);

  const Declaration& own = found->declarations[found->own_declaration];
  Scope scope;
  const std::size_t wanted = Parser(TokenSpan(own.tokens).subspan(own.parameters), scope).function().parameters.size();
  const std::size_t given = launch.arguments.size();
  if (wanted > given) core::refuse("{} takes {} arguments, but the job gives {}", name, wanted, given);

  Compilation compilation{found->source, options, {found->expression}, device.arch, device.driver_version};
  for (const Value& argument : kernel()["Arguments"].items()) {
    const auto declares_it = [&](const Declaration& declaration) {
      return declaration.kind == Declaration::Kind::device_variable &&
             std::ranges::count(declaration.names, label_of(argument)) > 0;
    };
    if (is_symbol(argument) && std::ranges::any_of(found->declarations, declares_it))
      compilation.names.push_back('&' + label_of(argument));
  }
  return compilation;
}

}  // namespace haloconv::sweep
