#include "emulator/machine/wgmma_product.hpp"

#include <cstring>

#include "emulator/machine/numbers.hpp"

#ifdef __x86_64__
#define HALOCONV_ALSO_WITH_FMA __attribute__((target_clones("fma", "default")))
#else
#define HALOCONV_ALSO_WITH_FMA
#endif

namespace haloconv::emulator {
namespace {

constexpr int kRows = 64, kMaxDepth = 32, kTransposedDepth = 16;

// Values by position along the reduction, then by row of A or column of B.
using Operand = float[kMaxDepth][256];

class Descriptor {
 public:
  explicit Descriptor(u64 bits)
      : start_(field(bits, 0)),
        leading_(field(bits, 16)),
        stride_(field(bits, 32)),
        span_(bits >> 62 == 0 ? 0 : 256 >> (bits >> 62)) {
    if ((bits & 0x3fffc000c000c000) != 0) {
      fault("the wgmma descriptor {:#018x} has a field that overflowed, or a base offset", bits);
    }
  }

  // K-major: the chunk that holds the first or second half of a row's reduction.
  u32 along_reduction(u32 row, u32 half) const {
    const u32 within_group = span_ == 0 ? row % 8 * 16 + half * leading_ : row % 8 * span_ + half * 16;
    return swizzled(start_ + row / 8 * stride_ + within_group, span_);
  }

  // MN-major: the chunk that holds rows 8 * octet to 8 * octet + 7 at one position of the reduction.
  u32 across_reduction(u32 octet, u32 k) const {
    if (span_ == 0) return start_ + octet * stride_ + k % 8 * 16 + k / 8 * leading_;
    const u32 byte = octet * 16;
    return swizzled(start_ + byte % span_ + byte / span_ * leading_ + k % 8 * span_ + k / 8 * stride_, span_);
  }

 private:
  static u32 field(u64 bits, int at) { return (bits >> at & 0x3fff) << 4; }
  u32 start_, leading_, stride_, span_;
};

void read_operand(SharedMemory& shared, Element element, const Descriptor& descriptor, bool transposed, int rows,
                  Operand& operand, std::vector<u32>& chunks) {
  const int per_word = elements_per_word(element), per_chunk = 4 * per_word;
  const auto read = [&](u32 chunk, float* values) {
    u32 words[4];
    std::memcpy(words, shared.begin_reading(chunk, SharedMemory::Reader::wgmma), sizeof words);
    chunks.push_back(chunk);
    for (int i = 0; i < 4; ++i) decode(element, words[i], values + i * per_word);
  };
  for (int i = 0; i < 2 * rows; ++i) {
    if (transposed) {
      read(descriptor.across_reduction(i / kTransposedDepth, i % kTransposedDepth),
           &operand[i % kTransposedDepth][i / kTransposedDepth * 8]);
      continue;
    }
    float values[16];
    read(descriptor.along_reduction(i / 2, i % 2), values);
    for (int k = 0; k < per_chunk; ++k) operand[i % 2 * per_chunk + k][i / 2] = values[k];
  }
}

// Each 16x8 tile is one warp's four registers: two neighbours in row lane / 4, and two more eight rows below.
HALOCONV_ALSO_WITH_FMA void multiply_tiles(const Operand& a, const Operand& b, int depth, int rows, int columns,
                                           float* values) {
  using Octet = float __attribute__((vector_size(32), aligned(4)));
  for (int first_row = 0; first_row < rows; first_row += 8) {
    for (int column = 0; column < columns; column += 8) {
      Octet sums[8] = {};
      for (int k = 0; k < depth; ++k) {
        const Octet right = *reinterpret_cast<const Octet*>(&b[k][column]);
#pragma GCC unroll 8
        for (int row = 0; row < 8; ++row) sums[row] += a[k][first_row + row] * right;
      }
      float* to = values + first_row / 16 * kLanes * (columns / 2) + column / 2 + first_row / 8 % 2 * 2;
#pragma GCC unroll 32
      for (int lane = 0; lane < kLanes; ++lane) {
        std::memcpy(to + lane * (columns / 2), reinterpret_cast<const float*>(sums) + 2 * lane, 2 * sizeof(float));
      }
    }
  }
}

}  // namespace

Product multiply(SharedMemory& shared, const WgmmaShape& shape, u64 a, u64 b) {
  thread_local Operand left, right;
  Product product{shape, a, b};
  product.chunks.reserve(2 * (kRows + shape.columns));
  read_operand(shared, shape.element, Descriptor(a), shape.transpose_a, kRows, left, product.chunks);
  read_operand(shared, shape.element, Descriptor(b), shape.transpose_b, shape.columns, right, product.chunks);
  product.values.resize(kRows * shape.columns);
  multiply_tiles(left, right, 8 * elements_per_word(shape.element), kRows, shape.columns, product.values.data());
  return product;
}

void multiply_fragments(SharedMemory& shared, const std::array<const u32*, kLanes>& fragments, int warp,
                        Product& product) {
  thread_local Operand left, right;
  const WgmmaShape& shape = product.shape;
  const int per_word = elements_per_word(shape.element);
  for (int i = 0; i < 4 * kLanes; ++i) {
    const int lane = i / 4, word = i % 4;
    float values[4];
    decode(shape.element, fragments[lane][word], values);
    for (int k = 0; k < per_word; ++k)
      left[(word / 2 * 4 + lane % 4) * per_word + k][word % 2 * 8 + lane / 4] = values[k];
  }
  read_operand(shared, shape.element, Descriptor(product.b), false, shape.columns, right, product.chunks);
  product.values.resize(kRows * shape.columns);
  multiply_tiles(left, right, 8 * per_word, 16, shape.columns, &product.values[warp * 16 * shape.columns]);
}

}  // namespace haloconv::emulator
