#pragma once

#include <vector>

#include "core/convolution.hpp"
#include "core/parameters.hpp"

namespace haloconv::cpu {

// An element of an output before its rounding and its activation.
struct Sum {
  double value = 0;
  double magnitude = 0;  // The same sum, of absolute values.
  // How far the value may move because intermediate tensors are rounded, even if every addition is exact.
  double doubt = 0;
  core::Index parts = 1;     // Of a data gradient: the convolution's sums that it gathers.
  double magnification = 1;  // Of the convolution's errors, by a norm.
};

// The definition of every fusion, in float64 and one element at a time. It shares no code with the passes that run.
// The problem may be plain too.
class FusedReference {
 public:
  // The arguments are in host memory. Their outputs hold the old values, and are read only if beta is not 0.
  FusedReference(const core::Problem& problem, const core::Arguments& arguments);

  // For many sums: works out each element of the two factors once, unless they are too large to hold.
  void tabulate();

  // `role` is that of the output or of x2_gradient.
  Sum sum(core::Role role, const core::Position& position) const;

 private:
  struct Value {
    double value, doubt = 0;
  };
  struct Factor {
    core::Tensor tensor;
    core::View view{};  // Of the table.
    std::vector<Value> table;
  };
  Value element(core::Tensor tensor, const core::Position& at) const;
  core::Index joined_position(int axis, core::Index assembled) const;
  Value input(const core::Position& assembled) const;
  Sum convolved(const core::Position& position) const;
  Sum before_norm(core::Role role, const core::Position& position) const;
  Sum normalised(const core::Position& position) const;
  Sum gathered(core::Role role, const core::Position& position) const;

  core::Problem problem_;
  core::Arguments arguments_;
  core::InputFusion fusion_;
  core::Convolution plain_;
  core::View x_, x2_, w_, y_;
  core::Axes joined_, assembled_;
  Factor image_, other_;
};

double activated(const core::Activation& activation, double value);
// At zero, that from below.
double slope_at(const core::Activation& activation, double value);
// The most that computing it in the arithmetic of `type` may add, and the most by which it magnifies a difference.
double activation_error(const core::Activation& activation, core::DType type, double value);
double steepest_slope(const core::Activation& activation);

}  // namespace haloconv::cpu
