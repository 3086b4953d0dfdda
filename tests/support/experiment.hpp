#pragma once

#include <string>

#include "core/convolution.hpp"
#include "support/array.hpp"
#include "support/target.hpp"

namespace haloconv::testing {

// A problem with its data. Arrays have the roles of core::Buffers and the views of core::Convolution.
class Experiment {
 public:
  explicit Experiment(const core::Problem& problem, const Trial& trial = {});

  const core::Problem& problem() const { return problem_; }
  const core::Convolution& convolution() const { return convolution_; }
  const Trial& trial() const { return trial_; }
  Array& image() { return image_; }
  Array& other() { return other_; }
  Array& bias() { return bias_; }
  const Array& output() const { return output_; }
  // The most products in one element of the output.
  core::Index terms() const;

  // Small integers, thinned until the sums are exact in the problem's type.
  void fill_with_integers();
  // Uniform in (-1, 1), with the image scaled so that sums stay near 1.
  void fill_with_reals();
  // Passes the image as the other operand too. It must be at least as large.
  void share_image() { shares_image_ = true; }

  // Poisons the output and the workspace, runs, and throws if anything but the output's elements has changed.
  void run(const Target& target);
  // That of the latest run, as text.
  const std::string& config() const { return config_; }

  // The reference, unrounded.
  double expected(const Position& position) const;

 private:
  struct Scratch;
  template <class Locate>
  core::Arguments arguments(Scratch& scratch, Locate locate);
  void run_on_cpu(const Target& target);
  void run_on_gpu(const Target& target);
  void run_on_emulator(const Target& target);
  Array& second() { return shares_image_ ? image_ : other_; }

  core::Problem problem_;
  core::Convolution convolution_;
  Trial trial_;
  Array image_, other_, bias_, output_, old_output_;
  bool shares_image_ = false;
  int runs_ = 0;
  std::string config_;
};

// A well-mixed function of its arguments, so that data does not depend on the order in which it is made.
constexpr std::uint64_t scramble(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = (seed * 0xd1342543de82ef95 + index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace haloconv::testing
