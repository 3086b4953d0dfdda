#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>

#include "files.hpp"

namespace mnist {

inline const std::string kFolder = SOURCE_ROOT "/examples/mnist/";

inline std::string idx_file(std::initializer_list<std::uint32_t> sizes, const std::string& data) {
  std::string bytes{0, 0, 8, static_cast<char>(sizes.size())};
  for (const std::uint32_t size : sizes) {
    for (const int shift : {24, 16, 8, 0}) bytes.push_back(static_cast<char>(size >> shift));
  }
  return bytes + data;
}

class WithScratchFolder : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ / name; }
  std::string save(const std::string& name, const std::string& bytes) const {
    replace_file(path(name), bytes);
    return path(name);
  }

 private:
  std::filesystem::path folder_ = ::testing::TempDir() + "haloconv-mnist-" + std::to_string(getpid());
};

}  // namespace mnist
