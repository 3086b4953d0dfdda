#include "cuda/families/halo/feed.hpp"

#include <algorithm>

#include "cuda/families/dense/fusion.hpp"
#include "cuda/families/halo/common.hpp"

namespace haloconv::cuda::halo {
namespace {

using core::Index;
using dense::kLargestBox;
using dense::kLargestBoxStep;
using kernels::Access;
using kernels::Feed;
using kernels::Patch;

constexpr int kRegistersPerWarpgroupThread = 512;  // The register file, over 128.
constexpr double kLoadLatency = 1100, kCyclesPerInstruction = 2.1;

// Boxes that a part of the patch takes; 0 if TMA cannot read it.
int tma_boxes(const Tensor& tensor, const Patch& patch) {
  if (tensor.assembly.moves_pixels() || !is_mappable(tensor, 1)) return 0;
  // TMA stops at the tensor's last channel, not at the group's.
  const int patch_channels = patch.chunks * patch.pixel_bytes / tensor.element_bytes();
  if (tensor.channels < tensor.view.sizes[1] && tensor.channels % patch_channels != 0) return 0;

  const int column_step = patch.parts * patch.column_step;
  if (std::max({patch.plane_step, patch.row_step, column_step}) > kLargestBoxStep) return 0;
  // It takes several cycles for each pixel of a strided row, however small.
  if (column_step > 1 && tensor.channels * tensor.element_bytes() <= 16) return 0;
  if (std::max(patch.planes * patch.plane_step, patch.rows * patch.row_step) > kLargestBox) return 0;
  const int columns = ceil_div(patch.span, patch.parts);
  if (columns * column_step <= kLargestBox) return 1;
  return patch.planes * patch.rows == 1 ? ceil_div(columns, kLargestBox / column_step / 8 * 8) : 0;
}

Access gather_access(const Tensor& tensor, const PatchRequest& request) {
  const Patch& patch = request.patch;
  const bool pairs = tensor.element_bytes() == 2 && patch.column_step == 1 && request.first_column &&
                     tensor.assembly.width.is_plain() && !tensor.channels_adjacent() && tensor.pixel_vector(2) == 2;
  return {.loader = kernels::kGatherLoader,
          .channel_vector = tensor.channel_vector(16 / tensor.element_bytes()),
          .pixel_vector = pairs ? 2 : 1,
          .lead = pairs ? *request.first_column & 1 : 0,
          .channels_fastest = tensor.channels_adjacent(),
          .ragged = tensor.channels % (patch.chunks * patch.pixel_bytes / tensor.element_bytes()) != 0,
          .pieces = tensor.channels_adjacent() ? 1 : 2};
}

// The work of a loader that goes through registers.
struct Tasks {
  int count, loads, registers;
};

Tasks tasks_of(const Feed& feed, int element_bytes) {
  const auto& [patch, access, assembly] = feed;
  if (access.loader == kernels::kStemLoader) {
    const int values = access.stem_taps * access.stem_channels;
    return {patch.planes * patch.rows * patch.span, values / access.channel_vector,
            values * std::max(element_bytes, 4 / access.channel_vector) / 4};
  }
  const int runs = ceil_div(patch.span + access.lead, access.pixel_vector);
  const int loads = access.pieces * 16 / element_bytes / access.channel_vector;
  return {patch.chunks * patch.pixel_bytes / 16 / access.pieces * patch.planes * patch.rows * runs, loads,
          std::max(loads, 4)};
}

std::optional<kernels::WarpRoles> roles_with(const RolesRequest& request, int producers) {
  const bool tma = request.all_by_tma && !request.activates;
  const int groups = request.consumers + producers;
  const int at_launch = std::min(kRegistersPerWarpgroupThread / groups / 8 * 8, 248);
  kernels::WarpRoles roles{request.consumers, producers, producers, 128, at_launch, at_launch, 0};
  if (request.pairing_teams > 0) {
    roles.teams = request.pairing_teams;
    roles.team_threads = 96 / roles.teams;
  } else if (tma) {
    roles.team_threads = 1;
  } else if (request.streams_filter) {
    roles.teams = 1;
    roles.team_threads = 128 * producers - 32;
  }
  // ptxas holds each product to the registers at launch, and serialises them if the sums alone exceed those by far.
  constexpr int kRegistersBesideProduct = 26;
  if (request.widest_product_sums + kRegistersBesideProduct > at_launch ||
      (groups > 4 && request.sums + 24 > at_launch + 24 * tma))
    return std::nullopt;
  const int pool = at_launch * groups, ample = round_up(request.sums + request.ample_spare, 8);
  if (ample <= at_launch) return roles;

  // Consumers get what they can use, as long as the producers keep what they need.
  const int producer_needs = tma ? 40 : 80;
  roles.consumer_registers =
      std::min({tma ? 248 : ample, (pool - producer_needs * producers) / request.consumers / 8 * 8, 248});
  if (roles.consumer_registers <= at_launch || (!tma && producers == 1 && request.consumers > 2))
    roles.consumer_registers = at_launch;
  roles.rebalances = roles.consumer_registers > at_launch;
  if (roles.rebalances)
    roles.producer_registers = (pool - roles.consumer_registers * request.consumers) / producers / 8 * 8;
  return roles.consumer_registers >= request.sums + request.least_spare ? std::optional(roles) : std::nullopt;
}

TensorMap tensor_map(const Tensor& tensor, const Feed& feed, Buffer buffer) {
  const Patch& patch = feed.patch;
  const auto& [sizes, strides] = tensor.view;
  const auto stride_bytes = [&](int axis) {
    return std::max<Index>(tensor.view.strides[axis] * tensor.element_bytes(), 16);
  };
  if (feed.access.loader == kernels::kPlanarLoader) {
    return {.buffer = buffer,
            .sizes = {sizes[4], sizes[1], sizes[3], sizes[2], sizes[0]},
            .stride_bytes = {stride_bytes(1), stride_bytes(3), stride_bytes(2), stride_bytes(0)},
            .box = {patch.span / patch.boxes, patch.pixel_bytes / 2, patch.rows, 1, 1},
            .swizzle_bytes = patch.box_width_bytes()};
  }
  const int column_step = patch.parts * patch.column_step;
  return {.buffer = buffer,
          .element_bytes = tensor.element_bytes(),
          .sizes = {sizes[1], sizes[4], sizes[3], sizes[2], sizes[0]},
          .stride_bytes = {stride_bytes(4), stride_bytes(3), stride_bytes(2), stride_bytes(0)},
          .box = {patch.pixel_bytes / tensor.element_bytes(),
                  patch.row_bytes / patch.pixel_bytes / patch.boxes * column_step, patch.rows * patch.row_step,
                  patch.planes * patch.plane_step, 1},
          .steps = {1, column_step, patch.row_step, patch.plane_step, 1},
          .swizzle_bytes = patch.pixel_bytes,
          .rounds_to_tf32 = tensor.dtype == core::DType::tf32};
}

}  // namespace

bool can_assemble(const Tensor& tensor, const kernels::Patch& patch) {
  if (tensor.assembly.moves_planes() && patch.planes > 1) return false;
  const int patch_channels = patch.chunks * patch.pixel_bytes / tensor.element_bytes();
  return tensor.assembly.join != kernels::kJoinChannels || tensor.view.sizes[1] % patch_channels == 0;
}

Feed plan_feed(const Tensor& tensor, const PatchRequest& request) {
  Feed feed{request.patch, {}, tensor.assembly};
  Patch& patch = feed.patch;
  const bool fits_swizzle = patch.span == 16 || patch.span == 32 || patch.span % 64 == 0;
  if (request.may_be_planar && fits_swizzle && patch.rows <= kLargestBox && is_mappable(tensor, 4)) {
    // A product reads 64 channels, so with fewer it runs on into the next rows.
    const int spare_rows = std::max(request.spare_rows, 128 / patch.pixel_bytes - 1);
    feed.access.loader = kernels::kPlanarLoader;
    patch.boxes = ceil_div(patch.span, 64);
    patch.row_bytes = patch.span * patch.pixel_bytes;
    patch.part_bytes = (patch.rows + spare_rows) * patch.row_bytes;
    return feed;
  }
  const int boxes = request.stem.taps > 0 ? 0 : tma_boxes(tensor, patch);
  if (request.stem.taps > 0) {
    feed.access = {.loader = kernels::kStemLoader,
                   .channel_vector = tensor.channel_vector(16 / tensor.element_bytes()),
                   .channels_fastest = tensor.channels_adjacent(),
                   .stem_taps = request.stem.taps,
                   .stem_channels = tensor.channels,
                   .stem_dilation = request.stem.dilation};
  } else if (boxes == 0) {
    feed.access = gather_access(tensor, request);
  }
  // Every box starts where the swizzle pattern does, which is each eight pixels.
  const int columns = ceil_div(patch.span, patch.parts);
  patch.boxes = std::max(boxes, 1);
  patch.row_bytes = (boxes > 1 ? round_up(columns, 8 * boxes) : columns) * patch.pixel_bytes;
  patch.part_bytes =
      round_up((patch.planes * patch.rows + request.spare_rows) * patch.row_bytes, 8 * patch.pixel_bytes);
  return feed;
}

void fit_batch(Feed& feed, int element_bytes, const kernels::WarpRoles& roles, bool paired) {
  if (uses_tma(feed)) return;
  constexpr int kScheduleRegisters = 40, kAddressRegisters = 3;
  const Tasks tasks = tasks_of(feed, element_bytes);
  const int most = std::clamp(
      (roles.producer_registers - kScheduleRegisters) / ((paired ? 2 : 1) * tasks.registers + kAddressRegisters), 1,
      12);
  const int rounds = ceil_div(tasks.count, roles.team_threads);
  feed.access.batch = ceil_div(rounds, ceil_div(rounds, most));
}

std::vector<TensorMap> tensor_maps(const Tensor& tensor, const Feed& feed, Buffer buffer) {
  if (!uses_tma(feed)) return {};
  if (!tensor.assembly.join) return {tensor_map(tensor, feed, buffer)};
  return {tensor_map(tensor, feed, buffer), tensor_map(tensor.second_alone(), feed, Buffer::x2)};
}

std::optional<kernels::WarpRoles> plan_roles(const RolesRequest& request) {
  const auto roles = request.all_by_tma && !request.activates ? std::nullopt : roles_with(request, 2);
  return roles ? roles : roles_with(request, 1);
}

double l1_cycles(double lines, int shared_bytes) {
  constexpr double kLatency = 1300;
  const int kibibytes = std::min(round_up(std::max(ceil_div(shared_bytes, 1024) - 3, 1), 32) + 4, 228);
  return lines * kLatency / (8 * (256 - kibibytes));
}

namespace {

LoadCost reading_cost(const Tensor& tensor, const Feed& feed, const kernels::WarpRoles& roles) {
  const auto& [patch, access, assembly] = feed;
  const int element_bytes = tensor.element_bytes();
  const double lines = patch.planes * patch.rows, pixels = lines * patch.span;
  const double written = pixels * patch.chunks * patch.pixel_bytes;
  const int channels = std::min(patch.chunks * patch.pixel_bytes / element_bytes, tensor.channels);
  if (access.loader == kernels::kPlanarLoader) {
    return {lines * channels * (patch.span * element_bytes + 16), written / 128, 0,
            lines * channels * patch.boxes * 1.3};
  }
  if (uses_tma(feed)) {
    const double pixel_cycles = patch.parts * patch.column_step > 1 ? 2.4 : 1.2;
    return {pixels * std::max(channels * element_bytes, 32), written / 128, 0, pixels * patch.chunks * pixel_cycles};
  }

  const Tasks tasks = tasks_of(feed, element_bytes);
  const double warp_loads = tasks.count / 32.0 * tasks.loads;
  LoadCost cost;
  if (tensor.channels_adjacent()) {
    cost.bytes = pixels * std::max(channels, access.stem_channels * patch.column_step) * element_bytes;
    cost.lines = cost.bytes / 128 + lines;
    cost.shared_cycles = warp_loads * (access.loader == kernels::kStemLoader ? 2.7 : 4.3);
  } else {
    const double row_bytes = patch.span * patch.column_step * element_bytes;
    const bool has_border = access.lead > 0 || patch.span % 8 != 0 || access.stem_taps > 0;
    cost.lines =
        lines * channels * (std::max(row_bytes / 128, 1.0) + (has_border ? 1 + std::min(row_bytes / 128, 1.0) : 0));
    cost.bytes = lines * channels * (row_bytes + 46);
    cost.shared_cycles = warp_loads * (1 + 32.0 * access.pixel_vector / patch.span * (0.9 + 1.4 * row_bytes / 128));
  }
  cost.shared_cycles += written / 128;
  const int rounds = ceil_div(tasks.count, roles.team_threads);
  cost.team_cycles = ceil_div(rounds, access.batch) * kLoadLatency +
                     rounds * (45 + 15 * assembly.moves_pixels() + 4 * tasks.loads) * kCyclesPerInstruction;
  return cost;
}

}  // namespace

LoadCost load_cost(const Tensor& tensor, const Feed& feed, const kernels::WarpRoles& roles, bool paired) {
  constexpr double kSharedLatency = 80;
  // Fitted on an H100. A scheduler has one or two such warps, whose instructions mostly wait for the one before.
  constexpr double kCyclesPerActivating = 4.2, kStolenByAPiece = 0.55;
  LoadCost cost = reading_cost(tensor, feed, roles);
  if (paired && !uses_tma(feed)) {
    // Both patches' loads are in flight together.
    const double written = feed.patch.bytes() / 128.0;
    return {.bytes = 2 * cost.bytes,
            .shared_cycles = 2 * cost.shared_cycles - written,
            .lines = 2 * cost.lines,
            .team_cycles = 1.3 * cost.team_cycles};
  }
  if (!paired && !feed.assembly.changes_values()) return cost;
  // The team waits for the patch to land, and goes over it in batches of two pieces.
  const double passing = feed.patch.bytes() / 128.0, pieces = feed.patch.bytes() / 16.0 / roles.team_threads;
  const double piece_cycles =
      paired ? 8 * kCyclesPerInstruction
             : (40 + 8 * dense::activation_instructions(feed.assembly.activation)) * kCyclesPerActivating;
  if (paired) cost = {2 * cost.bytes, 2 * cost.shared_cycles + passing, 0, 2 * cost.team_cycles};
  cost.shared_cycles += 2 * passing;
  cost.team_cycles += uses_tma(feed) * kLoadLatency + pieces * (kSharedLatency / 2 + piece_cycles);
  if (!paired) cost.stolen_cycles = kStolenByAPiece * feed.patch.bytes() / 16;
  return cost;
}

}  // namespace haloconv::cuda::halo
