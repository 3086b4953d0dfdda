// A worker whose device is the host, and whose kernels are host twins of those in samples/ and job/.
#include "sweep/run/worker.hpp"
#include "sweep/capture/capture.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "core/error.hpp"
#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

// Tests follow the workers through this file.
void note(const std::string& event) {
  if (const char* path = std::getenv("STANDIN_LOG")) std::ofstream(path, std::ios::app) << event << '\n';
}

template <class T>
T argument(const Launch& launch, std::size_t index) {
  T value;
  std::memcpy(&value, launch.arguments[index].data.data(), sizeof value);
  return value;
}

bool differ_as_floats(const Comparison& comparison) {
  const auto* a = reinterpret_cast<const float*>(comparison.region.start);
  return !std::equal(
      a, a + comparison.region.bytes / 4, reinterpret_cast<const float*>(comparison.other), [&](float x, float y) {
        return std::abs(x - y) <= comparison.tolerance.absolute + comparison.tolerance.relative * std::abs(x);
      });
}

class HostDevice final : public Device {
 public:
  DeviceFacts facts() const override { return {"Stand-in", 90}; }

  char* reserve(Zone zone, std::int64_t bytes) override {
    if (bytes > 1 << 28) core::fail(core::Failure::out_of_memory, "out of memory");
    zones_[zone].resize(bytes);
    return zones_[zone].data();
  }

  void fill(Region region, Scalar scalar, Fill fill, std::int64_t largest, std::int64_t offset) override {
    const int size = size_of(scalar);
    for (std::int64_t i = 0; i < region.bytes / size; ++i) {
      const std::uint64_t random = scramble(i + (offset << 40));
      const std::uint64_t whole = fill == Fill::index ? i + offset : random % (largest + 1);
      const float real = static_cast<float>(random % 999 + 1) / 1000;
      std::memcpy(region.start + i * size, scalar == Scalar::f32 ? static_cast<const void*>(&real) : &whole, size);
    }
  }

  void upload(char* to, std::string_view bytes) override { std::ranges::copy(bytes, to); }
  void copy(char* to, Region from) override { std::memcpy(to, from.start, from.bytes); }

  std::vector<int> differ(std::span<const Comparison> comparisons) override {
    std::vector<int> differs;
    for (const Comparison& comparison : comparisons) {
      const bool is_loose = comparison.scalar == Scalar::f32 && comparison.tolerance.relative > 0;
      differs.push_back(is_loose
                            ? differ_as_floats(comparison)
                            : std::memcmp(comparison.region.start, comparison.other, comparison.region.bytes) != 0);
    }
    return differs;
  }

  void load(const std::string& source, const std::string& entry) override {
    entry_ = source_name_of(entry);
    const auto macro = [&](const std::string& start) {
      return std::stoi(source.substr(source.find(start) + start.size()));
    };
    if (entry_ == "scale") tile_ = macro("#define tile "), flaw_ = macro("#define flaw ");
  }

  Region symbol(const std::string&) override { return {reinterpret_cast<char*>(&factor_), sizeof factor_}; }

  void launch(const Launch& launch) override {
    note(fmt::format("launch {} {}", entry_, text_of(launch.block)));
    if (launch.block[0] == 1000) core::refuse("too many registers");
    if (launch.block[0] == 128 && entry_ == "faults_at_128") core::fail(core::Failure::device, "illegal address");
    if (launch.block[0] == 96 && entry_ == "faults_at_128") std::abort();
    if (launch.block[0] == 128 && entry_ == "hangs_at_128") {
      note(fmt::format("hang {}", getpid()));
      pause();
    }
    for (std::int64_t i = 0; i < launch.grid[0] * launch.block[0]; ++i) run_thread(launch, i);
  }

  // Best at 192 threads. A timed launch must find its inputs as they first were.
  double time(const Launch& launch) override {
    if (entry_ == "saxpy" && argument<float*>(launch, 3)[0] != first_y_) std::abort();
    this->launch(launch);
    return 10 + std::abs(volume(launch.block) - 192) / 64 + tile_;
  }

 private:
  void run_thread(const Launch& launch, std::int64_t i) {
    const auto floats = [&](std::size_t index) { return argument<float*>(launch, index); };
    const auto is_below = [&](std::size_t index) { return i < argument<int>(launch, index); };
    if (entry_ == "saxpy" && is_below(0)) {
      if (i == 0) first_y_ = floats(3)[0];
      floats(3)[i] += argument<float>(launch, 1) * floats(2)[i];
    }
    if (entry_ == "unchecked") floats(1)[i] = 2 * floats(0)[i];
    if (entry_ == "first_of_each_block" && is_below(2) && i % launch.block[0] == 0)
      floats(1)[i / launch.block[0]] = floats(0)[i];
    if (entry_.ends_with("_at_128") && is_below(1)) floats(0)[i] = 3;
    if (entry_ == "tells_the_time" && is_below(1)) argument<long long*>(launch, 0)[i] = ++clock_;
    for (std::int64_t at = i * tile_; entry_ == "scale" && at < (i + 1) * tile_ - flaw_; ++at) {
      if (at < argument<int>(launch, 2)) floats(0)[at] = factor_ * floats(1)[at];
    }
  }

  std::array<std::vector<char>, 2> zones_;
  std::string entry_;
  int tile_ = 0, flaw_ = 0;
  float factor_ = 0, first_y_ = 0;
  long long clock_ = 0;
};

Binary compile(const Compilation& compilation) {
  note("compile " + compilation.names[0]);
  if (compilation.names[0] == "crashes_compiler") std::abort();
  if (compilation.names[0] == "stalls_compiler") pause();
  if (compilation.source.find("no_such_name") != std::string::npos) return {"no_such_name is undefined"};
  Binary binary = compile_with_nvrtc(compilation);
  binary.cubin = compilation.source;
  return binary;
}

}  // namespace
}  // namespace haloconv::sweep

int main() {
  using namespace haloconv::sweep;
  serve(compile, [](int) {
    note("open");
    return std::make_unique<HostDevice>();
  });
}
