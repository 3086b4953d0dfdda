#pragma once

#include "common/divisor.h"
#include "common/team.h"

namespace haloconv::kernels::bias {

constexpr int kBlockThreads = 256, kResidentBlocks = 3;

// Each channel of each sample is one run of adjacent elements.
struct RunsParams {
  i64 span, length, sample_stride, channel_stride;
  int channels;
  int vectors;          // Of a channel, over all samples.
  Divisor run_vectors;  // Enough aligned vectors to cover any run.
  Teams teams;
  bool is_whole;  // Whether there is one split, which then writes the gradient itself.
};

// A matrix whose columns are channels. Several pixels may share a row, so that rows start on whole vectors.
struct ColumnsParams {
  i64 span, rows, pitch;
  int width;
  int block_vectors, block_rows;
  bool is_whole;
};

}  // namespace haloconv::kernels::bias
