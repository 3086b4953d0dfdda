#include "cuda/families/mma/patch.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/families/dense/numbers.hpp"

namespace haloconv::cuda::mma {
namespace {

using core::Index;
using dense::ceil_div;
using kernels::divisor_of;
using kernels::mma::kOffsetShift;
using kernels::mma::Reading;

constexpr int kMostSlots = (1 << (32 - kOffsetShift)) / kPieceBytes;
constexpr int kBankSlots = 8;  // That one pass over the banks serves.

// Powers of two, and the sizes that cut the axis into a few equal parts.
class Sizes {
 public:
  Sizes(int positions, int most, int multiple) {
    for (int size = 1; size <= most && (size < 2 * positions || size <= multiple); size *= 2) sizes_[count_++] = size;
    for (int parts = 1; parts <= 3; ++parts) {
      const int size = ceil_div(positions, parts);
      if (size <= most && std::find(begin(), end(), size) == end()) sizes_[count_++] = size;
    }
  }

  // The large ones first, which tend to win.
  std::reverse_iterator<const int*> begin() const { return std::reverse_iterator(sizes_.data() + count_); }
  std::reverse_iterator<const int*> end() const { return std::reverse_iterator(sizes_.data()); }

 private:
  std::array<int, 34> sizes_;
  int count_ = 0;
};

// Rows of a channels-first image come in whole sectors, and short ones waste most of theirs.
double pixels_fetched(const Tensor& image, const Sweeps& sweeps, const Shape& tile) {
  double pixels = 1;
  for (int axis = 0; axis < kWidth; ++axis) pixels *= static_cast<double>(sweeps[axis].span(tile[axis]));
  const auto span = static_cast<double>(sweeps[kWidth].span(tile[kWidth]));
  if (image.channels_adjacent()) return pixels * span;
  const double waste = (sweeps[kWidth].taps > 1 ? 48.0 : 16.0) / image.element_bytes();
  return pixels * std::max(span, std::min<double>(span * sweeps[kWidth].load_step() + waste, image.size(2)));
}

Reading reading_for(const Tensor& image, const PatchRequest& request, int arch) {
  const int piece = kPieceBytes / image.element_bytes();
  const bool narrow = image.element_bytes() == 2;
  // tf32 is rounded on its way through registers.
  if (image.channel_vector(piece) == piece)
    return image.element_bytes() <= 2 && arch >= 80 ? Reading::kAsync : Reading::kPieces;
  const bool pairs = narrow && !image.channels_adjacent() && image.pixel_vector(2) == 2 &&
                     request.sweeps[kWidth].load_step() == 1 && (request.even_corners || request.may_lead);
  return pairs ? Reading::kPairs : Reading::kElements;
}

int pad_to(int slots, int residue) { return slots + static_cast<int>(core::floor_mod(residue - slots, kBankSlots)); }

void estimate(PatchPlan& plan, const Tensor& image, const PatchRequest& request) {
  const int tasks = ceil_div(plan.patch.entries, plan.patch.lanes.value);
  const int words = kernels::mma::task_registers(plan.reading, image.element_bytes());
  const double warp_tasks = tasks * request.threads / 32.0;
  const bool whole = plan.reading == Reading::kAsync || plan.reading == Reading::kPieces;
  plan.l2_bytes = pixels_fetched(image, request.sweeps, request.tile) * request.pieces * kPieceBytes;
  if (plan.reading != Reading::kAsync) plan.patch.rounds = ceil_div(tasks, request.registers / words);
  plan.shared_cycles = whole ? warp_tasks * (request.pieces == 2 ? 14 : 10) : warp_tasks * 10 + plan.l2_bytes / 48;
  const int batch = plan.reading == Reading::kAsync ? kernels::mma::kCopyBatch : request.registers / words;
  plan.instructions = 15 + dense::round_up(tasks, batch) * (plan.reading == Reading::kAsync ? 10
                                                            : whole                         ? 20
                                                                                            : 18 + 5 * words);
  plan.table_bytes =
      dense::round_up(8 * (dense::round_up(tasks, batch) * plan.patch.lanes.value + request.threads), 16);
}

}  // namespace

double count_tiles(const Sweeps& sweeps, const Shape& tile) {
  double tiles = 1;
  for (int axis = 0; axis < kAxes; ++axis) tiles *= ceil_div(sweeps[axis].positions, tile[axis]);
  return tiles;
}

std::vector<Shape> tiles_for(const Tensor& image, const Sweeps& sweeps, int pixels, int multiple, int height_multiple) {
  constexpr std::size_t kKept = 3;
  const double load_weight = image.channels_adjacent() ? 0.1 : 0.25;
  std::vector<std::pair<double, Shape>> ranked;
  ranked.reserve(kKept + 1);
  const Sweeps planar{Sweep{}, Sweep{}, sweeps[2], sweeps[3]};
  for (const int width : Sizes(sweeps[3].positions, pixels, multiple)) {
    for (const int height : Sizes(sweeps[2].positions, pixels / width, 1)) {
      if (height % height_multiple != 0) continue;
      const double ragged = width % 8 == 0 ? 1 : 1.03, narrow = 1 + 0.02 / width;
      // At best the planes and the samples fill the tile, and add no border.
      const Shape flat{1, 1, height, width};
      const double least =
          height * width * (multiple > 1 ? 1.25 : 1) + load_weight * pixels_fetched(image, planar, flat);
      if (ranked.size() == kKept && count_tiles(sweeps, flat) * least > ranked.back().first) continue;
      for (const int depth : Sizes(sweeps[1].positions, pixels / width / height, 1)) {
        const int volume = depth * height * width, unit = multiple / std::gcd(multiple, volume);
        const Shape tile{std::min(sweeps[0].positions, pixels / volume) / unit * unit, depth, height, width};
        if (tile[0] == 0) continue;
        const double products = multiple > 1 ? tile[0] * volume + pixels / 4.0 : pixels;
        const double cost = products * ragged + load_weight * pixels_fetched(image, sweeps, tile);
        const std::pair entry{count_tiles(sweeps, tile) * cost * narrow, tile};
        if (ranked.size() == kKept && entry > ranked.back()) continue;
        ranked.insert(std::ranges::upper_bound(ranked, entry), entry);
        if (ranked.size() > kKept) ranked.pop_back();
      }
    }
  }
  std::vector<Shape> tiles;
  tiles.reserve(ranked.size());
  for (const auto& [cost, tile] : ranked) tiles.push_back(tile);
  return tiles;
}

std::optional<PatchPlan> plan_patch(const Tensor& image, const PatchRequest& request, int arch) {
  PatchPlan plan{.reading = reading_for(image, request, arch)};
  kernels::mma::Patch& patch = plan.patch;
  int slots = 1, field = 0, tile_pixels = 1;
  double extent = 0;
  patch.entries = 1;
  for (int axis = kWidth; axis >= 0; --axis) {
    const Sweep& sweep = request.sweeps[axis];
    const int per_entry = axis == kWidth && plan.reading == Reading::kPairs ? 2 : 1;
    const Index span =
        core::round_up(sweep.span(request.tile[axis]) + (request.even_corners ? 0 : per_entry - 1), per_entry);
    // Where ldmatrix's eight pixels run on into the next row, that row continues in the next bank.
    if (tile_pixels % kBankSlots != 0 && request.tile[axis] > 1) slots = pad_to(slots, tile_pixels);
    if (span * slots > kMostSlots) return std::nullopt;
    const int bits = static_cast<int>(std::bit_width(static_cast<unsigned>(span - 1)));
    patch.axes[axis] = {.entries = divisor_of(span / per_entry),
                        .step = divisor_of(sweep.load_step()),
                        .size = static_cast<int>(image.view.sizes[view_axis(axis)]),
                        .field = field,
                        .room = 1 << bits,
                        .slots = slots,
                        .bytes = image.view.strides[view_axis(axis)] * image.element_bytes()};
    patch.guards |= 1U << (field + bits);
    patch.entries *= static_cast<int>(span) / per_entry;
    extent += static_cast<double>((span - 1) * sweep.load_step()) * static_cast<double>(patch.axes[axis].bytes);
    field += bits + 1;
    slots *= static_cast<int>(span);
    tile_pixels *= request.tile[axis];
  }
  if (field > kOffsetShift || extent >= 0x1p32) return std::nullopt;

  // Pieces that are written together, or read together as words, start in different banks.
  const int skew = request.read_by_words ? kBankSlots / 2 : std::max(kBankSlots / request.pieces, 1);
  patch.piece_bytes = pad_to(slots, skew) * kPieceBytes;
  patch.channel_bytes = image.view.strides[1] * image.element_bytes();
  patch.pieces = divisor_of(request.pieces);
  patch.lanes = divisor_of(request.threads / request.pieces);
  patch.pieces_fastest = image.channels_adjacent();
  estimate(plan, image, request);
  return plan;
}

kernels::mma::Tile tile_over(const kernels::mma::Patch& patch, const Sweeps& sweeps, const Shape& shape) {
  kernels::mma::Tile tile{.pixels = 1};
  for (int axis = 0; axis < kAxes; ++axis) {
    const Sweep& sweep = sweeps[axis];
    const int bytes = patch.axes[axis].slots * kPieceBytes;
    tile.axes[axis] = {.size = divisor_of(shape[axis]),
                       .count = divisor_of(ceil_div(sweep.positions, shape[axis])),
                       .hop = shape[axis] > 1 ? sweep.pitch() * bytes : 0,
                       .tap_hop = sweep.taps > 1 ? sweep.reach * bytes : 0,
                       .stride = sweep.stride};
    tile.pixels *= shape[axis];
  }
  return tile;
}

}  // namespace haloconv::cuda::mma
