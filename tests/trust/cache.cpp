// The checks of the kernel cache. The driver does not survive a fork, so only their child processes start it.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <deque>

#include "core/error.hpp"
#include "cuda/cache.hpp"
#include "cuda/compiler.hpp"
#include "cuda/digest.hpp"
#include "cuda/driver.hpp"
#include "trust/disk.hpp"
#include "trust/running.hpp"

namespace haloconv::trust {
namespace {

constexpr int kThreads = 8, kProcesses = 8, kMillisecondsAtTheGate = 20'000;
constexpr rlim_t kFileSizeLimit = 100;

// Memory that child processes share with their parent.
template <class T>
class Shared {
 public:
  Shared() : memory_(mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) {
    if (memory_ == MAP_FAILED) throw std::bad_alloc();
    new (memory_) T{};
  }
  ~Shared() { munmap(memory_, sizeof(T)); }
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;

  T& operator*() const { return *static_cast<T*>(memory_); }
  T* operator->() const { return &**this; }

 private:
  void* memory_;
};

struct Report {
  std::size_t kernels = 0, compiled = 0;
  std::array<char, 40> binaries{};  // Their digest.
  std::array<char, 4096> error{};
  core::Failure failure = core::Failure::internal;
};

using Hook = std::function<void()>;

struct Conduct {
  int threads = 1;
  Hook before_planning = [] {}, after_planning = [] {};
};

// A process that plans one pass on each of its threads at once, and then checks the result.
class User {
 public:
  explicit User(const Conduct& conduct = {}) {
    std::fflush(nullptr);
    process_ = fork();
    require(process_ >= 0, "cannot fork");
    if (process_ != 0) return;
    try {
      act(conduct);
    } catch (const std::exception& error) {
      std::snprintf(report_->error.data(), report_->error.size(), "%s", error.what());
      if (const auto* ours = dynamic_cast<const core::Error*>(&error)) report_->failure = ours->failure();
    }
    _exit(0);
  }

  // Waits for it. `signal` is the one that should end it, if any.
  Report finish(int signal = 0) const {
    int status = 0;
    require(waitpid(process_, &status, 0) == process_, "cannot wait for a process");
    if (report_->error[0] != '\0') throw core::Error(report_->failure, report_->error.data());
    require(status == signal, "a process ended with the wait status {}, not {}", status, signal);
    return *report_;
  }

 private:
  void act(const Conduct& conduct) const {
    const cuda::DeviceScope scope(0);
    const core::Gpu& gpu = cuda::gpu_at(0);
    const Specimen specimen = simple_specimen(gpu);
    conduct.before_planning();
    on_threads(conduct.threads, conduct.threads, [&](std::size_t) {
      const plan::Plan plan(specimen.problem, {0, 0, {.config = to_text(specimen.config)}});
    });
    conduct.after_planning();
    on_threads(conduct.threads, conduct.threads, [&](std::size_t seed) { require_exact(specimen, {.seed = seed}); });

    std::string cubins;
    for (const auto& binary : cuda::binaries_for(kernels_of({specimen}, gpu), gpu.arch, cuda::driver().version)) {
      cubins += binary->cubin;
      ++report_->kernels;
    }
    report_->compiled = cuda::compile_count();
    cuda::digest(cubins).copy(report_->binaries.data(), report_->binaries.size());
  }

  Shared<Report> report_;
  pid_t process_ = 0;
};

// A later process must find every kernel, whole.
void require_filled(const Report& earlier) {
  const Report later = User().finish();
  require(later.compiled == 0, "a later process compiled {} kernels again", later.compiled);
  require(later.binaries == earlier.binaries, "a later process loaded other binaries");
}

void require_files(const ScratchCache& cache, std::size_t count) {
  const std::size_t found = cache.file_sizes().size();
  require(found == count, "the cache has {} files, not {}", found, count);
}

void limit_file_size(rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  require(setrlimit(RLIMIT_FSIZE, &limit) == 0, "cannot limit the size of files");
}

}  // namespace

std::string cold_cache(const Settings& /*settings*/) {
  const ScratchCache of_threads;
  const Report alone = User({.threads = kThreads}).finish();
  require(alone.compiled == alone.kernels, "{} threads compiled {} kernels {} times", kThreads, alone.kernels,
          alone.compiled);
  require_files(of_threads, alone.kernels);

  // Drivers start at different speeds, so the processes wait for one another before they look into the cache.
  const Shared<std::atomic<int>> arrived;
  const Hook wait_at_the_gate = [&] {
    ++*arrived;
    for (int waited = 0; *arrived < kProcesses && waited < kMillisecondsAtTheGate; ++waited) usleep(1000);
  };
  const ScratchCache of_processes;
  std::deque<User> users;
  while (users.size() < kProcesses) users.emplace_back(Conduct{kThreads, wait_at_the_gate});
  std::size_t compiled = 0;
  for (const User& user : users) {
    const Report report = user.finish();
    require(report.binaries == alone.binaries, "two processes ran different binaries");
    require(report.compiled <= report.kernels, "a process compiled a kernel twice");
    compiled += report.compiled;
  }
  require_files(of_processes, alone.kernels);
  require_filled(alone);
  return fmt::format("{} threads compiled {} kernels once; {} such processes made {} compiles and left {} whole files",
                     kThreads, alone.kernels, kProcesses, compiled, alone.kernels);
}

std::string killed_writer(const Settings& /*settings*/) {
  const ScratchCache cache;
  User({.before_planning = [] { interrupt_writes(Mishap::killed); }}).finish(SIGKILL);
  const std::vector<std::size_t> remains = cache.file_sizes();
  require(!remains.empty(), "the process died before it wrote");
  require(cuda::KernelCache().count() == 0, "half a file counts as an entry");
  const Report next = User().finish();
  require(next.compiled == next.kernels, "the next process compiled {} of {} kernels", next.compiled, next.kernels);
  require_filled(next);
  return fmt::format("a process was killed {} bytes into a file, and the next one filled the cache",
                     std::ranges::max(remains));
}

std::string full_disk(const Settings& /*settings*/) {
  const ScratchCache cache;
  const Conduct out_of_space{1, [] { interrupt_writes(Mishap::disk_full); }, [] { interrupt_writes(Mishap::none); }};
  const Conduct over_the_limit{1, [] { limit_file_size(kFileSizeLimit); }, [] { limit_file_size(RLIM_INFINITY); }};
  for (const Conduct& conduct : {out_of_space, over_the_limit}) {
    const Report report = User(conduct).finish();
    require(report.compiled == report.kernels, "{} kernels were compiled {} times", report.kernels, report.compiled);
    require_files(cache, 0);
  }
  require_filled(User().finish());
  return "out of space and under a file-size limit, kernels ran from memory and left no file";
}

}  // namespace haloconv::trust
