#include "cuda/nvrtc.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "cuda/per_process.hpp"
#include "cuda/unavailable.hpp"
#include "platform/libraries.hpp"
#include "platform/system.hpp"

namespace haloconv::cuda {
namespace {

constexpr int kOldestNvrtc = 12000;
constexpr int kFirstWithOwnCache = 12090;
constexpr int kOldestArch = 50;  // Of any NVRTC 12.
constexpr int kInvalidOption = 5, kCompilationFailed = 6, kBuiltinsFailed = 7;
constexpr const char* kInstall12 = "install NVRTC 12 (pip install nvidia-cuda-nvrtc-cu12, or a CUDA 12 toolkit)";

#define HALOCONV_NVRTC_FUNCTIONS(X)                                                               \
  X(nvrtcVersion, int, (int*, int*))                                                              \
  X(nvrtcGetErrorString, const char*, (int))                                                      \
  X(nvrtcGetNumSupportedArchs, int, (int*))                                                       \
  X(nvrtcGetSupportedArchs, int, (int*))                                                          \
  X(nvrtcCreateProgram, int, (void**, const char*, const char*, int, const char**, const char**)) \
  X(nvrtcDestroyProgram, int, (void**))                                                           \
  X(nvrtcAddNameExpression, int, (void*, const char*))                                            \
  X(nvrtcCompileProgram, int, (void*, int, const char**))                                         \
  X(nvrtcGetLoweredName, int, (void*, const char*, const char**))                                 \
  X(nvrtcGetProgramLogSize, int, (void*, std::size_t*))                                           \
  X(nvrtcGetProgramLog, int, (void*, char*))                                                      \
  X(nvrtcGetPTXSize, int, (void*, std::size_t*))                                                  \
  X(nvrtcGetPTX, int, (void*, char*))                                                             \
  X(nvrtcGetCUBINSize, int, (void*, std::size_t*))                                                \
  X(nvrtcGetCUBIN, int, (void*, char*))

struct Library : Nvrtc {
#define HALOCONV_MEMBER(name, Returned, parameters) Returned(*name) parameters = nullptr;  // NOLINT(*-parentheses)
  HALOCONV_NVRTC_FUNCTIONS(HALOCONV_MEMBER)
#undef HALOCONV_MEMBER
  std::string error;  // Why it could not be opened.
};

struct Libraries {
  std::mutex mutex;
  std::map<std::string, Library> by_name;
  std::map<std::pair<int, int>, const Library*> by_target;
  int compiling = 0;
};

// Counts like Libraries::compiling, but a forked child inherits it.
std::atomic<int> compiles_begun_and_not_ended{0};

std::string builtins_file(const Nvrtc& library) {
  return platform::nvrtc_builtins_file(major_of(library.version), library.version % 1000 / 10);
}

Library open_library(const std::string& name) {
  Library found;
  platform::SharedLibrary library(name);
#define HALOCONV_BIND(name, Returned, parameters) library.bind(found.name, #name);
  HALOCONV_NVRTC_FUNCTIONS(HALOCONV_BIND)
#undef HALOCONV_BIND
  found.error = library.error();
  if (!found.error.empty()) return found;
  int major = 0, minor = 0, count = 0;
  found.nvrtcVersion(&major, &minor);
  found.version = 1000 * major + 10 * minor;
  found.path = platform::file_of(found.nvrtcVersion);
  found.nvrtcGetNumSupportedArchs(&count);
  found.archs.resize(count);
  found.nvrtcGetSupportedArchs(found.archs.data());
  std::sort(found.archs.begin(), found.archs.end());
  if (found.archs.empty()) found.error = "it lists no architectures";
  // NVRTC asks the loader for its builtins by name, and the loader does not look beside NVRTC.
  const std::string folder = found.path.substr(0, found.path.rfind('/') + 1);
  const platform::SharedLibrary builtins(folder + builtins_file(found));
  return found;
}

// A binary also runs on later cards of its own generation, unless it is for a Tegra chip. Zero if there is none to
// compile for.
int nearest_arch(const Nvrtc& library, int arch) {
  constexpr std::array kTegra{53, 62, 72, 87, 88, 101, 110};
  int nearest = 0;
  for (const int known : library.archs) {
    const bool carries_over = known / 10 == arch / 10 && known < arch && std::ranges::count(kTegra, known) == 0;
    if (known == arch || carries_over) nearest = known;
  }
  return nearest;
}

std::optional<Unavailable> objection(const Nvrtc& library, const Target& target) {
  const std::string title = fmt::format("NVRTC {} ({})", version_text(library.version), library.path);
  if (library.version < kOldestNvrtc) return Unavailable(title + " is too old", kInstall12);
  if (target.arch != 0 && nearest_arch(library, target.arch) == 0) {
    if (target.arch > library.archs.front()) {
      return Unavailable(fmt::format("{} does not know sm_{}", title, target.arch),
                         "install a newer NVRTC (pip install --upgrade nvidia-cuda-nvrtc, or the latest CUDA toolkit)");
    }
    return Unavailable(
        fmt::format("sm_{} is too old for {}, which starts at sm_{}", target.arch, title, library.archs.front()),
        target.arch >= kOldestArch ? kInstall12 : "no NVRTC that haloconv can use serves this card, so use the CPU");
  }
  // Within one major version, any driver loads the binaries of any compiler.
  if (target.driver_version != 0 && major_of(library.version) > major_of(target.driver_version)) {
    return Unavailable(fmt::format("the NVIDIA driver runs CUDA {} at most, so it cannot load what {} compiles",
                                   version_text(target.driver_version), title),
                       fmt::format("update the driver (CUDA 13 needs release 580), or {}", kInstall12));
  }
  return std::nullopt;
}

const Library& find_library(const Target& target) {
  Libraries& libraries = per_process<Libraries>();
  const std::lock_guard lock(libraries.mutex);
  const Library*& chosen = libraries.by_target[{target.arch, target.driver_version}];
  if (chosen != nullptr) return *chosen;

  const std::string forced = platform::environment("HALOCONV_NVRTC").value_or("");
  const bool is_forced = !forced.empty();
  std::optional<Unavailable> first_objection;
  for (const std::string& name :
       is_forced ? std::vector<std::string>{forced} : platform::library_candidates("nvrtc", {13, 12})) {
    const auto [entry, is_new] = libraries.by_name.try_emplace(name);
    Library& library = entry->second;
    if (is_new) library = open_library(name);
    if (!library.error.empty()) {
      if (!is_forced) continue;
      throw Unavailable(fmt::format("HALOCONV_NVRTC is '{}', which is not an NVRTC library ({})", name, library.error),
                        fmt::format("set it to the full path of {} or {}, or unset it",
                                    platform::library_file("nvrtc", 12), platform::library_file("nvrtc", 13)));
    }
    const std::optional<Unavailable> found = objection(library, target);
    if (!found) return *(chosen = &library);
    if (!first_objection) first_objection = found;
  }
  if (first_objection) throw Unavailable(*first_objection);
  throw Unavailable("NVRTC, which compiles the GPU kernels, was not found",
                    "install it (pip install nvidia-cuda-nvrtc-cu12, or a CUDA 12 or 13 toolkit), "
                    "or set HALOCONV_NVRTC to its path");
}

// A fork in the middle of a compile leaves NVRTC's own locks held in the child. Refusing is better than hanging.
class CompileInProgress {
 public:
  CompileInProgress() {
    const std::lock_guard lock(libraries_.mutex);
    if (compiles_begun_and_not_ended != libraries_.compiling) {
      throw Unavailable("this process was forked while its parent was compiling a kernel, so it cannot use NVRTC",
                        "start workers with the 'spawn' or 'forkserver' method");
    }
    count(+1);
  }
  ~CompileInProgress() {
    const std::lock_guard lock(libraries_.mutex);
    count(-1);
  }

 private:
  void count(int change) {
    compiles_begun_and_not_ended += change;
    libraries_.compiling += change;
  }
  Libraries& libraries_ = per_process<Libraries>();
};

std::vector<std::string> complete(std::vector<std::string> options, const Nvrtc& library, int arch) {
  const auto is_dialect = [](const std::string& text) { return text.starts_with("--std") || text.starts_with("-std"); };
  if (std::none_of(options.begin(), options.end(), is_dialect)) options.emplace_back("--std=c++20");
  options.push_back("--gpu-architecture=" + arch_name(nearest_arch(library, arch)));
  options.emplace_back("--ptxas-options=-v");
  // NVRTC's own cache starts the driver, which breaks a later fork, and it hides ptxas's report.
  if (library.version >= kFirstWithOwnCache) options.emplace_back("--no-cache");
  return options;
}

std::vector<const char*> c_strings(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers;
  pointers.reserve(texts.size());
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return pointers;
}

}  // namespace

const Nvrtc& nvrtc(const Target& target) { return find_library(target); }

std::string arch_name(int arch) { return fmt::format("sm_{}{}", arch, arch == 90 ? "a" : ""); }

Binary compile(const std::string& source, std::span<const Header> headers, const std::vector<std::string>& options,
               const Target& target, const std::vector<std::string>& expressions, bool keeps_ptx) {
  if (target.arch <= 0) core::refuse("arch is {}; it must name an architecture, such as 90", target.arch);
  const Library& library = find_library(target);
  const CompileInProgress in_progress;
  const auto require = [&](int result) {
    if (result != 0) core::fail(core::Failure::internal, "NVRTC failed: {}", library.nvrtcGetErrorString(result));
  };

  std::vector<std::string> names, texts;
  for (const Header& header : headers) {
    names.emplace_back(header.name);
    texts.emplace_back(header.text);
  }
  void* program = nullptr;
  require(library.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(headers.size()),
                                     c_strings(texts).data(), c_strings(names).data()));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, library.nvrtcDestroyProgram);
  for (const std::string& expression : expressions)
    require(library.nvrtcAddNameExpression(program, expression.c_str()));

  const std::vector<std::string> all = complete(options, library, target.arch);
  const int result = library.nvrtcCompileProgram(program, static_cast<int>(all.size()), c_strings(all).data());
  const auto fetch = [&](auto* get_size, auto* get) {
    std::size_t size = 0;
    require(get_size(program, &size));
    std::string bytes(size, '\0');
    require(get(program, bytes.data()));
    return bytes;
  };
  Binary binary;
  binary.log = fetch(library.nvrtcGetProgramLogSize, library.nvrtcGetProgramLog);
  std::erase(binary.log, '\0');
  if (result == kBuiltinsFailed) {
    throw Unavailable(fmt::format("NVRTC ({}) cannot open {}", library.path, builtins_file(library)),
                      "keep that file in the same folder as NVRTC, or install NVRTC again");
  }
  if (result == kCompilationFailed || result == kInvalidOption) core::refuse("NVRTC rejects a kernel:\n{}", binary.log);
  require(result);
  binary.cubin = fetch(library.nvrtcGetCUBINSize, library.nvrtcGetCUBIN);
  if (keeps_ptx) binary.ptx = fetch(library.nvrtcGetPTXSize, library.nvrtcGetPTX);
  for (const std::string& expression : expressions) {
    const char* symbol = nullptr;
    require(library.nvrtcGetLoweredName(program, expression.c_str(), &symbol));
    binary.symbols.emplace_back(symbol);
  }
  return binary;
}

}  // namespace haloconv::cuda
