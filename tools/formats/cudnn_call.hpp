#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/readers.hpp"

namespace haloconv::formats {

// A convolution as cuDNN logs it, in a legacy call or a graph.
struct CudnnCall {
  using Numbers = std::vector<core::Index>;
  struct Tensor {
    Numbers sizes, strides;  // N, C, then the spatial axes.
  };

  char pass = 'f';
  std::string data_type;
  bool allows_tf32 = true;
  bool bias = false;
  Tensor x, w, y;
  bool filter_is_channels_last = false;  // A legacy filter has a format in place of strides.
  Numbers stride, dilation, pad, pad_end;
  core::Index groups = 1;
};

// Refuses a call whose tensors do not agree.
Settings settings_of(const CudnnCall& call);

// The convolutions of an `apiLog` value.
std::vector<CudnnCall> calls_in_graph(std::string_view json);

}  // namespace haloconv::formats
