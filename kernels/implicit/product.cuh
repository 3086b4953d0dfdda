#pragma once

#include "common/divisor.cuh"
#include "implicit/product.h"

namespace haloconv::kernels::implicit {

// What a row, a column or a term contributes to one of its two matrices. Offsets wrap, so that only their sums need to
// fit.
template <class Offset>
struct Share {
  Offset offset;
  u32 fields;
};

template <class Offset, int Which>
HALOCONV_DEVICE Share<Offset> share_of(const Numbers& numbers, int number) {
  Share<Offset> share{};
#pragma unroll
  for (int d = 0; d < 4; ++d) {
    const Digit& digit = numbers.digits[d];
    const Fields& fields = digit.fields[Which];
    const int value = d < 3 ? take_digit(number, digit.radix) : number, position = value * fields.step;
    const auto field = [&](int reach) { return u32(lesser(divide(greater(reach, 0), fields.unit), fields.guard)); };
    share.offset += Offset(value) * Offset(digit.strides[Which]);
    share.fields +=
        (field(fields.low - position) << fields.low_shift) + (field(fields.high + position) << fields.high_shift);
  }
  return share;
}

// One block's work. Tiles that share rows of the image come together, so that they find them in L2.
struct Tile {
  int column, row;  // Counted in tiles.
  int group, split;

  HALOCONV_DEVICE Tile(const Product& p, int item) {
    column = take_digit(item, p.column_tiles);
    row = take_digit(item, p.row_tiles);
    group = take_digit(item, p.groups);
    split = item;
  }

  HALOCONV_DEVICE int first_term(const Product& p) const { return split * p.split_terms; }
  HALOCONV_DEVICE int terms(const Product& p) const {
    return greater(lesser(p.split_terms, p.terms.count - first_term(p)), 0);
  }

  // An element of the output exists if the sum of these two has none of the output's guards.
  template <class Offset>
  HALOCONV_DEVICE Share<Offset> output_row(const Product& p, int number) const {
    return number < p.rows.count ? share_of<Offset, 1>(p.rows, number) : Share<Offset>{0, kPastLastRow};
  }
  template <class Offset>
  HALOCONV_DEVICE Share<Offset> output_column(const Product& p, int number) const {
    if (number >= p.columns.count) return {0, kPastLastColumn};
    const auto share = share_of<Offset, 1>(p.columns, number);
    return {Offset(share.offset + p.output.origin + group * p.output.group_stride), share.fields};
  }
  HALOCONV_DEVICE int channel_of(const Product& p, int number) const {
    number = divide(number, p.channel_step);
    return group * p.channels.value + take_digit(number, p.channels);
  }
};

}  // namespace haloconv::kernels::implicit
