#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/hash.hpp"
#include "cpu/fused_reference.hpp"
#include "support/array.hpp"
#include "support/target.hpp"

namespace haloconv::testing {

// A problem with its data. The image and the other operand have the roles of core::Buffers.
class Experiment {
 public:
  explicit Experiment(const core::Problem& problem, const Trial& trial = {});

  const core::Problem& problem() const { return problem_; }
  // What is left of the problem without its fusions.
  const core::Convolution& convolution() const { return convolution_; }
  const Trial& trial() const { return trial_; }
  // One that the pass does not use is empty.
  Array& array(core::Role role) { return arrays_.at(role); }
  const Array& array(core::Role role) const { return arrays_.at(role); }
  Array& image() { return array(image_); }
  Array& other() { return array(other_); }
  Array& bias() { return array(core::Role::bias); }
  const Array& output() const { return array(core::Role::output); }
  // The most products in one element of the convolution's output.
  core::Index terms() const;

  // Small integers, thinned until the sums are exact in the problem's type.
  void fill_with_integers();
  // Uniform in (-1, 1), with the image scaled so that sums stay near 1.
  void fill_with_reals();
  // Passes the image as the other operand too. It must be at least as large.
  void share_image() { shares_image_ = true; }

  // Poisons the outputs and the workspace, runs, and throws if anything but the outputs' elements has changed.
  void run(const Target& target);
  // That of the latest run, as text.
  const std::string& config() const { return config_; }

  cpu::FusedReference reference() const;
  // An element of the output before its rounding and activation.
  double expected(const Position& position) const;

  core::Arguments host_arguments() const;

 private:
  struct Scratch;
  template <class Locate>
  core::Arguments arguments(Scratch& scratch, Locate locate);
  // With the old outputs.
  void run_on_cpu(const Target& target);
  void run_on_gpu(const Target& target);
  void run_on_emulator(const Target& target);
  core::Role passed_as(core::Role role) const { return shares_image_ && role == other_ ? image_ : role; }
  Array& second() { return array(passed_as(other_)); }

  core::Problem problem_;
  core::Convolution convolution_;
  Trial trial_;
  std::vector<core::Parameter> inputs_, outputs_;
  core::Role image_, other_;
  std::map<core::Role, Array> arrays_, old_outputs_;
  bool shares_image_ = false;
  int runs_ = 0;
  std::string config_;
};

// A well-mixed function of its arguments, so that data does not depend on the order in which it is made.
constexpr std::uint64_t scramble(std::uint64_t seed, std::uint64_t index) {
  return core::scramble(seed * 0xd1342543de82ef95 + index);
}

}  // namespace haloconv::testing
