#include "cuda/families/mma/design.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/reshape.hpp"
#include "cuda/rates.hpp"

namespace haloconv::cuda::mma {
namespace {

// Of one multiprocessor of an H100, in cycles and in bytes a cycle. Other cards' products are as slow as their rates
// say.
constexpr double kProductFlops = 4096, kLeastProductCycles = 1.55, kFragmentCycles = 4, kInstructionCycles = 2.5;
constexpr double kMemoryLatency = 1000, kL2Rate = 28, kStageCycles = 200;
constexpr double kSharedContention = 1.15;  // Readers and writers also wait for each other.
constexpr double kIssueCycles = 0.3;        // By which any other instruction delays the products.

int reserved_bytes(const core::Gpu& gpu) { return gpu.arch >= 80 ? 1024 : 0; }

constexpr std::size_t kMostCandidates = 20, kMostOfATiling = 6;
constexpr double kWorthOffering = 1.2;  // Times the best estimate of all, for any but the best of a warp tiling.

// The cycles of one block.
struct BlockCycles {
  double tensor, issue, shared, traffic;  // For which it occupies each unit of a multiprocessor.
  double alone;                           // That it would take with all units to itself.

  double busy() const { return dense::overlapped({tensor + issue, shared, traffic}); }
};

BlockCycles block_cycles(const Work& work, double product_cycles) {
  const int warps = work.consumers.warps;
  const double products = warps * work.products * product_cycles, fragments = warps * work.reads * kFragmentCycles;
  // Slower products leave issue slots free. A warp's own instructions delay it more if no other can take its turn.
  const double exposed = std::min(4 / (product_cycles * product_cycles), 1.0), own = work.reads + work.instructions;
  const double issue = (warps * own + kernels::mma::kProducerWarps * work.load_instructions) * kIssueCycles * exposed;
  const double multiplying =
      std::max(products + issue + own * exposed * 4 / warps, fragments) + kStageCycles * 4 / warps;
  const double loading = work.load_instructions * kInstructionCycles + std::max(work.rounds, 1) * kMemoryLatency +
                         (work.rounds > 0 ? work.shared_cycles / 2 : 0);
  const double others = work.start_instructions + work.store_instructions;
  return {.tensor = work.stages * products,
          .issue = work.stages * issue + others * warps * kIssueCycles * exposed,
          .shared = work.stages * (fragments + work.shared_cycles) * kSharedContention,
          .traffic = work.stages * work.l2_bytes / kL2Rate,
          .alone = work.stages * dense::overlapped({multiplying, loading}) + std::min(multiplying, loading) +
                   others * kInstructionCycles};
}

std::vector<float> terms_of(const Work& work, const BlockCycles& block, double summing, const core::Gpu& gpu) {
  const double each = std::ceil(work.blocks / gpu.multiprocessors);
  const double resident = resident_blocks(work.consumers, work.shared_bytes, gpu);
  const std::array terms{each * block.tensor,
                         each * block.issue,
                         each * block.shared,
                         each * block.traffic,
                         std::ceil(each / resident) * block.alone,
                         summing,
                         each * work.stages,
                         resident,
                         work.blocks / (each * gpu.multiprocessors),
                         1.0 * work.rounds};
  return {terms.begin(), terms.end()};
}

}  // namespace

bool Knobs::is_wanted(const std::optional<Knobs>& like) const {
  const auto of_kernel = [](const Knobs& k) { return std::tie(k.tiling, k.inner, k.folded, k.winograd, k.stem); };
  return !like || of_kernel(*like) == of_kernel(*this);
}

Knobs Knobs::from(const core::Config& config) {
  const auto knob = [&](std::string_view name) { return static_cast<int>(config[name]); };
  return {{knob("warps"), knob("warp_rows"), knob("warp_columns")},
          {knob("samples"), knob("planes"), knob("rows"), knob("columns")},
          knob("inner"),
          knob("chunk"),
          knob("splits"),
          config.or_zero("segment"),
          config.or_zero("folded"),
          config.or_zero("winograd"),
          config.or_zero("stem"),
          config.or_zero("slice")};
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
  if (folded > 0) config.knobs.add("folded", folded);
  if (winograd > 0) config.knobs.add("winograd", winograd);
  if (stem > 0) config.knobs.add("stem", stem);
  if (slice > 0) config.knobs.add("slice", slice);
  return config;
}

std::string rejection(const core::Convolution& convolution, const core::Gpu& gpu) {
  const core::DType type = convolution.operand_type();
  if (gpu.arch < (type == core::DType::f16 ? 75 : type == core::DType::e4m3 ? 89 : 80))
    return fmt::format("sm_{} has no mma.sync for {}", gpu.arch, core::name(type));
  if (std::string reason = dense::common_rejection(convolution); !reason.empty()) return reason;
  return assembly_rejection(convolution);
}

void Work::add(const PatchPlan& load) {
  l2_bytes += load.l2_bytes;
  shared_cycles += load.shared_cycles;
  load_instructions += load.instructions;
  rounds += load.rounds;
  start_instructions += 5.0 * load.table_bytes / consumers.threads();
}

std::optional<kernels::mma::Stages> plan_stages(int table_end, int stage_bytes, double stages,
                                                const kernels::mma::Consumers& consumers, const core::Gpu& gpu) {
  // More would only take from the L1 cache, which holds the loads that are in flight.
  constexpr int kEnoughBytes = 112 << 10;
  const int first = dense::round_up(table_end, 128), bytes = dense::round_up(stage_bytes, 128);
  const int least = stages > 1 ? 2 : 1,
            most = static_cast<int>(std::clamp<double>(stages, least, kernels::mma::kMostSlots));
  if (first + least * bytes > gpu.shared_bytes) return std::nullopt;
  const int share = static_cast<int>(gpu.shared_bytes + reserved_bytes(gpu)) / consumers.blocks - reserved_bytes(gpu);
  return kernels::mma::Stages{first, bytes, std::clamp(std::min(share - first, kEnoughBytes) / bytes, least, most)};
}

int resident_blocks(const kernels::mma::Consumers& consumers, int shared_bytes, const core::Gpu& gpu) {
  const int reserved = reserved_bytes(gpu);
  return std::min(consumers.blocks, static_cast<int>(gpu.shared_bytes + reserved) / (shared_bytes + reserved));
}

Ranking::Ranking(const core::Gpu& gpu, double bytes)
    : gpu_(gpu),
      product_cycles_(std::max(kProductFlops / rates_of(gpu).tensor_f16, kLeastProductCycles)),
      memory_cycles_(bytes / rates_of(gpu).bytes_per_cycle) {}

// A multiprocessor is bound by its busiest unit, or by the time that a block would take with all units to itself.
double Ranking::cycles_of(const Work& work, double cutoff) const {
  const BlockCycles block = block_cycles(work, product_cycles_);
  const double busy = block.busy(), each = std::ceil(work.blocks / gpu_.multiprocessors);
  if (std::max(each * busy, block.alone) > cutoff) return INFINITY;
  const auto together = [&](double blocks) {
    return blocks > 0 ? std::max(blocks * busy, block.alone) + 0.2 * std::min(blocks * busy, block.alone) / blocks : 0;
  };
  const int resident = resident_blocks(work.consumers, work.shared_bytes, gpu_);
  const double waves = std::floor(each / resident);
  return dense::overlapped({waves * together(resident) + together(each - waves * resident), memory_cycles_});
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

core::Candidates Ranking::best(const std::string& family) const {
  if (designs_.empty()) return core::reject("no tile of it fits the shared memory and 32-bit offsets");
  std::vector<std::pair<double, const Rated*>> ranked;
  ranked.reserve(designs_.size());
  for (const Rated& design : designs_) ranked.emplace_back(design.cycles, &design);
  std::ranges::sort(ranked);
  std::map<WarpTiling, std::size_t> offered;
  core::Candidates candidates;
  for (const auto& [cycles, design] : ranked) {
    const std::size_t place = offered[design->knobs.tiling]++;
    if (place >= kMostOfATiling || (place > 0 && candidates.configs.size() >= kMostCandidates)) continue;
    candidates.configs.push_back(design->knobs.config(family));
    const BlockCycles block = block_cycles(design->work, product_cycles_);
    candidates.estimates.push_back({cycles, terms_of(design->work, block, design->summing, gpu_)});
  }
  return candidates;
}

}  // namespace haloconv::cuda::mma
