#include "sweep/tune/job.hpp"

#include <algorithm>
#include <filesystem>

#include "sweep/base/expression.hpp"
#include "sweep/base/files.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/capture/capture.hpp"
#include "sweep/source/spec.hpp"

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
  if (name == "dim3") return {Scalar::u32, 3};
  for (const int lanes : {1, 2, 3, 4, 8, 16}) {
    const std::string suffix = lanes > 1 ? std::to_string(lanes) : "";
    const Scalar scalar =
        name.ends_with(suffix) ? scalar_named(name.substr(0, name.size() - suffix.size())) : Scalar::unknown;
    if (scalar != Scalar::unknown) return {scalar, lanes};
  }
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
std::vector<std::string> take_options(const Value& given, Reading& tree) {
  std::vector<std::string> options;
  for (const Value& item : given.items()) {
    const std::string& option = item.text();
    const auto starts = [&](auto... prefixes) { return (option.starts_with(prefixes) || ...); };
    if (starts("-D")) {
      tree.definitions.push_back(option.substr(2));
    } else if (starts("-I")) {
      tree.include_folders.push_back(std::filesystem::absolute(option.substr(2)));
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
  if (replay_) return replay_->buffers;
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
  return replay_ ? kToleranceOfReplays : Tolerance{1e-4, 1e-6};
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
  if (replay_) launch.arguments = replay_->launch.arguments;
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

Kernel Job::read_kernel(const Value& configuration, const Launch& launch, const Reader& read) const {
  const std::filesystem::path path = std::filesystem::absolute(kernel_file());
  read_file(path);
  Reading reading{path, path.parent_path(), {path.parent_path()}, {"kernel_tuner"}};
  Value macros;
  for (int axis = 0; axis < 3; ++axis) {
    macros.set(kGridSizeNames[axis], launch.grid[axis]).set(kBlockSizeNames[axis], launch.block[axis]);
  }
  for (const Value& value : configuration.members()) macros.set(value.key(), value);
  for (const Value& value : macros.members()) reading.definitions.push_back(value.key() + '=' + to_plain_text(value));
  reading.options = take_options(kernel()["CompilerOptions"], reading);
  const InstanceName instance = split_instance(kernel().at("KernelName").text());
  if (instance.name.empty()) core::refuse("KernelName is {}; it must name a kernel", to_json(kernel()["KernelName"]));
  reading.only = instance.name;
  if (!instance.arguments.empty()) reading.instances = {{instance.name, instance.arguments}};

  std::vector<Kernel> kernels = read(reading).kernels;
  const auto found = std::ranges::find(kernels, instance.name, &Kernel::name);
  if (found == kernels.end()) core::refuse("{} has no kernel {}", kernel_file(), instance.name);
  if (found->status != kOk) core::refuse("{}: {}", kernel_file(), found->status);
  // Kernel Tuner's way to leave the choice to the compiler.
  for (const Value& value : configuration.members()) {
    const std::string pragma = "#pragma unroll " + value.key() + '\n';
    for (std::size_t at = 0; value == 0 && (at = found->source.find(pragma)) != std::string::npos;) {
      found->source.erase(at, pragma.size() - 1);
    }
  }
  return std::move(*found);
}

void Job::take_capture(const std::string& folder, const Reader& read) {
  const std::string name = split_instance(kernel().at("KernelName").text()).name;
  const std::vector<Value> launches = read_capture(folder);
  const auto found = std::ranges::find_if(launches, [&](const Value& launch) { return launch["name"] == name; });
  if (found == launches.end()) core::refuse("{} holds no launch of {}", folder, name);
  within(name, [&] {
    replay_ = replay_of(*found, read_kernel(first_configuration(), {}, read));
    Value specification = kernel();
    if (specification["ProblemSize"].is_null() && specification["GlobalSize"].is_null()) {
      const Launch& launch = replay_->launch;
      Value threads = Value::list();
      for (int axis = 0; axis < 3; ++axis) threads.push(launch.grid[axis] * launch.block[axis]);
      specification.set("ProblemSize", threads);
    }
    if (specification["SharedMemory"].is_null()) specification.set("SharedMemory", replay_->launch.shared_bytes);
    // A journal belongs to one capture.
    specification.set("Arguments", Value::list()).set("Capture", fmt::format("{:016x}", hash_of_spec(*found, 0)));
    t1_.set("KernelSpecification", specification);
  });
}

Value Job::first_configuration() const {
  const std::vector<std::size_t> defaults = default_points();
  return space_.configuration(defaults.empty() ? 0 : defaults[0]);
}

Compilation Job::compilation(const Value& configuration, const DeviceFacts& device, const Reader& read) const {
  const Launch launch = this->launch(configuration);
  const Kernel found = read_kernel(configuration, launch, read);
  const std::size_t wanted = std::ranges::count(found.holders, "", &Holder::symbol), given = launch.arguments.size();
  if (wanted > given) core::refuse("{} takes {} arguments, but the job gives {}", found.name, wanted, given);

  Compilation compilation{found.source, found.options, {found.expression}, device.arch, device.driver_version};
  for (const Holder& holder : found.holders) {
    if (!holder.symbol.empty()) compilation.names.push_back('&' + holder.symbol);
  }
  return compilation;
}

}  // namespace haloconv::sweep
