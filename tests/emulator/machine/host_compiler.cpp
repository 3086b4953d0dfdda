#include "emulator/machine/host_compiler.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include <stdexcept>
#include <vector>

#include "emulator/machine/process.hpp"
#include "emulator/source_tree.hpp"

namespace haloconv::emulator {
namespace {

namespace fs = std::filesystem;

fs::path cache_folder() {
  const char* chosen = std::getenv("HALOCONV_EMULATOR_CACHE");
  return fs::absolute(chosen != nullptr && *chosen != '\0' ? chosen : HALOCONV_DEFAULT_CACHE);
}

std::vector<std::string> compile_command(int arch) {
  std::vector<std::string> command{HALOCONV_HOST_COMPILER,
                                   "-std=c++20",
                                   "-O1",
                                   "-g1",
                                   "-w",
                                   "-pipe",
                                   "-fPIC",
                                   "-shared",
                                   "-nostdlib",
                                   "-fvisibility=hidden",
                                   "-fno-plt",
                                   "-fno-strict-aliasing",
                                   "-fwrapv",
                                   "-ffp-contract=off",
                                   "-fno-stack-protector",
                                   "-fmax-errors=5",
                                   fmt::format("-DHALOCONV_ARCH={}", arch)};
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma")) command.emplace_back("-mfma");
#endif
  return command;
}

// `text`, followed by every file that it includes, directly or not.
std::string with_includes(const std::string& text, const std::vector<fs::path>& folders, std::set<std::string>& seen) {
  constexpr std::string_view kDirective = "#include \"";
  std::string whole = text;
  for (auto at = text.find(kDirective); at != std::string::npos; at = text.find(kDirective, at)) {
    at += kDirective.size();
    const std::string name = text.substr(at, text.find('"', at) - at);
    if (!seen.insert(name).second) continue;
    const auto folder = std::ranges::find_if(folders, [&](const fs::path& path) { return fs::exists(path / name); });
    if (folder == folders.end()) throw std::runtime_error(fmt::format("no kernel header is named {}", name));
    whole += with_includes(read_text(*folder / name), folders, seen);
  }
  return whole;
}

fs::path compile(const cuda::Kernel& kernel, int arch, const std::string& overlay) {
  std::vector<fs::path> folders{source_root() / "tests/emulator/twin", source_root() / "kernels"};
  if (!overlay.empty()) folders.insert(folders.begin() + 1, overlay);
  std::vector<std::string> command = compile_command(arch);
  std::set<std::string> seen;
  std::string key = with_includes(kernel.source(), folders, seen);
  for (const std::string& word : command) key += word;

  const fs::path stem = cache_folder() / fmt::format("{}-{:016x}", kernel.entry(), std::hash<std::string>{}(key));
  fs::path object = stem.string() + std::string(kObjectSuffix);
  if (fs::exists(object)) return object;

  const std::string draft = fmt::format("{}-{}", stem.string(), gettid()), source = draft + ".cpp";
  write_text(source, kernel.source());
  for (const fs::path& folder : folders) command.push_back("-I" + folder.string());
  command.insert(command.end(), {source, "-o", draft});
  const ProcessResult result = run_process(command);
  fs::remove(source);
  if (!result.succeeded) {
    throw std::runtime_error(fmt::format("{} does not compile:\n{}{}", kernel.name, kernel.source(), result.output));
  }
  fs::rename(draft, object);
  return object;
}

}  // namespace

const Entry& load_kernel(const cuda::Kernel& kernel, int arch, const std::string& overlay) {
  static std::mutex mutex;
  static std::map<std::string, const Entry*> loaded;
  const std::string key = fmt::format("{} {} {}", arch, overlay, kernel.source());
  {
    const std::lock_guard lock(mutex);
    if (const auto found = loaded.find(key); found != loaded.end()) return *found->second;
  }
  void* object = dlopen(compile(kernel, arch, overlay).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = object != nullptr ? dlsym(object, kernel.entry().c_str()) : nullptr;
  if (entry == nullptr) throw std::runtime_error(fmt::format("cannot load {}: {}", kernel.name, dlerror()));
  const std::lock_guard lock(mutex);
  return *(loaded[key] = static_cast<const Entry*>(entry));
}

}  // namespace haloconv::emulator
