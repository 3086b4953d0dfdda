#pragma once

#include "fft/tile.cuh"

// The launches of a convolution by FFT. Spec: T, shape(), kMinBlocks, and kPartial if outputs are partial sums.
namespace haloconv::kernels::fft {

// A block's chunk of one tile, and the places from which it comes and to which it goes.
template <class Spec>
struct Chunk {
  using T = typename Spec::T;
  static constexpr Level L = Spec::shape();
  static constexpr int kThreads = L.threads(), kTileBits = L.tile_bits(), kChunkBits = L.chunk_bits();
  static constexpr bool kIsOuter = L.idle_bits > 0, kTouchesTensors = kIsOuter || kChunkBits == 0;
  static constexpr int kLastStage = Fft<L>::kLastStage;

  const Operands& operands;
  const Params& p;

  // Worked out at each use, since a register that held them through a transform would spill.
  HALOCONV_DEVICE static u32 chunk() { return u32(ptx::here(ptx::block_index())) % (1 << kChunkBits); }
  HALOCONV_DEVICE static int item() { return u32(ptx::here(ptx::block_index())) >> kChunkBits; }

  HALOCONV_DEVICE Complex* tile_at(i64 bytes, int number) const {
    return reinterpret_cast<Complex*>(static_cast<char*>(operands.scratch) + bytes) + (i64(number) << kTileBits);
  }

  // Between the levels, points lie by their index.
  template <int Stage>
  HALOCONV_DEVICE void load(Points& points, const Complex* tile) const {
    tile += Fft<L>::first_index(Stage, chunk());
#pragma unroll
    for (int j = 0; j < kRadix; ++j) points[j] = ptx::load_global<Complex>(tile + Fft<L>::index_step(Stage, j));
  }
  template <int Stage>
  HALOCONV_DEVICE void store(const Points& points, Complex* tile) const {
    tile += Fft<L>::first_index(Stage, chunk());
#pragma unroll
    for (int j = 0; j < kRadix; ++j) ptx::store_global(tile + Fft<L>::index_step(Stage, j), points[j]);
  }

  // Any order will do for a finished spectrum. This one is the first stage's, whose accesses are adjacent.
  HALOCONV_DEVICE void load_spectrum(Points& points, const Complex* tile) const { load<0>(points, tile); }
  HALOCONV_DEVICE void store_spectrum(const Points& points, Complex* tile) const { store<0>(points, tile); }

  // Takes one of the input's tiles through this level.
  HALOCONV_DEVICE void transform(Points& points, int number) const {
    if constexpr (kTouchesTensors) {
      const int r = take_digit(number, p.r_count), group = take_digit(number, p.groups);
      const Tile<L> tile(p.input, group, p.r_is_tile ? number : r, p.r_is_tile ? r : number, chunk());
      tile.load(points, static_cast<const T*>(p.reads_other ? operands.other : operands.image));
    } else {
      load<0>(points, tile_at(p.input_spectra, number));
    }
    Fft<L>::forward(points, chunk());
  }

  HALOCONV_DEVICE Complex* output_tile() const {
    return tile_at(p.output_spectra + ptx::block_index(1) * p.split_bytes, item());
  }

  // Takes the block's output back through this level.
  HALOCONV_DEVICE void transform_back(Points& points) const {
    Fft<L>::inverse(points, chunk());
    if constexpr (kTouchesTensors) {
      int number = item();
      const int n = take_digit(number, p.n_count), group = take_digit(number, p.groups);
      store_reals(points, Tile<L>(p.output, group, n, number, chunk()), p.first_channel + group * p.n_count.value + n);
    } else {
      store<0>(points, output_tile());
    }
  }

  HALOCONV_DEVICE void store_reals(Points& points, const Tile<L>& tile, int channel) const {
    const epilogues::Epilogue<T, 1> epilogue{operands};
    const float bias = epilogue.bias_if(true, channel);
    float* partial = static_cast<float*>(operands.scratch) + ptx::block_index(1) * p.partial_elements;
    tile.store(points, [&](bool exists, i64 at, float sum) {
      if constexpr (Spec::kPartial) {
        ptx::store_global_if(exists, partial + at, Vector<u32, 1>{ptx::bits_of(sum)});
      } else {
        epilogue.store_if(
            exists, static_cast<T*>(operands.output) + at, {sum}, [&](int) { return bias; }, {}, epilogue.adds_old());
      }
    });
  }
};

// An operand's tiles through one level, into the scratch.
template <class Spec>
struct Forward {
  using Params = fft::Params;
  static constexpr int kThreads = Chunk<Spec>::kThreads, kMinBlocks = Spec::kMinBlocks;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Chunk<Spec> block{operands, p};
    Points points;
    block.transform(points, block.item());
    if constexpr (Chunk<Spec>::kIsOuter) {
      block.template store<Chunk<Spec>::kLastStage>(points, block.tile_at(p.input_spectra, block.item()));
    } else {
      block.store_spectrum(points, block.tile_at(p.input_spectra, block.item()));
    }
  }
};

// Sums products of spectra, and takes the sum back through the inner level. With kTransformsImage, it takes the image's
// tiles through that level itself. Without kSums, there is one product.
template <class Spec>
struct Multiply {
  using Params = fft::Params;
  static constexpr int kThreads = Chunk<Spec>::kThreads, kMinBlocks = Spec::kMinBlocks;

  HALOCONV_DEVICE static int first_other(const Params& p) {
    int number = Chunk<Spec>::item();
    const int n = take_digit(number, p.n_count);
    return (n * p.groups.value + take_digit(number, p.groups)) * p.r_count.value;
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Chunk<Spec> block{operands, p};
    const int first_image = divide(block.item(), p.n_count) * p.r_count.value;
    const int first = Spec::kSums ? ptx::block_index(1) * p.split_length : 0;
    const int end = Spec::kSums ? lesser(first + p.split_length, p.r_count.value) : 1;
    Points sums{};
#pragma unroll 1
    for (int r = first; r < end; ++r) {
      Points image, other;
      if constexpr (Spec::kTransformsImage) {
        if (r > first) ptx::sync_block();
        block.transform(image, first_image + r);
      } else {
        block.load_spectrum(image, block.tile_at(p.input_spectra, first_image + r));
      }
      block.load_spectrum(other, block.tile_at(p.other_spectra, first_other(p) + r));
#pragma unroll
      for (int j = 0; j < kRadix; ++j) sums[j] = correlated(sums[j], image[j], other[j]);
    }
    block.transform_back(sums);
  }
};

// The output's tiles back through the outer level.
template <class Spec>
struct Inverse {
  using Params = fft::Params;
  static constexpr int kThreads = Chunk<Spec>::kThreads, kMinBlocks = Spec::kMinBlocks;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Chunk<Spec> block{operands, p};
    Points points;
    block.template load<Chunk<Spec>::kLastStage>(points, block.output_tile());
    block.transform_back(points);
  }
};

}  // namespace haloconv::kernels::fft
