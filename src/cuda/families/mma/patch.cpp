#include "cuda/families/mma/patch.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/families/dense/fusion.hpp"
#include "cuda/families/dense/numbers.hpp"

namespace haloconv::cuda::mma {
namespace {

using core::Index;
using dense::ceil_div;
using kernels::divisor_of;
using kernels::mma::Field;
using kernels::mma::kOffsetShift;
using kernels::mma::kProducers;
using kernels::mma::Reading;

constexpr int kMostBytes = 1 << (32 - kOffsetShift);  // That a code can count.
constexpr int kBankSlots = 8;                         // That one pass over the banks serves.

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

// A box has one piece more than is multiplied, so that the pixels of a row start in different banks.
bool suits_tma(const Tensor& image, const PatchRequest& request) {
  const int piece = kPieceBytes / image.element_bytes();
  if (!image.assembly.is_plain() || request.read_by_words || !is_mappable(image, 1)) return false;
  // TMA stops at the tensor's last channel, not at the group's.
  if (image.channels < image.view.sizes[1] && image.channels % (request.pieces * piece) != 0) return false;
  Index bytes = Index{request.pieces + 1} * kPieceBytes;
  for (int axis = 0; axis < kAxes; ++axis) {
    const Sweep& sweep = request.sweeps[axis];
    const Index span = sweep.span(request.tile[axis]);
    if (sweep.load_step() > dense::kLargestBoxStep || span * sweep.load_step() > dense::kLargestBox) return false;
    bytes *= span;
  }
  return (request.pieces + 1) * piece <= dense::kLargestBox && bytes <= kMostBytes;
}

Reading reading_for(const Tensor& image, const PatchRequest& request, int arch) {
  const int piece = kPieceBytes / image.element_bytes();
  if (request.stem_taps > 0) return Reading::kStem;
  if (arch >= 90 && suits_tma(image, request)) return Reading::kTma;
  // tf32 is rounded on its way through registers.
  const bool is_copy = image.element_bytes() <= 2 && !image.assembly.changes_values();
  if (image.channel_vector(piece) == piece) return is_copy && arch >= 80 ? Reading::kAsync : Reading::kPieces;
  if (request.may_be_planar && arch >= 80 && image.element_bytes() == 2 && !image.channels_adjacent() &&
      image.pixel_vector(8) == 8 && request.tile[kWidth] % 8 == 0)
    return Reading::kPlanar;
  const bool pairs = image.element_bytes() == 2 && !image.channels_adjacent() && image.pixel_vector(2) == 2 &&
                     image.assembly.width.is_plain() && request.sweeps[kWidth].load_step() == 1 &&
                     (request.even_corners || request.may_lead);
  return pairs ? Reading::kPairs : Reading::kElements;
}

kernels::mma::Intake intake_for(const Tensor& image, const PatchRequest& request, int arch) {
  const Reading reading = reading_for(image, request, arch);
  const bool is_ragged = image.channels * image.element_bytes() % kPieceBytes != 0 || is_small(request.consumers);
  return {
      .reading = reading,
      .ragged = (reading == Reading::kPairs || reading == Reading::kElements) && is_ragged,
      .slot_bytes = reading == Reading::kPlanar ? 2 : (reading == Reading::kTma ? request.pieces + 1 : 1) * kPieceBytes,
      .assembly = image.assembly};
}

int pad_to(int slots, int residue) { return slots + static_cast<int>(core::floor_mod(residue - slots, kBankSlots)); }

Field field_at(int first, Index span) { return {first, static_cast<int>(std::bit_ceil(static_cast<unsigned>(span)))}; }
kernels::u32 guard_of(const Field& field) { return static_cast<kernels::u32>(field.room) << field.first; }

int task_instructions(const kernels::mma::Intake& intake, int element_bytes) {
  const int words = intake.task_registers(element_bytes), pixels = intake.entry_pixels();
  const int reading = intake.copies() ? 12
                      : intake.reading == Reading::kPieces
                          ? 18
                          : 14 + words * (intake.reading == Reading::kStem ? 6 : 3 + intake.ragged);
  const int values =
      intake.assembly.changes_values() ? 20 + 8 * dense::activation_instructions(intake.assembly.activation) : 0;
  return reading + pixels * values + (intake.is_mapped() ? 25 + 12 * (intake.assembly.join != kernels::kNoJoin) : 0);
}

// The cycles for which one task of a warp holds L1. A load takes one for each line that it touches.
double task_wavefronts(const PatchPlan& plan, const Tensor& image) {
  const kernels::mma::Intake& intake = plan.intake;
  if (intake.reading == Reading::kPlanar) return 24;
  if (intake.reading == Reading::kAsync || intake.reading == Reading::kPieces) return 16;
  const kernels::mma::Patch::Axis& width = plan.patch.axes[kWidth];
  const double row_lines = 1.0 * width.entries.value * intake.entry_pixels() * width.step.value * width.bytes / 128;
  const double lines =
      image.channels_adjacent() ? 3 : std::min(1 + 32.0 / width.entries.value * (0.9 + row_lines), 32.0);
  return intake.task_registers(image.element_bytes()) * lines + 4 * intake.entry_pixels() + 2;
}

void estimate(PatchPlan& plan, const Tensor& image, const PatchRequest& request) {
  const kernels::mma::Intake& intake = plan.intake;
  const int tasks = plan.patch.tasks, batch = intake.batch(request.consumers.held_registers(), image.element_bytes());
  const double pixels = pixels_fetched(image, request.sweeps, request.tile);
  const int wanted_bytes = std::max(request.pieces * kPieceBytes, intake.slot_bytes);
  // L2 serves a lone sector no faster than two.
  const int bytes = std::min(image.channels_adjacent() ? std::max(wanted_bytes, 64) : wanted_bytes,
                             image.channels * image.element_bytes());
  plan.l2_bytes = pixels * bytes;
  if (intake.reading == Reading::kTma) {
    plan.shared_cycles = plan.patch.bytes / 128.0;
    plan.instructions = 25;
    return;
  }
  plan.rounds = intake.copies() ? 0 : ceil_div(tasks, batch);
  plan.shared_cycles = tasks * kernels::mma::kProducerWarps * task_wavefronts(plan, image);
  plan.instructions = 25 + (intake.reading == Reading::kStem || intake.assembly.scaled ? 60 : 0) +
                      tasks * task_instructions(intake, image.element_bytes());
  plan.table_bytes = dense::round_up(8 * (dense::round_up(tasks, batch) * plan.patch.lanes.value + kProducers), 16);
}

}  // namespace

// A mapped patch lies in one sample. A stem's has no border along its rows, but narrow ones waste their sectors.
Sweeps with_samples(Sweeps sweeps, const Tensor& image, bool is_stem) {
  sweeps[0].positions = static_cast<int>(image.view.sizes[0]);
  if (is_stem || !image.assembly.is_plain()) sweeps[0].most = 1;
  if (is_stem) sweeps[kWidth].least = image.channels_adjacent() ? 8 : 16;
  return sweeps;
}

std::string assembly_rejection(const core::Convolution& c) {
  if (c.on_input.join_channels > 0 && c.x.sizes[1] * core::size_of(c.operand_type()) % kPieceBytes != 0)
    return "its loaders join channels only after a multiple of 16 bytes";
  return dense::fusion_rejection(c);
}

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
  for (const int width : Sizes(sweeps[3].positions, pixels, std::max(multiple, height_multiple > 1 ? 8 : 1))) {
    // The stacks of a folded tile run on into other banks unless ldmatrix's eight lie in one row.
    if (height_multiple > 1 && width % 8 != 0) continue;
    if (width < std::min(sweeps[kWidth].least, sweeps[kWidth].positions)) continue;
    for (const int height : Sizes(sweeps[2].positions, pixels / width, 1)) {
      if (height % height_multiple != 0) continue;
      const double ragged = width % 8 == 0 ? 1 : width % 2 == 0 ? 1.05 : 1.12, narrow = 1 + 0.02 / width;
      // At best the planes and the samples fill the tile, and add no border.
      const Shape flat{1, 1, height, width};
      const double least =
          height * width * (multiple > 1 ? 1.25 : 1) + load_weight * pixels_fetched(image, planar, flat);
      if (ranked.size() == kKept && count_tiles(sweeps, flat) * least > ranked.back().first) continue;
      for (const int depth : Sizes(sweeps[1].positions, pixels / width / height, 1)) {
        const int volume = depth * height * width, unit = multiple / std::gcd(multiple, volume);
        const Shape tile{std::min({sweeps[0].positions, sweeps[0].most, pixels / volume}) / unit * unit, depth, height,
                         width};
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
  PatchPlan plan{.intake = intake_for(image, request, arch)};
  kernels::mma::Patch& patch = plan.patch;
  const bool by_tma = plan.intake.reading == Reading::kTma;
  int slots = 1, field = 0, tile_pixels = 1;
  double extent = 0;
  patch.entries = 1;
  for (int axis = kWidth; axis >= 0; --axis) {
    const Sweep& sweep = request.sweeps[axis];
    const int per_entry = axis == kWidth ? plan.intake.entry_pixels() : 1;
    const Index span =
        core::round_up(sweep.span(request.tile[axis]) + (request.even_corners ? 0 : per_entry - 1), per_entry);
    // Where ldmatrix's eight pixels run on into the next row, that row continues in the next bank.
    if (!by_tma && tile_pixels % kBankSlots != 0 && request.tile[axis] > 1) slots = pad_to(slots, tile_pixels);
    if (span * slots * plan.intake.slot_bytes > kMostBytes) return std::nullopt;
    patch.axes[axis] = {.entries = divisor_of(span / per_entry),
                        .step = divisor_of(sweep.load_step()),
                        .size = static_cast<int>(image.view.sizes[view_axis(axis)]),
                        .field = field_at(field, span),
                        .hop = slots * plan.intake.slot_bytes,
                        .bytes = image.view.strides[view_axis(axis)] * image.element_bytes()};
    patch.guards |= guard_of(patch.axes[axis].field);
    patch.entries *= static_cast<int>(span) / per_entry;
    extent += static_cast<double>((span - 1) * sweep.load_step()) * static_cast<double>(patch.axes[axis].bytes);
    field = static_cast<int>(std::bit_width(patch.guards));
    slots *= static_cast<int>(span);
    tile_pixels *= request.tile[axis];
  }
  patch.image = image.image();
  if (request.stem_taps > 0) {
    extent += 1.0 * request.stem_taps * request.stem_dilation * patch.image.column_bytes +
              1.0 * image.channels * patch.image.channel_bytes;
  }
  if (field > kOffsetShift || extent >= 0x1p32) return std::nullopt;

  // Pieces that are written together, or read together as words, start in different banks.
  const int pieces = request.pieces * (plan.intake.reading == Reading::kPlanar ? 8 : 1);
  const int skew = request.read_by_words ? kBankSlots / 2 : std::max(kBankSlots / pieces, 1);
  patch.piece_bytes = (by_tma ? 1 : pad_to(slots * plan.intake.slot_bytes / kPieceBytes, skew)) * kPieceBytes;
  patch.bytes = by_tma ? slots * plan.intake.slot_bytes : pieces * patch.piece_bytes;
  patch.assembly = dense::assembly_params(image);
  patch.channels = image.channels * std::max(request.stem_taps, 1);
  patch.stored_channels = divisor_of(image.channels);
  patch.stem_dilation = request.stem_dilation;
  patch.pieces = divisor_of(pieces);
  patch.lanes = divisor_of(kProducers / pieces);
  patch.pieces_fastest = image.channels_adjacent();
  patch.tasks = ceil_div(patch.entries, patch.lanes.value);
  estimate(plan, image, request);
  return plan;
}

void add_map(Launch& launch, const Tensor& image, const PatchPlan& plan, Buffer buffer) {
  if (plan.intake.reading != Reading::kTma) return;
  TensorMap map{.buffer = buffer,
                .element_bytes = image.element_bytes(),
                .sizes = {image.view.sizes[1]},
                .box = {plan.intake.slot_bytes / image.element_bytes()},
                .rounds_to_tf32 = image.dtype == core::DType::tf32};
  for (int i = 1; i <= kAxes; ++i) {
    const kernels::mma::Patch::Axis& axis = plan.patch.axes[kAxes - i];
    map.sizes[i] = axis.size;
    map.stride_bytes[i - 1] = std::max<Index>(axis.bytes, kPieceBytes);
    map.box[i] = axis.entries.value * axis.step.value;
    map.steps[i] = axis.step.value;
  }
  launch.maps.push_back(map);
}

kernels::mma::Tile tile_over(const kernels::mma::Patch& patch, const Sweeps& sweeps, const Shape& shape) {
  kernels::mma::Tile tile{.pixels = 1};
  for (int axis = 0; axis < kAxes; ++axis) {
    const Sweep& sweep = sweeps[axis];
    const int bytes = patch.axes[axis].hop;
    tile.axes[axis] = {.size = divisor_of(shape[axis]),
                       .count = divisor_of(ceil_div(sweep.positions, shape[axis])),
                       .field = field_at(static_cast<int>(std::bit_width(tile.guards)), shape[axis]),
                       .hop = shape[axis] > 1 ? sweep.pitch() * bytes : 0,
                       .tap_hop = sweep.taps > 1 ? sweep.reach * bytes : 0,
                       .stride = sweep.stride};
    tile.guards |= guard_of(tile.axes[axis].field);
    tile.pixels *= shape[axis];
  }
  return tile;
}

}  // namespace haloconv::cuda::mma
