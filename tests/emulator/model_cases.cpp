#include "emulator/model_cases.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "core/dtype.hpp"

namespace haloconv::emulator {
namespace {

using core::DType;
using core::Index;
using u32 = std::uint32_t;

template <class Make>
std::shared_ptr<const Words> words(std::size_t count, Make make) {
  std::mt19937 random(count);
  Words result(count);
  for (u32& word : result) word = make(random);
  return std::make_shared<const Words>(std::move(result));
}

std::shared_ptr<const Words> random_words(std::size_t count) {
  return words(count, [](std::mt19937& random) { return random(); });
}

// Small integers, whose sums are exact in any order, with a rare Inf or NaN. Each tf32 value has 13 stray low bits.
std::shared_ptr<const Words> operand_words(DType type, std::size_t count) {
  const auto value = [](std::mt19937& random) {
    const u32 draw = random() % 2000;
    return draw == 0 ? HUGE_VAL : draw == 1 ? std::nan("") : (draw % 8 + 1) * (draw / 8 % 2 == 0 ? 1.0 : -1.0);
  };
  return words(count, [&](std::mt19937& random) -> u32 {
    const double low = value(random), high = value(random);
    if (type == DType::tf32) return std::bit_cast<u32>(static_cast<float>(low)) | (random() & 0x1fff);
    const auto narrow = type == DType::f16 ? core::to_f16 : core::to_bf16;
    return narrow(low) | u32{narrow(high)} << 16;
  });
}

// Any bits, with many ties, subnormals and values at the ends of each type's range.
u32 awkward_float(std::mt19937& random) {
  constexpr std::array<u32, 10> kEdges{0,          0x7f800000, 0x7f7fffff, 0x477fe000, 0x477ff000,
                                       0x33000000, 0x33000001, 0x387fe000, 0x7f7f8000, 0x7f800001};
  const u32 bits = random(), near_one = (bits & 0x807fffff) | (100 + random() % 45) << 23;
  switch (random() % 6) {
    case 0: return bits;
    case 1: return kEdges[bits / 2 % kEdges.size()] | bits << 31;
    case 2: return bits & 0x807fffff;
    case 3: return near_one & 0xfffff000;
    case 4: return near_one & 0xffff8000;
    default: return near_one;
  }
}

struct Layout {
  u32 start, leading, stride, swizzle;

  std::uint64_t descriptor() const {
    const std::uint64_t mode = swizzle == 0 ? 0 : swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3;
    return start / 16 | leading / 16 << 16 | std::uint64_t{stride / 16} << 32 | mode << 62;
  }
  std::string text() const {
    return fmt::format("(start {}, leading {}, stride {}, swizzle {})", start, leading, stride, swizzle);
  }
};

// Every variant of the probe, on every pair of layouts.
std::vector<ProbeCase> wgmma_cases(const std::vector<std::array<Layout, 2>>& layouts) {
  constexpr int kSharedBytes = 64 << 10;
  constexpr std::array<std::pair<const char*, DType>, 5> kVariants{{{"K-major", DType::f16},
                                                                    {"MN-major", DType::f16},
                                                                    {"A MN-major", DType::f16},
                                                                    {"B MN-major", DType::bf16},
                                                                    {"tf32", DType::tf32}}};
  struct Params {
    std::uint64_t a, b;
    int variant, accumulate, shared_bytes;
  };
  std::vector<ProbeCase> cases;
  for (int variant = 0; variant < std::ssize(kVariants); ++variant) {
    const auto input = operand_words(kVariants[variant].second, kSharedBytes / 4);
    for (const auto& [a, b] : layouts) {
      const Params params{a.descriptor(), b.descriptor(), variant, cases.size() % 3 != 0, kSharedBytes};
      cases.push_back({fmt::format("{} {} {}", kVariants[variant].first, a.text(), b.text()),
                       {launch_of("WgmmaProbe", "wgmma.cuh", 128, kSharedBytes, params)},
                       input,
                       128 * 108});
    }
  }
  return cases;
}

constexpr int kTmaSharedBytes = (16 << 10) + 8, kTensorWords = 1 << 16;
enum Transfer { kLoadBox, kStoreBox, kLoadBytes, kLoadPixels };
struct TmaParams {
  int transfer, offset, bytes;
  std::array<int, 5> at;
  int axes = 0;
  std::array<int, 3> offsets{};
};

const std::shared_ptr<const Words>& tensor_words() {
  static const auto input = random_words(kTensorWords);
  return input;
}

// A tensor of 11 x 6 x 4 x 2 pixels, with gaps between them.
cuda::TensorMap pixel_map(cuda::Buffer buffer, int element_bytes, int swizzle, Index channel_bytes) {
  const int box_bytes = swizzle == 0 ? 48 : swizzle;
  const Index pixel = core::round_up(channel_bytes, 16) + 16;
  return {.buffer = buffer,
          .offset_bytes = 48,
          .element_bytes = element_bytes,
          .sizes = {channel_bytes / element_bytes, 11, 6, 4, 2},
          .stride_bytes = {pixel, 12 * pixel, 72 * pixel, 300 * pixel},
          .box = {box_bytes / element_bytes, 7, 5, 3, 1},
          .swizzle_bytes = swizzle};
}

// Channel counts that end within a box, on and off a multiple of 16 bytes; boxes that start off the swizzle's period.
std::vector<ProbeCase> box_cases(cuda::Buffer buffer, const std::vector<std::array<int, 5>>& corners) {
  constexpr std::array<std::array<int, 5>, 4> kSteps{
      {{1, 1, 1, 1, 1}, {1, 2, 1, 1, 1}, {1, 2, 2, 2, 1}, {1, 3, 8, 1, 2}}};
  std::vector<ProbeCase> cases;
  std::mt19937 random;
  for (const int swizzle : {0, 32, 64, 128}) {
    for (const auto& steps : kSteps) {
      for (std::array<int, 5> at : corners) {
        const int element_bytes = random() % 3 == 0 ? 4 : 2;
        cuda::TensorMap map = pixel_map(buffer, element_bytes, swizzle, std::array{160, 144, 20, 132}[random() % 4]);
        map.steps = steps;
        at[0] /= element_bytes;
        cases.push_back(box_case(map, at, static_cast<int>(random() % 9) * 128));
      }
    }
  }
  return cases;
}

}  // namespace

std::vector<ProbeCase> warp_cases() {
  constexpr int kThreads = 96, kBlocks = 24, kWords = 8 * kThreads * kBlocks;
  const auto any = random_words(kWords), awkward = words(kWords, awkward_float);
  const std::vector<std::pair<const char*, std::shared_ptr<const Words>>> groups{
      {"mma f16", operand_words(DType::f16, kWords)},
      {"mma bf16", operand_words(DType::bf16, kWords)},
      {"mma tf32", operand_words(DType::tf32, kWords)},
      {"load_matrices", any},
      {"store_matrices", any},
      {"transpose_matrix and shuffles", any},
      {"copy_async", any},
      {"conversions", awkward},
      {"arithmetic", awkward},
      {"load_input_if", any},
      {"fma_pairs", awkward},
      {"store_global_if", any},
      {"arrive_after_copies", any}};
  std::vector<ProbeCase> cases;
  for (const auto& [label, input] : groups) {
    cuda::Launch launch = launch_of("WarpProbe", "warp.cuh", kThreads, 32 * kThreads, static_cast<int>(cases.size()));
    launch.grid[0] = kBlocks;
    cases.push_back({label, {launch}, input, kWords});
  }
  return cases;
}

std::vector<ProbeCase> grid_cases() {
  constexpr int kBlocks = 8, kWords = 256 * kBlocks, kLinks = 4;
  std::vector<cuda::Launch> chain;
  for (int link = 0; link < kLinks; ++link) {
    chain.push_back(launch_of("GridProbe", "grid.cuh", 384, 0, link));
    chain.back().grid[0] = kBlocks;
    chain.back().starts_early = link > 0;
  }
  return {{"launches that start early", chain, random_words(kWords), std::size_t{kLinks} * kWords}};
}

// As the halo kernels use them: starts at any pixel, odd row pitches, and offsets that make the groups overlap.
std::vector<ProbeCase> wgmma_cases_at_pixels() {
  std::vector<std::array<Layout, 2>> layouts;
  for (const u32 swizzle : {0, 32, 64, 128}) {
    const u32 pixel = std::max(swizzle, 16U), b = 2048;
    const auto add = [&](u32 start, u32 leading, u32 stride) {
      layouts.push_back({{{start, leading, stride, swizzle}, {b + 3 * start, leading, stride, swizzle}}});
    };
    add(0, 16 * pixel, 8 * pixel);
    add(pixel, 16 * pixel, 8 * pixel);
    add(3 * pixel, pixel, 8 * pixel);
    add(7 * pixel, 2 * pixel, 9 * pixel);
    add(5 * pixel, 18 * pixel, 11 * pixel);
    add(pixel, 8 * pixel, pixel);
    add(11 * pixel, 0, 10 * pixel);
    add(2 * pixel, 3 * pixel, 0);
    if (swizzle > 32) add(3 * pixel + 32, pixel, 9 * pixel);
  }
  return wgmma_cases(layouts);
}

std::vector<ProbeCase> wgmma_cases_at_any_offset() {
  std::mt19937 random;
  const auto draw = [&](u32 swizzle) {
    const auto offset = [&] { return static_cast<u32>(random() % 100 * 16); };
    return Layout{offset(), offset(), offset(), swizzle};
  };
  std::vector<std::array<Layout, 2>> layouts;
  for (const u32 a : {0, 32, 64, 128}) {
    for (const u32 b : {0U, 32U, 64U, 128U, a}) layouts.push_back({draw(a), draw(b)});
  }
  return wgmma_cases(layouts);
}

std::vector<ProbeCase> wgmma_register_cases() {
  constexpr int kSharedBytes = 16 << 10, kInputWords = 1 << 15;
  struct Params {
    std::uint64_t b;
    int variant, shared_bytes;
  };
  const std::array inputs{operand_words(DType::f16, kInputWords), operand_words(DType::bf16, kInputWords),
                          operand_words(DType::tf32, kInputWords), words(kInputWords, awkward_float)};
  std::vector<ProbeCase> cases;
  for (int variant = 0; variant < std::ssize(inputs); ++variant) {
    for (const Layout& b : {Layout{0, 1536, 128, 0}, Layout{1024, 16, 1024, 128}}) {
      const Params params{b.descriptor(), variant, kSharedBytes};
      cases.push_back({fmt::format("variant {} {}", variant, b.text()),
                       {launch_of("WgmmaRegistersProbe", "wgmma_registers.cuh", 128, kSharedBytes, params)},
                       inputs[variant],
                       128 * 48});
    }
  }
  return cases;
}

ProbeCase box_case(const cuda::TensorMap& map, const std::array<int, 5>& at, int offset) {
  const bool stores = map.buffer == cuda::Buffer::output;
  TmaParams params{stores ? kStoreBox : kLoadBox, offset, map.element_bytes, at};
  std::string label =
      fmt::format("{}-byte elements, swizzle {}, offset {}:", map.element_bytes, map.swizzle_bytes, offset);
  for (int axis = 0; axis < 5; ++axis) {
    params.bytes *= core::ceil_div(map.box[axis], std::max(map.steps[axis], 1));
    label += fmt::format(" ({} by {} at {} of {})", map.box[axis], map.steps[axis], at[axis], map.sizes[axis]);
  }
  cuda::Launch launch = launch_of("TmaProbe", "tma.cuh", 64, kTmaSharedBytes, params);
  launch.maps = {map};
  return {label, {launch}, tensor_words(), stores ? kTensorWords : 4096U};
}

std::vector<ProbeCase> tma_load_cases() {
  std::vector<ProbeCase> cases = box_cases(cuda::Buffer::image, {{0, 0, 0, 0, 0},
                                                                 {16, -1, -1, -1, 1},
                                                                 {-16, -3, 3, 2, 0},
                                                                 {112, 7, -2, 1, 1},
                                                                 {0, -7, 0, 0, 0},
                                                                 {0, 1, 1, 1, 2}});
  // Rows that overlap or repeat, and a box larger than its tensor.
  cuda::TensorMap odd = pixel_map(cuda::Buffer::image, 2, 64, 64);
  odd.stride_bytes = {16, 0, 4096, 32};
  cases.push_back(box_case(odd, {0, -1, 2, 0, 1}, 0));
  odd.sizes = {3, 2, 1, 1, 1};
  cases.push_back(box_case(odd, {0, -1, -1, -1, 0}, 128));
  cuda::TensorMap rounding = pixel_map(cuda::Buffer::image, 4, 128, 132);
  rounding.rounds_to_tf32 = true;
  cases.push_back(box_case(rounding, {0, -1, 0, 0, 0}, 0));
  cases.back().label = "rounding to tf32";
  cases.back().input = words(kTensorWords, awkward_float);
  const TmaParams bytes{kLoadBytes, 48, 1040, {80}};
  cases.push_back({"load_bytes", {launch_of("TmaProbe", "tma.cuh", 64, kTmaSharedBytes, bytes)}, tensor_words(), 4096});
  return cases;
}

// Corners on either side of the image's, strides that do not divide a row, and boxes that pass the last sample.
std::vector<ProbeCase> tma_pixel_cases() {
  std::vector<ProbeCase> cases;
  std::mt19937 random;
  const auto below = [&](Index end) { return static_cast<int>(random() % end); };
  for (int number = 0; number < 60; ++number) {
    cuda::TensorMap map = pixel_map(cuda::Buffer::image, 2, 128, 176);
    cuda::TensorMap::Im2col& walk = map.im2col.emplace(cuda::TensorMap::Im2col{1 + number % 3});
    map.box = {64, 64, 1, 1, 1};
    std::fill(map.sizes.begin() + walk.axes + 2, map.sizes.end(), 1);
    TmaParams params{kLoadPixels, 1024, 64 * 128, {64 * below(2), 0, 0, 0, below(map.sizes[walk.axes + 1])}, walk.axes};
    for (int axis = 0; axis < walk.axes; ++axis) {
      walk.lower[axis] = 1 - below(5);
      walk.upper[axis] = 2 - below(5);
      const int step = map.steps[1 + axis] = 1 + below(3);
      const Index positions = core::ceil_div(map.sizes[1 + axis] + walk.upper[axis] - walk.lower[axis], step);
      params.at[1 + axis] = walk.lower[axis] + step * below(positions);
      params.offsets[axis] = below(4);
    }
    cuda::Launch launch = launch_of("TmaProbe", "tma.cuh", 64, kTmaSharedBytes, params);
    launch.maps = {map};
    cases.push_back({fmt::format("im2col {}", number), {launch}, tensor_words(), 4096});
  }
  return cases;
}

std::vector<ProbeCase> tma_store_cases() {
  return box_cases(cuda::Buffer::output, {{0, 0, 0, 0, 0}, {16, 7, 3, 2, 1}, {112, 1, 1, 1, 1}});
}

}  // namespace haloconv::emulator
