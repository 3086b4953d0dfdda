#include "cuda/families/mma/design.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/reshape.hpp"

namespace haloconv::cuda::mma {
namespace {

// Of one multiprocessor of an H100, in cycles and in bytes a cycle.
constexpr double kProductCycles = 1.6, kFragmentCycles = 4, kInstructionCycles = 3.5;
constexpr double kMemoryLatency = 900, kL2Rate = 28;
constexpr double kIssueCycles = 0.45;  // By which any other instruction delays the products.

int resident_blocks(const WarpTiling& tiling, int shared_bytes, const core::Gpu& gpu) {
  const int reserved = gpu.arch >= 80 ? 1024 : 0;
  return std::min(tiling.blocks(), static_cast<int>(gpu.shared_bytes + reserved) / (shared_bytes + reserved));
}

constexpr std::size_t kMostCandidates = 24, kMostOfATiling = 6;
constexpr double kWorthOffering = 1.2;  // Times the best estimate of all, for any but the best of a warp tiling.

// The cycles of one block.
struct BlockCycles {
  double tensor, issue, shared, traffic;  // For which it occupies each unit of a multiprocessor.
  double alone;                           // That it would take with all units to itself.

  double busy() const { return dense::overlapped({tensor + issue, shared, traffic}); }
};

BlockCycles block_cycles(const Work& work) {
  const WarpTiling& tiling = work.tiling;
  const double warp_steps = work.steps * tiling.warps, rows = tiling.rows * work.row_reads;
  const double products = warp_steps * 2 * tiling.rows * tiling.columns * kProductCycles;
  const double fragments = warp_steps * ((rows * work.row_conflicts + tiling.columns) * kFragmentCycles + 1);
  const double others =
      work.stages * (work.steps * (rows + tiling.columns + work.step_instructions) + work.instructions) +
      work.other_instructions;
  const double waiting = std::max(work.rounds, 1) * kMemoryLatency, loading = work.instructions * kInstructionCycles;
  const double multiplying = std::max(products, fragments) + 20 * work.steps;
  return {.tensor = work.stages * products,
          .issue = others * tiling.warps * kIssueCycles,
          .shared = work.stages * (fragments + work.shared_cycles) + work.other_shared_cycles,
          .traffic = work.stages * work.l2_bytes / kL2Rate,
          .alone = work.stages * (dense::overlapped({multiplying, waiting}) + loading + 100) + waiting +
                   work.other_instructions * kInstructionCycles};
}

std::vector<float> terms_of(const Work& work, double summing, const core::Gpu& gpu) {
  const BlockCycles block = block_cycles(work);
  const double each = std::ceil(work.blocks / gpu.multiprocessors);
  const double resident = resident_blocks(work.tiling, work.shared_bytes, gpu);
  const std::array terms{each * block.tensor,
                         each * block.issue,
                         each * block.shared,
                         each * block.traffic,
                         std::ceil(each / resident) * block.alone,
                         summing,
                         each * work.stages,
                         resident,
                         work.blocks / (each * gpu.multiprocessors),
                         1.0 * work.rounds,
                         work.row_conflicts};
  return {terms.begin(), terms.end()};
}

}  // namespace

Kernel WarpTiling::kernel(core::DType type, const std::string& header, const std::string& name) const {
  Kernel kernel{"mma/" + header, "mma::" + name, {}};
  kernel.with_type("T", core::name(type)).with("kWarps", warps);
  // fp8 has a second set of sums.
  kernel.with("kBlocks", type == core::DType::e4m3 ? std::min(blocks(), 2) : blocks());
  return kernel.with("kRows", rows).with("kColumns", columns);
}

Knobs Knobs::from(const core::Config& config) {
  const auto knob = [&](std::string_view name) { return static_cast<int>(config[name]); };
  return {{knob("warps"), knob("warp_rows"), knob("warp_columns")},
          {knob("samples"), knob("planes"), knob("rows"), knob("columns")},
          knob("inner"),
          knob("chunk"),
          knob("splits"),
          static_cast<int>(config.knobs.find("segment").value_or(0)),
          config.knobs.contains("folded")};
}

core::Config Knobs::config(std::string family) const {
  core::Config config{std::move(family),
                      {{"warps", tiling.warps},
                       {"warp_rows", tiling.rows},
                       {"warp_columns", tiling.columns},
                       {"samples", tile[0]},
                       {"planes", tile[1]},
                       {"rows", tile[2]},
                       {"columns", tile[3]},
                       {"inner", inner},
                       {"chunk", chunk},
                       {"splits", splits}}};
  if (segment > 0) config.knobs.add("segment", segment);
  if (folded) config.knobs.add("folded", 1);
  return config;
}

std::string rejection(const core::Convolution& convolution, const core::Gpu& gpu) {
  const core::DType type = convolution.operand_type();
  if (gpu.arch < (type == core::DType::f16 ? 75 : type == core::DType::e4m3 ? 89 : 80))
    return fmt::format("sm_{} has no mma.sync for {}", gpu.arch, core::name(type));
  return dense::common_rejection(convolution);
}

void Work::add(const PatchPlan& load) {
  l2_bytes += load.l2_bytes;
  shared_cycles += load.shared_cycles;
  instructions += load.instructions;
  rounds += load.patch.rounds;
  other_instructions += 40.0 * load.patch.entries / tiling.threads();
}

kernels::mma::Stages plan_stages(int table_bytes, int stage_bytes, int runs, int rounds) {
  const int orders = dense::round_up(table_bytes, 128);
  return {.first = orders + kernels::mma::kOrders * kernels::mma::kOrderBytes,
          .bytes = dense::round_up(stage_bytes, 128),
          .runs_per_round = dense::ceil_div(runs - 1, std::max(rounds, 1)),
          .orders = orders};
}

// A multiprocessor is bound by its busiest unit, or by the time that a block would take with all units to itself.
double estimate_cycles(const Work& work, const core::Gpu& gpu, double cutoff) {
  const BlockCycles block = block_cycles(work);
  const double busy = block.busy(), each = std::ceil(work.blocks / gpu.multiprocessors);
  if (std::max(each * busy, block.alone) > cutoff) return INFINITY;
  const auto together = [&](double blocks) {
    const auto cube = [](double value) { return value * value * value; };
    return blocks > 0 ? std::cbrt(cube(blocks * busy) + cube(block.alone)) : 0;
  };
  const int resident = resident_blocks(work.tiling, work.shared_bytes, gpu);
  const double waves = std::floor(each / resident);
  return (waves > 0 ? waves * together(resident) : 0) + together(each - waves * resident);
}

double summing_cycles(double scratch_bytes, const core::Gpu& gpu) {
  return 4000 + scratch_bytes / (0.35 * kL2Rate * gpu.multiprocessors);
}

double Ranking::cutoff(const WarpTiling& tiling) const {
  const auto found = cutoffs_.find(tiling);
  if (found == cutoffs_.end()) return INFINITY;
  return std::min(found->second.cycles(), std::max(found->second.least(), kWorthOffering * least_));
}

void Ranking::add(const Knobs& knobs, const Work& work, double summing, double cycles) {
  Cutoff& cutoff = cutoffs_.try_emplace(knobs.tiling, kMostOfATiling).first->second;
  if (cycles >= cutoff.cycles()) return;
  cutoff.add(cycles);
  least_ = std::min(least_, cycles);
  designs_.push_back({knobs, work, summing, cycles});
}

core::Candidates Ranking::best(const std::string& family, const core::Gpu& gpu) const {
  if (designs_.empty()) return core::reject("no tile of it fits the shared memory and 32-bit offsets");
  std::vector<std::pair<double, const Rated*>> ranked;
  ranked.reserve(designs_.size());
  for (const Rated& design : designs_) ranked.emplace_back(design.cycles, &design);
  std::ranges::sort(ranked);
  std::map<WarpTiling, std::size_t> offered;
  core::Candidates candidates;
  for (const auto& [cycles, design] : ranked) {
    if (++offered[design->knobs.tiling] > kMostOfATiling) continue;
    candidates.configs.push_back(design->knobs.config(family));
    candidates.estimates.push_back({cycles, terms_of(design->work, design->summing, gpu)});
    if (candidates.configs.size() == kMostCandidates) break;
  }
  return candidates;
}

}  // namespace haloconv::cuda::mma
