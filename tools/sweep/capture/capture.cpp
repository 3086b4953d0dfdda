#include "sweep/capture/capture.hpp"

#include <cxxabi.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <memory>
#include <set>

#include "cuda/unavailable.hpp"
#include "platform/libraries.hpp"
#include "sweep/base/dim.hpp"
#include "sweep/base/files.hpp"
#include "sweep/recorder/settings.hpp"
#include "sweep/source/spec.hpp"

// The recorder's library, which is built into the program so that nothing has to find it.
extern "C" const char haloconv_recorder[], haloconv_recorder_end[];

namespace haloconv::sweep {
namespace {

namespace fs = std::filesystem;

std::string cupti_libraries() {
  const char* const forced = std::getenv("HALOCONV_CUPTI");
  std::vector<std::string> names = platform::library_candidates("cupti", {13, 12});
  for (const char* root : {std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), const_cast<char*>("/usr/local/cuda")}) {
    if (root != nullptr) names.push_back(std::string(root) + "/extras/CUPTI/lib64/libcupti.so");
  }
  if (forced != nullptr && *forced != '\0') names = {forced};
  std::string lines;
  for (const std::string& name : names) lines += platform::SharedLibrary(name).is_open() ? name + '\n' : "";
  if (!lines.empty()) return lines;
  throw cuda::Unavailable(
      "CUPTI, which shows a program's launches, was not found",
      "install it (pip install nvidia-cuda-cupti, or a CUDA toolkit), or set HALOCONV_CUPTI to its path");
}

// It lasts as long as this process.
std::string path_of_recorder() {
  const int file = memfd_create("haloconv-recorder", MFD_CLOEXEC);
  const ssize_t bytes = &haloconv_recorder_end[0] - &haloconv_recorder[0];
  if (file < 0 || write(file, haloconv_recorder, bytes) != bytes) {
    core::fail(core::Failure::unavailable, "cannot unpack the recorder: {}", std::strerror(errno));
  }
  return fmt::format("/proc/{}/fd/{}", getpid(), file);
}

Value read_launch(const fs::path& path) {
  Value launch = parse_json(read_file(path));
  if (launch.kind() != Value::Kind::object || launch["format"] != "haloconv-capture") return {};
  if (launch["version"] != 1) core::refuse("version is {}; this release reads version 1", to_json(launch["version"]));
  const std::string instance = source_name_of(launch.at("symbol").text());
  const InstanceName split = split_instance(instance);
  launch.set("name", split.name).set("instance", instance);
  launch.set("template", Value::list({split.arguments.begin(), split.arguments.end()}));
  Value buffers = Value::list();
  for (Value buffer : launch["buffers"].items()) {
    for (const char* key : {"before", "after"}) {
      if (!buffer[key].is_null())
        buffer.set(key, fs::absolute(path).replace_filename(fs::path(buffer[key].text()).filename()).string());
    }
    buffers.push(std::move(buffer));
  }
  launch.set("buffers", buffers);
  const auto count = [&](const char* key) { return volume(evaluate_dim(launch.at(key), {})); };
  return launch.set("threads", launch["problem"].is_null() ? count("grid") * count("block") : 0.0);
}

}  // namespace

int capture(const CaptureOptions& options) {
  const std::string cupti = cupti_libraries();
  std::error_code error;
  fs::create_directories(options.folder, error);
  if (error) core::refuse("cannot write {}: {}", options.folder, error.message());
  if (!fs::is_empty(options.folder, error)) core::refuse("{} is not empty; choose another --output", options.folder);
  std::string kernels;
  for (const std::string& name : options.only) kernels += name + '\n';
  setenv(kFolderVariable, fs::absolute(options.folder).c_str(), 1);
  setenv(kCuptiVariable, cupti.c_str(), 1);
  setenv(kKernelsVariable, kernels.c_str(), 1);
  setenv(kSkipVariable, std::to_string(options.skip).c_str(), 1);
  setenv("CUDA_INJECTION64_PATH", path_of_recorder().c_str(), 1);

  std::vector<char*> words;
  words.reserve(options.command.size() + 1);
  for (const std::string& word : options.command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  pid_t child = 0;
  if (const int failure = posix_spawnp(&child, words[0], nullptr, nullptr, words.data(), environ); failure != 0) {
    core::refuse("cannot run {}: {}", options.command[0], std::strerror(failure));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::vector<Value> read_capture(const std::string& folder) {
  std::error_code error;
  const std::set<fs::path> paths(fs::directory_iterator(folder, error), {});
  if (error) core::refuse("cannot read {}: {}", folder, error.message());
  std::vector<Value> launches;
  for (const fs::path& path : paths) {
    if (path.extension() != ".json") continue;
    Value launch = within(path.string(), [&] { return read_launch(path); });
    if (!launch.is_null()) launches.push_back(std::move(launch));
  }
  std::ranges::stable_sort(launches, {}, [](const Value& launch) { return -launch["threads"].real(); });
  return launches;
}

std::string source_name_of(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> demangled(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                         std::free);
  if (!symbol.starts_with("_Z") || !demangled) return symbol;
  std::string text = demangled.get();
  const std::string_view unnamed = "(anonymous namespace)::";
  for (std::size_t at = 0; (at = text.find(unnamed)) != std::string::npos;) text.erase(at, unnamed.size());
  // A function as a template argument is written &(name(parameters)), and only its name is C++.
  std::string name;
  int angles = 0, dropped = 0;
  bool is_in_function = false;
  for (std::size_t at = text.starts_with("void ") ? 5 : 0; at < text.size() && (angles > 0 || text[at] != '('); ++at) {
    const char c = text[at];
    if (is_in_function && (c == '(' || dropped > 0)) {
      dropped += c == '(' ? 1 : c == ')' ? -1 : 0;
    } else if (is_in_function ? c == ')' : c == '(' && name.ends_with('&')) {
      is_in_function = !is_in_function;
    } else {
      angles += c == '<' ? 1 : c == '>' ? -1 : 0;
      name += c;
    }
  }
  return name;
}

}  // namespace haloconv::sweep
