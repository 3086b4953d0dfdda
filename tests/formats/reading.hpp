#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "core/files.hpp"
#include "formats/problems.hpp"

namespace haloconv::formats {

using Texts = std::vector<std::string>;

inline Texts texts_of(const std::vector<core::Layer>& layers) {
  Texts texts;
  for (const core::Layer& layer : layers) {
    for (const core::Problem& problem : layer.passes) texts.push_back(to_text(problem));
  }
  return texts;
}

// What a file with these bytes holds, and what problem lines mean, in a form to compare.
inline Texts read(const std::string& bytes) { return texts_of(parse_problems(bytes, "file")); }
inline Texts meaning(const Texts& lines) {
  std::vector<core::Layer> layers;
  layers.reserve(lines.size());
  for (const std::string& line : lines) layers.push_back(core::parse_layer(line));
  return texts_of(layers);
}

template <class Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const core::Error& error) {
    EXPECT_EQ(error.failure(), core::Failure::invalid_argument);
    return error.what();
  }
  return "it was accepted";
}

inline void expect_refusal(const std::string& bytes, const std::string& start) {
  EXPECT_THAT(refusal_of([&] { read(bytes); }), ::testing::StartsWith(start));
}

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

class ScratchFolder {
 public:
  ScratchFolder()
      : path_(platform::to_text(platform::to_path(core::temporary_in(::testing::TempDir())).lexically_normal())) {
    EXPECT_TRUE(std::filesystem::create_directory(path_));
  }
  ~ScratchFolder() { std::filesystem::remove_all(path_); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::string write(const std::string& name, const std::string& content) const {
    std::ofstream(path_ + "/" + name) << content;
    return path_ + "/" + name;
  }

 private:
  std::string path_;
};

}  // namespace haloconv::formats
