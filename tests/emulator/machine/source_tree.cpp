#include "emulator/source_tree.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace haloconv::emulator {

std::filesystem::path source_root() {
  const char* chosen = std::getenv("HALOCONV_SOURCE_DIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : HALOCONV_DEFAULT_SOURCE_DIR;
}

std::string read_text(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

void write_text(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  if (!(file << text << std::flush)) throw std::runtime_error("cannot write " + path.string());
}

std::string replaced(std::string source, const std::string& text, const std::string& replacement) {
  auto at = source.find(text);
  if (at == std::string::npos) throw std::runtime_error("the source no longer holds the text to replace: " + text);
  for (; at != std::string::npos; at = source.find(text, at + replacement.size())) {
    source.replace(at, text.size(), replacement);
  }
  return source;
}

}  // namespace haloconv::emulator
