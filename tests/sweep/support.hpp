#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "core/error.hpp"
#include "sweep/base/files.hpp"
#include "sweep/base/value.hpp"
#include "sweep/source/tree.hpp"

namespace haloconv::sweep {

using testing::HasSubstr;
using testing::Not;

inline const std::string kSamples = "tests/sweep/samples";
// What release 0.1.0 wrote.
inline const std::string kStored = "tests/sweep/stored/";

inline const WorkerOptions kWorkers{.command = {STANDIN_WORKER}, .jobs = 2};

inline void PrintTo(const Value& value, std::ostream* out) { *out << to_json(value); }

template <class Work>
std::string refusal_of(const Work& work) {
  try {
    work();
  } catch (const core::Error& error) {
    return error.failure() == core::Failure::invalid_argument ? error.what() : "another failure";
  }
  return "no refusal";
}

inline Value entry_named(const Value& list, const char* name) {
  for (const Value& entry : list.items()) {
    if (entry["name"] == name) return entry;
  }
  ADD_FAILURE() << "no entry is named " << name;
  return {};
}

class InScratchFolder : public testing::Test {
 protected:
  InScratchFolder() : folder_(testing::TempDir() + "sweep-XXXXXX") { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }
  ~InScratchFolder() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ + '/' + name; }

  std::string write(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories(std::filesystem::path(path(name)).parent_path());
    write_file(path(name), text);
    return path(name);
  }

  std::vector<Kernel> kernels_in(const std::string& text) const {
    return find_kernels({.root = write("a.cu", text)}, kWorkers);
  }

  std::string folder_;
};

}  // namespace haloconv::sweep
