#pragma once

#include "common/entry.cuh"
#include "epilogues/store.h"

// Means and variances of an output. Only distances from a running mean are squared, so nothing cancels.
namespace haloconv::kernels::epilogues {

// Of some values: `spread` sums their squared distances from the mean.
struct alignas(16) Summary {
  float count, mean, spread, unused;

  HALOCONV_DEVICE void merge(const Summary& other) {
    const float total = count + other.count, share = total > 0 ? other.count * ptx::reciprocal(total) : 0;
    const float distance = other.mean - mean;
    mean = count > 0 ? ptx::fma(distance, share, mean) : other.mean;
    spread += other.spread + distance * count * (distance * share);
    count = total;
  }

  HALOCONV_DEVICE Summary of_lane(int mask) const {
    return {ptx::shuffle_xor(count, mask), ptx::shuffle_xor(mean, mask), ptx::shuffle_xor(spread, mask)};
  }

  HALOCONV_DEVICE void store(float* moments, int channel, int /*channels*/) const {
    ptx::store_global(moments + 2 * channel, mean);
    ptx::store_global(moments + 2 * channel + 1, spread < 0 ? 0 : spread / count);
  }
};

// Merges the shares of every `step`-th lane. The first `step` lanes get the results.
template <class Share>
HALOCONV_DEVICE void merge_lanes(Share& share, int step) {
#pragma unroll
  for (; step < 32; step *= 2) share.merge(share.of_lane(step));
}

// Writes the warp's share of each of its first `channels` channels, `pitch` apart.
template <int Values, class ShareOf>
HALOCONV_DEVICE void leave_shares(Summary* to, int pitch, int channels, int channel_vector, ShareOf share_of) {
  const u32 lane = u32(ptx::here(ptx::thread_index())) % 32;
#pragma unroll
  for (int value = 0; value < Values; ++value) {
    auto share = share_of(value);
    merge_lanes(share, 4);
    const int channel = channel_of_value(value, lane, channel_vector);
    ptx::store_global_if((lane < 4) & (channel < channels), to + channel * pitch, ptx::bit_cast<Words4>(share));
  }
}

// One thread's summaries of the `Values` channels that it stores. They grow by a batch of pixels at a time.
template <int Values>
class RunningMoments {
 public:
  // One channel's distances within a batch.
  struct Batch {
    float sum = 0, squares = 0;
  };

  HALOCONV_DEVICE void open_batches(int pixels) {
    is_fresh_ = count_ == 0;
    count_ += pixels;
    weight_ = count_ > 0 ? ptx::reciprocal(count_) : 0;
  }

  HALOCONV_DEVICE void add(Batch& batch, int value, float x, bool inside, bool is_first) {
    if (is_first && is_fresh_ && inside) means_[value] = x;
    const float distance = inside ? x - means_[value] : 0;
    batch.sum += distance;
    batch.squares = ptx::fma(distance, distance, batch.squares);
  }

  HALOCONV_DEVICE void close(const Batch& batch, int value) {
    const float move = batch.sum * weight_;
    means_[value] += move;
    spreads_[value] += ptx::fma(-batch.sum, move, batch.squares);
  }

  HALOCONV_DEVICE void flush(Summary* to, int pitch, int channels, int channel_vector) {
    leave_shares<Values>(to, pitch, channels, channel_vector, [&](int value) {
      return Summary{count_, means_[value], spreads_[value]};
    });
    *this = {};
  }

 private:
  float count_ = 0, weight_ = 0;
  bool is_fresh_ = true;
  float means_[Values] = {}, spreads_[Values] = {};
};

}  // namespace haloconv::kernels::epilogues
