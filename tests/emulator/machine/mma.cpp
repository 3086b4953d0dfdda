#include <cstring>

#include "emulator/machine/block.hpp"
#include "emulator/machine/numbers.hpp"

namespace haloconv::emulator {
namespace {

// An 8x8 matrix of 16-bit values. Word i, which is two neighbours of row i / 4, is the fragment of lane i.
using Matrix = std::array<u32, kLanes>;

Matrix transposed(const Matrix& matrix) {
  Matrix result{};
  for (int lane = 0; lane < kLanes; ++lane) {
    const int column = lane / 4, word = lane % 4 * 8 + column / 2, shift = column % 2 * 16;
    result[lane] = (matrix[word] >> shift & 0xffff) | matrix[word + 4] >> shift << 16;
  }
  return result;
}

struct Move {
  u32 row;
  bool transposed;
  u32* fragments;
};

Move& move_of(const LaneArguments& lanes, int lane) { return *static_cast<Move*>(lanes[lane]); }

void execute_load(const LaneArguments& lanes) {
  require_whole_warp("load_matrices");
  for (int m = 0; m < 4; ++m) {
    Matrix matrix{};
    for (int row = 0; row < 8; ++row) {
      std::memcpy(&matrix[row * 4], block().shared.read(move_of(lanes, m * 8 + row).row, 16), 16);
    }
    if (move_of(lanes, 0).transposed) matrix = transposed(matrix);
    for (int lane = 0; lane < kLanes; ++lane) move_of(lanes, lane).fragments[m] = matrix[lane];
  }
}

void execute_store(const LaneArguments& lanes) {
  require_whole_warp("store_matrices");
  const int first_thread = thread_index() / kLanes * kLanes;
  for (int m = 0; m < 4; ++m) {
    Matrix matrix{};
    for (int lane = 0; lane < kLanes; ++lane) matrix[lane] = move_of(lanes, lane).fragments[m];
    if (move_of(lanes, 0).transposed) matrix = transposed(matrix);
    for (int row = 0; row < 8; ++row) {
      const int lane = m * 8 + row;
      std::memcpy(block().shared.write(move_of(lanes, lane).row, 16, first_thread + lane), &matrix[row * 4], 16);
    }
  }
}

struct Fragments {
  float* d;
  const u32* a;
  std::array<u32, 2> b;
};

template <Element Type>
void execute_mma(const LaneArguments& lanes) {
  require_whole_warp("mma");
  constexpr int kPerWord = elements_per_word(Type), kDepth = 8 * kPerWord;
  float a[16][kDepth], b[kDepth][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const Fragments& own = *static_cast<Fragments*>(lanes[lane]);
    for (int i = 0; i < 4; ++i) decode(Type, own.a[i], &a[lane / 4 + i % 2 * 8][(lane % 4 + i / 2 * 4) * kPerWord]);
    for (int i = 0; i < 2; ++i) {
      float values[4];
      decode(Type, own.b[i], values);
      for (int j = 0; j < kPerWord; ++j) b[(lane % 4 + i * 4) * kPerWord + j][lane / 4] = values[j];
    }
  }
  for (int row = 0; row < 16; ++row) {
    float sums[8] = {};
    for (int k = 0; k < kDepth; ++k) {
      for (int column = 0; column < 8; ++column) sums[column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      static_cast<Fragments*>(lanes[row % 8 * 4 + column / 2])->d[row / 8 * 2 + column % 2] += sums[column];
    }
  }
}

}  // namespace

void load_matrices(u32 row, bool transposed, u32* fragments) {
  require_arch(75, "load_matrices");
  Move move{row, transposed, fragments};
  meet("load_matrices", &move, execute_load);
}

void store_matrices(u32 row, bool transposed, const u32* fragments) {
  require_arch(90, "store_matrices");
  Move move{row, transposed, const_cast<u32*>(fragments)};
  meet("store_matrices", &move, execute_store);
}

u32 transpose_matrix(u32 fragment) {
  require_arch(75, "transpose_matrix");
  meet("transpose_matrix", &fragment, [](const LaneArguments& lanes) {
    require_whole_warp("transpose_matrix");
    Matrix matrix{};
    for (int lane = 0; lane < kLanes; ++lane) matrix[lane] = *static_cast<u32*>(lanes[lane]);
    matrix = transposed(matrix);
    for (int lane = 0; lane < kLanes; ++lane) *static_cast<u32*>(lanes[lane]) = matrix[lane];
  });
  return fragment;
}

void mma(Element element, float* d, const u32* a, u32 b0, u32 b1) {
  require_arch(element == Element::f16 ? 75 : element == Element::e4m3 ? 89 : 80, "mma of this type");
  Fragments fragments{d, a, {b0, b1}};
  meet("mma", &fragments,
       element == Element::f16    ? execute_mma<Element::f16>
       : element == Element::bf16 ? execute_mma<Element::bf16>
       : element == Element::e4m3 ? execute_mma<Element::e4m3>
                                  : execute_mma<Element::tf32>);
}

}  // namespace haloconv::emulator
