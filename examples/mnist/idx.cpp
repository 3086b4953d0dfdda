#include "idx.hpp"

#include <algorithm>

#include "files.hpp"

namespace mnist {
namespace {

// Each item has `item_axes` axes of kSide.
std::vector<std::uint8_t> parse_idx(std::string_view bytes, std::string_view items, int item_axes) {
  constexpr int kUnsignedByte = 8;
  const auto take = [&](std::size_t count) {
    if (bytes.size() < count) refuse("it ends within the IDX header");
    std::uint32_t value = 0;
    for (const unsigned char byte : bytes.substr(0, count)) value = value << 8 | byte;
    bytes.remove_prefix(count);
    return std::uint64_t{value};
  };
  if (take(2) != 0) refuse("it is not an IDX file, which starts with two zero bytes");
  if (const auto type = take(1); type != kUnsignedByte) {
    refuse("its element type is {}, but must be {} (unsigned bytes)", type, kUnsignedByte);
  }
  if (const int rank = static_cast<int>(take(1)); rank != 1 + item_axes) {
    refuse("its rank is {}, but that of {} is {}; images come first, then labels", rank, items, 1 + item_axes);
  }
  const std::uint64_t count = take(4);
  if (count == 0) refuse("it holds no {}", items);
  std::uint64_t size = count;
  for (int axis = 0; axis < item_axes; ++axis, size *= kSide) {
    if (const auto side = take(4); side != kSide) refuse("a side of its images is {}, but must be {}", side, kSide);
  }
  if (bytes.size() != size) refuse("its {} {} need {} bytes, but there are {}", count, items, size, bytes.size());
  return {bytes.begin(), bytes.end()};
}

}  // namespace

std::vector<std::uint8_t> parse_idx_images(std::string_view bytes) { return parse_idx(bytes, "images", 2); }

std::vector<std::uint8_t> parse_idx_labels(std::string_view bytes) {
  std::vector<std::uint8_t> labels = parse_idx(bytes, "labels", 0);
  const auto wrong = std::ranges::find_if(labels, [](int label) { return label >= kClasses; });
  if (wrong != labels.end()) refuse("label {} is {}, but must be from 0 to 9", wrong - labels.begin(), *wrong);
  return labels;
}

Digit Dataset::digit(std::size_t index) const {
  Digit result{};
  for (int i = 0; i < kPixels; ++i) result[i] = static_cast<float>(images[index * kPixels + i]) / 255;
  return result;
}

Dataset read_dataset(const std::string& images_path, const std::string& labels_path) {
  Dataset dataset{parse_file(images_path, parse_idx_images), parse_file(labels_path, parse_idx_labels)};
  if (dataset.images.size() != dataset.size() * kPixels) {
    refuse("{} has {} images, but {} has {} labels", images_path, dataset.images.size() / kPixels, labels_path,
           dataset.size());
  }
  return dataset;
}

}  // namespace mnist
