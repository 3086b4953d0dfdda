#include "cuda/standin/machine.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "platform/libraries.hpp"

namespace haloconv::standin {
namespace {

namespace fs = std::filesystem;

constexpr int kSkipped = 77;
constexpr unsigned kSecondsBeforeCallingItAHang = 120;

template <class State>
State& state_in(const char* path, const char* symbol) {
  platform::SharedLibrary library(path);
  State* (*get)() = nullptr;
  library.bind(get, symbol);
  if (get == nullptr) throw std::runtime_error(library.error());
  return *get();
}

void assign(const char* variable, const char* value) {
  if (value != nullptr) {
    setenv(variable, value, 1);
  } else {
    unsetenv(variable);
  }
}

}  // namespace

void in_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(kSecondsBeforeCallingItAHang);
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? 1 : ::testing::Test::IsSkipped() ? kSkipped : 0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_TRUE(WIFEXITED(status)) << "the child died of signal " << WTERMSIG(status);
  if (WEXITSTATUS(status) == kSkipped) GTEST_SKIP();
  EXPECT_EQ(WEXITSTATUS(status), 0) << "the child failed";
}

Machine::Machine() {
  std::string pattern = fs::temp_directory_path() / "haloconv-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  folder_ = pattern;
  set("HALOCONV_CACHE_DIR", cache().c_str());
}

Machine::~Machine() {
  for (auto old = saved_.rbegin(); old != saved_.rend(); ++old) {
    assign(old->first.c_str(), old->second ? old->second->c_str() : nullptr);
  }
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void Machine::set(const char* variable, const char* value) {
  const char* old = std::getenv(variable);
  saved_.emplace_back(variable, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
  assign(variable, value);
}

std::string Machine::install_nvrtc(const std::string& path) const {
  const fs::path copy = folder_ / path;
  fs::create_directories(copy.parent_path());
  fs::copy_file(STANDIN_NVRTC, copy, fs::copy_options::skip_existing);
  return copy;
}

void Machine::use_nvrtc(int major) {
  set("HALOCONV_NVRTC", install_nvrtc(fmt::format("libnvrtc.so.{}", major)).c_str());
}

DriverState& Machine::load_driver() { return state_in<DriverState>(STANDIN_DRIVER, "standin_driver_state"); }

void Machine::push_new_context(int device) {
  int (*create)(void**, unsigned, int) = nullptr;
  platform::SharedLibrary(STANDIN_DRIVER).bind(create, "cuCtxCreate_v2");
  void* context = nullptr;
  create(&context, 0, device);
}

NvrtcState& Machine::nvrtc_state() {
  return state_in<NvrtcState>(std::getenv("HALOCONV_NVRTC"), "standin_nvrtc_state");
}

std::string Machine::driver_folder() { return fs::path(STANDIN_DRIVER).parent_path(); }

}  // namespace haloconv::standin
