#pragma once

#include "epilogues/epilogue.cuh"
#include "transform/line.cuh"

// Spec: T; shape(), the Matrix; kScaled; and of the box, kVectors and kByPosition.
namespace haloconv::kernels::transform {

// The position and the first channel of a thread.
template <int ByPosition, int Count>
struct Spot {
  int position = ptx::block_index(), channel;

  HALOCONV_DEVICE explicit Spot(const Params& p) {
    const Seat<ByPosition> seat;
    channel = (take_digit(position, p.channel_tiles) * kLanes + seat.lane) * Count;
    position = position * kPositions + seat.position;
  }
  HALOCONV_DEVICE bool is_in_terms(const Params& p) const { return (position < p.positions) & (channel < p.channels); }
  HALOCONV_DEVICE i64 offset(const Params& p, int term) const {
    return term * p.term_stride + position * p.pitch + channel;
  }
};

// From the image, divided by its scales, to the output.
template <class Spec>
struct MakeTerms {
  using Params = transform::Params;
  static constexpr int kThreads = transform::kThreads, kMinBlocks = 2;
  static constexpr int kTerms = Spec::shape().rows, kElements = Spec::shape().columns;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Spot<Spec::kByPosition, kTermChannels> read(p);
    const Line line(p.box, read.position);
    Channels<Spec> elements[kElements];
#pragma unroll
    for (int i = 0; i < kElements; ++i) elements[i].load(operands, p.box, line, i, read.channel);

    Vector<float, kTermChannels> sums[kTerms];
#pragma unroll
    for (int i = 0; i < kTermChannels; ++i) {
      const int channel = read.channel + i;
      const float factor = factor_if((channel < p.box.channels) & (line.sample < p.box.samples), operands,
                                     p.box.scales_channels ? channel : line.sample);
#pragma unroll
      for (int term = 0; term < kTerms; ++term)
        sums[term].at[i] = row_times<Spec>(term, [&](int element) { return elements[element][i] * factor; });
    }
    Words4 terms[kTerms];
#pragma unroll
    for (int term = 0; term < kTerms; ++term)
      terms[term] = epilogues::Epilogue<f16, kTermChannels>::narrowed(sums[term]);
    if constexpr (Spec::kByPosition) transpose<true>(terms);

    const Spot<false, kTermChannels> written(p);
#pragma unroll
    for (int term = 0; term < kTerms; ++term)
      ptx::store_global_if(written.is_in_terms(p), static_cast<f16*>(operands.output) + written.offset(p, term),
                           terms[term]);
  }

 private:
  // The reciprocal of a scale, which is a power of two. It is finite even if it is not wanted.
  HALOCONV_DEVICE static float factor_if(bool wanted, const Operands& operands, int index) {
    if constexpr (!Spec::kScaled) return 1;
    const float* scale = static_cast<const float*>(operands.extra[kXScale]) + index;
    return ptx::float_of((254u << 23) - ptx::load_input_if<4>(wanted, scale).at[0]);
  }
};

// From the sums of terms, which are the image, through the epilogue. Samples and channels each have a scale.
template <class Spec>
struct CombineTerms {
  using T = typename Spec::T;
  using Params = transform::Params;
  using Sums = Vector<float, kSumChannels>;
  static constexpr int kThreads = transform::kThreads, kMinBlocks = 4;
  static constexpr int kElements = Spec::shape().rows, kTerms = Spec::shape().columns;
  static constexpr int kAtOnce = Spec::kVectors ? kSumChannels : 1;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Spot<false, kSumChannels> read(p);
    Sums terms[kTerms], elements[kElements];
#pragma unroll
    for (int term = 0; term < kTerms; ++term) {
      const float* from = static_cast<const float*>(operands.image) + read.offset(p, term);
      terms[term] = ptx::bit_cast<Sums>(ptx::load_input_if<sizeof(Sums)>(read.is_in_terms(p), from));
    }
#pragma unroll
    for (int i = 0; i < kElements * kSumChannels; ++i) {
      const auto of_term = [&](int term) { return terms[term].at[i % kSumChannels]; };
      elements[i / kSumChannels].at[i % kSumChannels] =
          row_times<Spec>(i / kSumChannels, of_term) * (1.f / Spec::shape().divisor);
    }
    if constexpr (Spec::kByPosition) transpose<false>(elements);

    const Spot<Spec::kByPosition, kSumChannels> written(p);
    const Line line(p.box, written.position);
#pragma unroll
    for (int first = 0; first < kSumChannels; first += kAtOnce)
      store(operands, p, line, written.channel + first,
            [&](int element, int i) { return elements[element].at[first + i]; });
  }

 private:
  template <class Sum>
  HALOCONV_DEVICE static void store(const Operands& operands, const Params& p, const Line& line, int channel,
                                    const Sum& sum) {
    const epilogues::EpilogueOf<Spec, kAtOnce> epilogue{operands, p.slope};
    const bool exists = (channel < p.box.channels) & (line.sample < p.box.samples);
    const auto address = [&](int element) {
      return static_cast<T*>(operands.output) + line.offset_of(p.box, element, channel);
    };
    typename decltype(epilogue)::Words residuals[kElements];
#pragma unroll
    for (int element = 0; element < kElements; ++element)
      residuals[element] = epilogue.residual_if(exists & line.has(p.box, element), address(element));
    float scales[kAtOnce], biases[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      scales[i] = epilogues::scale_if < Spec::kScaled ? kBySampleAndChannel
                                                      : kUnscaled > (operands, exists, line.sample, channel + i);
      biases[i] = epilogue.bias_if(exists, channel + i);
    }
#pragma unroll
    for (int element = 0; element < kElements; ++element) {
      Vector<float, kAtOnce> sums;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) sums.at[i] = sum(element, i) * scales[i];
      epilogue.store_if(
          exists & line.has(p.box, element), address(element), sums, [&](int i) { return biases[i]; },
          residuals[element], epilogue.adds_old());
    }
  }
};

}  // namespace haloconv::kernels::transform
