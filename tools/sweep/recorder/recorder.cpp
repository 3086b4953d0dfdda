// The library that the driver loads into a program under `sweep capture`. CUPTI shows it each launch, whether the
// program has the CUDA runtime linked in or not.
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "sweep/base/hash.hpp"
#include "sweep/recorder/settings.hpp"

namespace haloconv::sweep {
namespace {

constexpr std::size_t kMostBytes = std::size_t{1} << 30, kLargestHolderOfPointers = 4096;

// From cupti_callbacks.h, cupti_driver_cbid.h and generated_cuda_meta.h.
constexpr int kDriverDomain = 1, kResourceDomain = 3;
constexpr unsigned kModuleLoaded = 6;
constexpr std::array<unsigned, 4> kLaunchCalls = {307, 442, 652, 653};
struct CallbackData {
  int has_returned;
  const char* function_name;
  const void* parameters;
  const int* result;
  const char* symbol;
};
struct ResourceData {
  void *context, *stream;
  struct Module {
    unsigned id;
    std::size_t bytes;
    const char* cubin;
  } const* module;
};
struct Config {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void* stream;
};
struct LaunchCall {
  void* function;
  Config config;
  void** arguments;
};
struct LaunchExCall {
  const Config* config;
  void* function;
  void** arguments;
};

template <class... Arguments>
int call(void* library, const char* name, Arguments... arguments) {
  void* const function = dlsym(library, name);
  if (function == nullptr) throw std::runtime_error(std::string("the driver has no ") + name + "; CUDA 12.4 has");
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

template <class... Arguments>
bool driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_LAZY);
  return call(library, name, arguments...) == 0;
}

std::string setting(const char* variable) {
  const char* const text = std::getenv(variable);
  return text != nullptr ? text : "";
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  for (std::size_t at = 0, end = 0; (end = text.find('\n', at)) != std::string::npos; at = end + 1) {
    lines.push_back(text.substr(at, end - at));
  }
  return lines;
}

void write(const std::string& name, const std::string& contents) {
  const std::string path = setting(kFolderVariable) + '/' + name, draft = path + '.' + std::to_string(getpid());
  std::FILE* const file = std::fopen(draft.c_str(), "wbe");
  const bool is_whole = file != nullptr && std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  if (file != nullptr && std::fclose(file) == 0 && is_whole && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const std::string reason = std::strerror(errno);
  std::remove(draft.c_str());
  throw std::runtime_error("cannot write its files: " + reason);
}

std::string list_of(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ", ") + item;
  return '[' + text + ']';
}

std::string numbers(auto... values) { return list_of({std::to_string(values)...}); }

// One launch, from before it starts until it has ended.
class Recording {
 public:
  Recording(const char* symbol, const std::string& stem) : symbol_(symbol), stem_(stem) {}

  void begin(const LaunchCall& launch, const std::set<std::string>& variables) {
    const Config& config = launch.config;
    fields_ = ", \"grid\": " + numbers(config.grid[0], config.grid[1], config.grid[2]) +
              ", \"block\": " + numbers(config.block[0], config.block[1], config.block[2]) +
              ", \"shared_bytes\": " + std::to_string(config.shared_bytes);
    // The runtime passes a CUkernel where the call declares a CUfunction.
    void *function = launch.function, *module = nullptr;
    if (!driver("cuFuncGetModule", &module, function) && driver("cuKernelGetFunction", &function, launch.function)) {
      driver("cuFuncGetModule", &module, function);
    }
    if (module == nullptr || !driver("cuCtxSynchronize")) throw std::runtime_error("the GPU had already failed");
    std::vector<std::string> arguments;
    for (std::size_t at = 0, offset = 0, bytes = 0; driver("cuFuncGetParamInfo", function, at, &offset, &bytes); ++at) {
      if (launch.arguments == nullptr) throw std::runtime_error("its arguments were passed as one buffer");
      const std::string data(static_cast<const char*>(launch.arguments[at]), bytes);
      std::string hex;
      for (const unsigned char byte : data) hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
      arguments.push_back(R"({"bytes": ")" + hex + R"(", "pointers": )" + pointers_in(data) + '}');
    }
    fields_ += ", \"arguments\": " + list_of(arguments);
    for (const std::string& name : variables) {
      Memory variable;
      if (!driver("cuModuleGetGlobal_v2", &variable.start, &variable.bytes, module, name.c_str())) continue;
      const std::size_t index = add(variable);
      const std::string pointers = pointers_in(variable.bytes <= kLargestHolderOfPointers ? download(variable) : "");
      memories_[index].fields =
          std::string(R"(, "symbol": ")").append(name).append(R"(", "pointers": )").append(pointers);
    }
  }

  void end(bool was_launched) {
    if (!was_launched || !driver("cuCtxSynchronize")) throw std::runtime_error("the launch failed");
    std::vector<std::string> buffers;
    for (const Memory& memory : memories_) {
      const std::string name = stem_ + '-' + std::to_string(buffers.size()), after = download(memory);
      write(name + ".before", memory.before);
      std::string& buffer = buffers.emplace_back(R"({"before": ")" + name + ".before\"" + memory.fields);
      if (after != memory.before) write(name + ".after", after);
      buffer += after != memory.before ? R"(, "after": ")" + name + ".after\"}" : "}";
    }
    conclude(fields_ + ", \"buffers\": " + list_of(buffers));
  }

  void conclude(const std::string& fields) const {
    write(stem_ + ".json",
          R"({"format": "haloconv-capture", "version": 1, "symbol": ")" + symbol_ + '"' + fields + "}\n");
  }

 private:
  struct Memory {
    std::uint64_t start = 0;
    std::size_t bytes = 0;
    std::string before, fields;
  };

  static std::string download(const Memory& memory) {
    std::string contents(memory.bytes, '\0');
    if (driver("cuMemcpy", contents.data(), memory.start, memory.bytes)) return contents;
    throw std::runtime_error("one of its buffers cannot be read");
  }

  std::size_t add(Memory memory) {
    const auto found = std::ranges::find(memories_, memory.start, &Memory::start);
    if (found != memories_.end()) return found - memories_.begin();
    if ((bytes_ += memory.bytes) > kMostBytes) throw std::runtime_error("its buffers hold more than 1 GiB");
    memory.before = download(memory);
    memories_.push_back(std::move(memory));
    return memories_.size() - 1;
  }

  // Any aligned word that is an address in an allocation is taken for a pointer.
  std::string pointers_in(const std::string& data) {
    std::vector<std::string> pointers;
    for (std::size_t offset = 0; offset + sizeof(void*) <= data.size(); offset += sizeof(void*)) {
      std::uint64_t address = 0;
      std::memcpy(&address, data.data() + offset, sizeof address);
      Memory memory;
      if (address == 0 || !driver("cuMemGetAddressRange_v2", &memory.start, &memory.bytes, address)) continue;
      pointers.push_back(numbers(offset, add(memory), address - memory.start));
    }
    return list_of(pointers);
  }

  std::string symbol_, stem_, fields_;
  std::vector<Memory> memories_;
  std::size_t bytes_ = 0;
};

class Recorder {
 public:
  // The driver finds a variable only by its name.
  void note_variables(const char* cubin) {
    if (std::strncmp(cubin, ELFMAG, SELFMAG) != 0) return;
    const std::lock_guard lock(mutex_);
    const auto* const header = reinterpret_cast<const Elf64_Ehdr*>(cubin);
    const auto* const sections = reinterpret_cast<const Elf64_Shdr*>(cubin + header->e_shoff);
    for (const Elf64_Shdr* table = sections; table != sections + header->e_shnum; ++table) {
      if (table->sh_type != SHT_SYMTAB) continue;
      const auto* const symbols = reinterpret_cast<const Elf64_Sym*>(cubin + table->sh_offset);
      for (std::size_t at = 0; at < table->sh_size / sizeof(Elf64_Sym); ++at) {
        const char* const name = cubin + sections[table->sh_link].sh_offset + symbols[at].st_name;
        const bool is_variable = symbols[at].st_size > 0 && ELF64_ST_TYPE(symbols[at].st_info) != STT_FUNC;
        if (is_variable && std::strpbrk(name, "$.\"\\") == nullptr) variables_.insert(name);
      }
    }
  }

  void note_launch(const CallbackData& data, const LaunchCall& launch) {
    // One thread records at a time, and the others' launches wait for it.
    if (data.has_returned == 0) mutex_.lock();
    try {
      if (data.has_returned == 0) begin(data.symbol, launch);
      if (data.has_returned != 0 && recording_) recording_->end(*data.result == 0);
    } catch (const std::exception& error) {
      give_up(error.what());
    }
    if (data.has_returned == 0) return;
    recording_.reset();
    mutex_.unlock();
  }

 private:
  void begin(const char* symbol, const LaunchCall& launch) {
    const auto is_named = [&](const std::string& name) {
      return symbol == name || std::strstr(symbol, (std::to_string(name.size()) + name).c_str()) != nullptr;
    };
    if (symbol == nullptr || (!kernels_.empty() && std::ranges::none_of(kernels_, is_named))) return;
    long& seen = launches_[symbol];
    // A launch that goes into a graph does not run now.
    int is_in_graph = 0;
    if (seen > skip_ || !driver("cuStreamIsCapturing", launch.config.stream, &is_in_graph) || is_in_graph != 0) return;
    const std::string stem = std::to_string(hash_of(symbol));
    if (seen++ < skip_ || access((setting(kFolderVariable) + '/' + stem + ".json").c_str(), F_OK) == 0) return;
    recording_.emplace(symbol, stem).begin(launch, variables_);
  }

  void give_up(const std::string& problem) {
    try {
      if (!recording_) throw std::runtime_error(problem);
      recording_->conclude(R"(, "problem": ")" + problem + '"');
    } catch (const std::exception& error) {
      std::fprintf(stderr, "haloconv: a launch is not captured: %s\n", error.what());
    }
    recording_.reset();
  }

  std::recursive_mutex mutex_;
  std::vector<std::string> kernels_ = lines_of(setting(kKernelsVariable));
  long skip_ = std::atol(setting(kSkipVariable).c_str());
  std::map<std::string, long> launches_;
  std::set<std::string> variables_;
  std::optional<Recording> recording_;
};

void on_event(void* context, int domain, unsigned id, const void* details) {
  Recorder& recorder = *static_cast<Recorder*>(context);
  if (domain == kResourceDomain)
    return recorder.note_variables(static_cast<const ResourceData*>(details)->module->cubin);
  const auto& data = *static_cast<const CallbackData*>(details);
  if (id < kLaunchCalls[2]) return recorder.note_launch(data, *static_cast<const LaunchCall*>(data.parameters));
  const auto& launch = *static_cast<const LaunchExCall*>(data.parameters);
  if (launch.config != nullptr) recorder.note_launch(data, {launch.function, *launch.config, launch.arguments});
}

}  // namespace
}  // namespace haloconv::sweep

extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  using namespace haloconv::sweep;
  static auto* const recorder = new Recorder;  // Launches may come while the program exits.
  for (const std::string& name : lines_of(setting(kCuptiVariable))) {
    void* const cupti = dlopen(name.c_str(), RTLD_LAZY);
    void* subscriber = nullptr;
    if (cupti == nullptr || call(cupti, "cuptiSubscribe", &subscriber, on_event, recorder) != 0) continue;
    call(cupti, "cuptiEnableCallback", 1, subscriber, kResourceDomain, kModuleLoaded);
    for (const unsigned id : kLaunchCalls) call(cupti, "cuptiEnableCallback", 1, subscriber, kDriverDomain, id);
    return 1;
  }
  std::fputs("haloconv: nothing is captured, since CUPTI does not suit this driver or a profiler is using it\n",
             stderr);
  return 0;
}
