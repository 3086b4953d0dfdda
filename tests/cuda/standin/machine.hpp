#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "core/error.hpp"
#include "cuda/standin/state.hpp"

namespace haloconv::standin {

// Runs `body` in a forked child, whose failures and skips become the test's. The driver starts once in a process,
// so every test that starts one does it there.
void in_child(const std::function<void()>& body);

// Gives each test a folder of its own that holds the kernel cache, and restores the environment afterwards.
class Machine : public ::testing::Test {
 protected:
  Machine();
  ~Machine() override;

  // A null value unsets.
  void set(const char* variable, const char* value);
  // Copies the stand-in NVRTC to a path under the test's folder, and returns it.
  std::string install_nvrtc(const std::string& path = "libnvrtc.so.13") const;
  // Installs it and makes it the only one.
  void use_nvrtc(int major = 13);

  // These two load a stand-in for good, so call them in a child.
  static DriverState& load_driver();
  // Makes a context, as a program may, and leaves it current.
  static void push_new_context(int device);
  static NvrtcState& nvrtc_state();
  static std::string driver_folder();

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path cache() const { return folder_ / "cache"; }

 private:
  std::filesystem::path folder_;
  std::vector<std::pair<std::string, std::optional<std::string>>> saved_;
};

// Matches a function that throws this kind of error, with these words in its message.
inline auto fails(core::Failure failure, const std::string& words) {
  using namespace ::testing;
  return Throws<core::Error>(
      AllOf(Property(&core::Error::failure, failure), Property(&core::Error::what, HasSubstr(words))));
}

}  // namespace haloconv::standin
