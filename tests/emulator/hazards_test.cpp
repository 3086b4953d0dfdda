// Each test starts from a small kernel that is right, makes one mistake in it, and expects the emulator to name it.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <numeric>

#include "emulator/machine/fault.hpp"
#include "emulator/probe.hpp"
#include "emulator/source_tree.hpp"

namespace haloconv::emulator {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr std::size_t kWords = 4096;
constexpr const char* kChanged = "the output changed";

constexpr const char* kFrame = R"(
#include "ptx/mma.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"
namespace haloconv::kernels {{
using namespace ptx;
template <class Spec> struct Small {{
  struct Params {{ int launch; }};
  static constexpr int kThreads = 384, kMinBlocks = 1;
  static void run(const Operands& operands, const Params& p) {{
    const int t = thread_index();
    const u32 shared = shared_base();
    const u32* in = static_cast<const u32*>(operands.image);
    u32* out = static_cast<u32*>(operands.output);
    {}
  }}
}};
}})";

struct Small {
  std::string body;
  int threads = 64;
  int arch = 90;
  int blocks = 1, launches = 1;  // Launches after the first start early.
  std::vector<cuda::TensorMap> maps;

  std::vector<cuda::Launch> recipe() const {
    std::vector<cuda::Launch> list;
    for (int number = 0; number < launches; ++number) {
      list.push_back({kernel_from_text("Small", fmt::format(kFrame, body)), {blocks, 1, 1}, threads, 8192, {}, maps});
      list.back().starts_early = number > 0;
      list.back().set_params(number);
    }
    return list;
  }

  Words run(std::uint64_t seed) const {
    Words input(kWords);
    std::iota(input.begin(), input.end(), 0x3c003c00);
    return run_emulated(recipe(), input, kWords, arch, seed);
  }

  // What becomes of the kernel with one text replaced, in a few orders of warps.
  std::string with(const std::string& text, const std::string& replacement) const {
    const Words right = run(0);
    Small wrong = *this;
    wrong.body = replaced(body, text, replacement);
    for (std::uint64_t seed = 1; seed <= 4; ++seed) {
      EXPECT_EQ(run(seed), right);
      try {
        if (wrong.run(seed) != right) return kChanged;
      } catch (const Fault& fault) {
        return fault.what();
      }
    }
    return "nothing was noticed";
  }
  std::string without(const std::string& text) const { return with(text, ""); }
};

std::string fault_of(const std::vector<cuda::Launch>& launches, int arch = 90) {
  try {
    run_emulated(launches, Words(kWords), kWords, arch);
  } catch (const Fault& fault) {
    return fault.what();
  }
  return "nothing was noticed";
}

const Small kExchange{R"(
    store_shared(shared + 4 * t, load_input<u32>(in + t));
    sync_block();
    store_global(out + t, load_shared<u32>(shared + 4 * (t ^ 32)));)"};

TEST(Hazards, GlobalAccesses) {
  EXPECT_THAT(kExchange.with("in + t", "in + t - 1"),
              AllOf(HasSubstr("out of bounds"), HasSubstr("byte -4 of the input")));
  EXPECT_THAT(kExchange.with("out + t", "out + t + 4033"), HasSubstr("byte 16384 of the output"));
  EXPECT_THAT(kExchange.with("load_input<u32>", "(u32)load_input<u64>"), HasSubstr("misaligned global read"));
  EXPECT_THAT(kExchange.with("out + t", "(u32*)in + t"), HasSubstr("read-only"));
}

TEST(Hazards, SharedAccesses) {
  EXPECT_THAT(kExchange.with("4 * t,", "4 * t + 7944,"), HasSubstr("shared write out of bounds"));
  EXPECT_THAT(kExchange.with("shared + 4 * (", "4 * ("), HasSubstr("shared read out of bounds"));
  EXPECT_THAT(kExchange.with("4 * t,", "2 * t,"), HasSubstr("misaligned shared write"));
  EXPECT_EQ(kExchange.without("sync_block();"), kChanged);
}

TEST(Hazards, WarpsAndBarriers) {
  const Small named{R"(
      if (t >= 64) return sync_block();
      store_shared(shared + 4 * t, t);
      sync_warp();
      const int near = load_shared<int>(shared + 4 * (t ^ 1));
      sync_named(1, 64);
      store_global(out + t, shuffle_xor(near, 2) + load_shared<int>(shared + 4 * (t ^ 32)));)",
                    96};
  EXPECT_EQ(named.without("sync_warp();"), kChanged);
  EXPECT_THAT(named.with("sync_warp();", "if (t % 2) sync_warp();"), HasSubstr("diverged"));
  EXPECT_THAT(named.with("sync_warp();", "if (t == 5) return;"), HasSubstr("shuffle needs all 32 lanes"));
  EXPECT_THAT(named.with("(1, 64)", "(1, 96)"),
              AllOf(HasSubstr("deadlock"), HasSubstr("threads 0-63 wait for sync_named"),
                    HasSubstr("threads 64-95 wait for sync_block")));
}

TEST(Hazards, AsynchronousCopies) {
  const Small copies{R"(
      copy_async<16>(shared + 16 * t, in + 4 * t, true);
      commit_copies();
      copy_async<4>(shared + 4096 + 4 * t, nullptr, false);
      commit_copies();
      wait_for_copies<1>();
      sync_block();
      store_global(out + 4 * t, load_matrices<false>(shared + 16 * (t ^ 32)));)"};
  EXPECT_THAT(copies.with("<1>", "<2>"), HasSubstr("before the wait for the copy_async"));
  EXPECT_EQ(copies.without("sync_block();"), kChanged);
  EXPECT_THAT(fault_of(copies.recipe(), 75), HasSubstr("copy_async needs sm_80"));
}

TEST(Hazards, CopiesThatCompleteOnABarrier) {
  const Small copies{R"(
      if (t == 0) init_barrier(shared + 4096, 64);
      sync_block();
      copy_async<16>(shared + 16 * t, in + 4 * t, true);
      arrive_after_copies(shared + 4096);
      wait(shared + 4096, 0);
      store_global(out + 4 * t, load_matrices<false>(shared + 16 * (t ^ 32)));)"};
  EXPECT_THAT(copies.without("_after_copies"), HasSubstr("before the wait for the copy_async"));
  EXPECT_THAT(copies.without("wait(shared + 4096, 0);"), HasSubstr("before the wait for the copy_async"));
}

// Warp 4 loads two tiles in turn into one stage; a warpgroup multiplies each by a matrix that it wrote itself.
const Small kPipeline{R"(
    const u32 full = shared + 8176, empty = full + 8, weights = shared + 2048;
    if (t == 0) init_barrier(full, 1), init_barrier(empty, 4);
    if (t < 64) store_shared(weights + 4 * t, 0x3c003c00);
    fence_async_proxy();
    sync_block();
    float sums[4] = {};
    for (int i = 0; i < 2 && t <= 128; ++i) {
      if (t == 128) {
        wait(empty, i ^ 1);
        arrive_expecting(full, 2048);
        load_bytes(shared, in + 512 * i, 2048, full);
        continue;
      }
      wait(full, i);
      wgmma_fence();
      const u64 offsets = 8 << 16 | 16ULL << 32;
      wgmma<f16, 8>(sums, shared / 16 | offsets, weights / 16 | offsets);
      wgmma_commit();
      wgmma_wait<0>();
      if (t % 32 == 0) arrive(empty);
      sums[1] += 1;
    }
    store_global(out + t, narrow_pair(sums[0], sums[1], f16{}));)",
                      160};

TEST(Hazards, TmaLoads) {
  EXPECT_THAT(kPipeline.with("wait(full, i);", "if (i == 0) wait(full, i);"), HasSubstr("TMA load"));
  EXPECT_THAT(kPipeline.without("wait(empty, i ^ 1);"), HasSubstr("one arrival too many"));
  EXPECT_THAT(kPipeline.with("(full, 2048)", "(full, 2064)"), AllOf(HasSubstr("deadlock"), HasSubstr("and 16 bytes")));
  EXPECT_THAT(kPipeline.with("(empty, 4)", "(empty, 5)"),
              HasSubstr("threads 128 wait for the barrier at shared offset 8184"));
  EXPECT_THAT(kPipeline.with("wait(full, i);", "return;"), HasSubstr("deadlock"));
  EXPECT_THAT(kPipeline.with("float sums", "load_shared<u32>(full); float sums"), HasSubstr("holds a barrier"));
}

TEST(Hazards, Wgmma) {
  EXPECT_THAT(kPipeline.without("fence_async_proxy();"), HasSubstr("no fence_async_proxy"));
  EXPECT_THAT(kPipeline.without("wgmma_fence();"), HasSubstr("no wgmma_fence"));
  EXPECT_THAT(kPipeline.with("wgmma_fence();", "if (i == 0) wgmma_fence();"), HasSubstr("no wgmma_fence"));
  EXPECT_THAT(kPipeline.with("wgmma_commit();", "wgmma_commit(); sums[2] = 0;"), HasSubstr("changed before"));
  EXPECT_THAT(kPipeline.with("wgmma_commit();", "narrow(sums[3], f16{});"), HasSubstr("read before the wgmma_wait"));
  EXPECT_THAT(kPipeline.with("wgmma_wait<0>();\n      if (t % 32 == 0) arrive(empty);",
                             "if (t % 32 == 0) arrive(empty); wgmma_wait<0>();"),
              HasSubstr("overwrites an operand of a wgmma"));
  EXPECT_THAT(kPipeline.with("shared / 16 |", "shared / 16 + t / 64 |"), HasSubstr("disagree"));
  EXPECT_THAT(kPipeline.with("shared / 16 |", "shared / 16 + 1024 |"), HasSubstr("out of bounds"));
  EXPECT_THAT(fault_of(kPipeline.recipe(), 100), HasSubstr("needs sm_90a"));
}

TEST(Hazards, TmaStores) {
  const cuda::TensorMap map{cuda::Buffer::output, 0, 4, {64, 2, 1, 1, 1}, {256, 512, 512, 512}, {64, 1, 1, 1, 1}};
  const Small stores{.body = R"(
      for (int i = 0; i < 2; ++i) {
        store_shared(shared + 4 * t, t + i);
        fence_async_proxy();
        sync_block();
        if (t == 0) store_box(operands.maps[0], 0, i, 0, 0, 0, shared), commit_stores(), wait_for_stores<0>();
        sync_named(1, 64);
      })",
                     .maps = {map}};
  EXPECT_THAT(stores.with("<0>", "<1>"), HasSubstr("before wait_for_stores"));
  EXPECT_THAT(stores.with("fence_async_proxy();", "if (t < 32) fence_async_proxy();"),
              HasSubstr("no fence_async_proxy"));
  EXPECT_THAT(stores.with("0, i, 0", "0, i - 1, 0"), HasSubstr("0 or above"));
  EXPECT_THAT(stores.with("0, i, 0", "1, i, 0"), HasSubstr("must fall on 16 bytes"));
  EXPECT_THAT(stores.with("0, shared)", "0, shared + 64)"), HasSubstr("multiple of 128"));
  EXPECT_THAT(stores.with("operands.maps[0]", "TensorMap(operands.maps[0])"), HasSubstr("a copy of one"));
}

TEST(Hazards, OtherLaunchesAndBlocks) {
  const Small chain{.body = R"(
      const int own = 64 * block_index() + t;
      release_next_grid();
      wait_for_previous_grid();
      store_global(out + 128 * p.launch + own, p.launch == 0 ? own : load_global<int>(out + (own ^ 64)));)",
                    .blocks = 2,
                    .launches = 2};
  EXPECT_THAT(chain.without("wait_for_previous_grid();"), HasSubstr("before wait_for_previous_grid"));
  EXPECT_THAT(chain.with("128 * p.launch + own", "own"), HasSubstr("another block"));
  EXPECT_THAT(chain.with("load_global", "load_input"), HasSubstr("an overlapping launch writes"));
}

TEST(Hazards, RegisterPool) {
  // 384 threads start with 168 registers each.
  const Small roles{"if (t < 128) shrink_registers<40>(); else grow_registers<232>(); sync_block();", 384};
  EXPECT_THAT(roles.with("<40>", "<48>"), AllOf(HasSubstr("deadlock"), HasSubstr("more registers")));
  EXPECT_THAT(roles.with("<232>", "<160>"), HasSubstr("grow_registers from 168 to 160"));
}

TEST(Hazards, LaunchLimits) {
  const auto fault_with = [](auto change) {
    std::vector<cuda::Launch> launches = kExchange.recipe();
    change(launches[0]);
    return fault_of(launches);
  };
  EXPECT_THAT(fault_with([](auto& launch) { launch.grid[1] = 65536; }), HasSubstr("the grid's height is 65536"));
  EXPECT_THAT(fault_with([](auto& launch) { launch.threads = 416; }), HasSubstr("the thread count is 416"));
  EXPECT_THAT(fault_with([](auto& launch) { launch.shared_bytes = 228 << 10; }), HasSubstr("shared memory is 233472"));
  EXPECT_THAT(fault_with([](auto& launch) { launch.set_params(1.0); }), HasSubstr("the parameters is 8"));
}

}  // namespace
}  // namespace haloconv::emulator
