#include "platform/system.hpp"

#include <iconv.h>
#include <pthread.h>
#include <sched.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <thread>

#include "core/error.hpp"
#include "platform/linux/cgroup.hpp"

namespace haloconv::platform {

std::optional<std::string> environment(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

std::string cache_home() {
  if (std::string xdg = environment("XDG_CACHE_HOME").value_or(""); xdg.starts_with('/')) return xdg;
  if (const std::string home = environment("HOME").value_or(""); home.starts_with('/')) return home + "/.cache";
  return {};
}

std::vector<const char*> cache_home_variables() { return {"XDG_CACHE_HOME", "HOME"}; }

int usable_cores() {
  static const std::optional<int> limit = cgroup_core_limit();
  std::array<cpu_set_t, 8> mask{};  // One cpu_set_t ends at 1024 cores.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  const int cores = CPU_COUNT_S(sizeof mask, mask.data());
  return std::min(cores, limit.value_or(cores));
}

double memory_bytes() {
  struct sysinfo system {};
  if (sysinfo(&system) != 0) return std::numeric_limits<double>::infinity();
  return static_cast<double>(system.totalram + system.totalswap) * system.mem_unit;
}

double container_memory_bytes() {
  double bytes = std::numeric_limits<double>::infinity();
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (double limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

bool has_nvidia_card() { return access("/dev/nvidiactl", F_OK) == 0; }

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

void call_in_forked_child(void (*function)()) { pthread_atfork(nullptr, nullptr, function); }

void start_helper_thread(std::function<void()> work) {
  // A thread inherits the signal mask.
  struct Masked {
    Masked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &previous);
    }
    ~Masked() { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }
    sigset_t previous{};
  } const masked;
  std::thread([work = std::move(work)] {
    pthread_setname_np(pthread_self(), "haloconv");
    work();
  }).detach();
}

std::optional<std::string> to_utf8(std::string_view bytes, std::string_view encoding) {
  iconv_t converter = iconv_open("UTF-8", std::string(encoding).c_str());
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    core::fail(core::Failure::unavailable, "this system cannot decode {}: save the file as UTF-8", encoding);
  }
  std::string result;
  std::array<char, 4096> buffer{};
  char* in = const_cast<char*>(bytes.data());  // Which iconv only reads.
  std::size_t in_left = bytes.size();
  for (bool progress = true; in_left > 0 && progress;) {
    char* out = buffer.data();
    std::size_t out_left = buffer.size();
    const std::size_t before = in_left;
    iconv(converter, &in, &in_left, &out, &out_left);
    result.append(buffer.data(), out);
    progress = in_left < before;
  }
  iconv_close(converter);
  return in_left == 0 ? std::optional(std::move(result)) : std::nullopt;
}

std::vector<std::string> start_program(int argc, char** argv) { return {argv + std::min(argc, 1), argv + argc}; }

}  // namespace haloconv::platform
