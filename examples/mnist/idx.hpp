#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "digit.hpp"

namespace mnist {

// MNIST's IDX files: unsigned bytes, N x 28 x 28 for images and N for labels.
std::vector<std::uint8_t> parse_idx_images(std::string_view bytes);
std::vector<std::uint8_t> parse_idx_labels(std::string_view bytes);

struct Dataset {
  std::vector<std::uint8_t> images, labels;

  std::size_t size() const { return labels.size(); }
  Digit digit(std::size_t index) const;
};

Dataset read_dataset(const std::string& images_path, const std::string& labels_path);

}  // namespace mnist
