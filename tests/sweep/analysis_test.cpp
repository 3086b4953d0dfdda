#include <algorithm>
#include <cmath>

#include "support.hpp"
#include "sweep/analysis/workload.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/run/prepare.hpp"

namespace haloconv::sweep {
namespace {

constexpr std::int64_t kSide = 240, kArea = kSide * kSide;

class Analysis : public InScratchFolder {
 protected:
  Prepared prepared(const Kernel& kernel) {
    return prepare(kernel, {kSide}, default_blocks(), {.arch = 90}, kWorkers, compiler_);
  }

  Workload plan(const Kernel& kernel) {
    const Prepared found = prepared(kernel);
    if (found.workloads.empty()) core::refuse("{}", found.status);
    const Workload& workload = found.workloads[0];
    // The worker trusts all of this.
    for (const Buffer& buffer : workload.buffers)
      EXPECT_TRUE(buffer.bytes > buffer.lead_bytes && buffer.lead_bytes >= 0);
    for (const Candidate& each : workload.candidates) {
      EXPECT_TRUE(is_legal_block(each.block) && (is_legal_grid(each.grid) || !each.objection.empty()));
    }
    return workload;
  }

  Workload plan_sample(const std::string& name, const std::string& spec = "{}") {
    const Value specs = Value().set("kernels", Value().set(name, parse_json(spec)));
    const std::vector<Kernel> kernels = find_kernels({.root = kSamples, .spec = specs}, kWorkers);
    return plan(*std::ranges::find(kernels, name, &Kernel::name));
  }

  // `i` is the thread's global index.
  Workload plan_text(const std::string& parameters, const std::string& body, const std::string& before = "") {
    return plan(
        kernels_in(fmt::format("{} __global__ void k({}) {{ int i = blockIdx.x * blockDim.x + threadIdx.x; {} }}",
                               before, parameters, body))
            .at(0));
  }

  Compiler compiler_;
};

TEST_F(Analysis, PrefersSizesThatLeaveNoDoubt) {
  const char* const loop =
      "for (size_t at = i; at < n - rows * cols; at += blockDim.x * gridDim.x) a[at] = a[at + rows * cols];";
  EXPECT_EQ(plan_text("float* a, size_t n, size_t rows, size_t cols", loop).doubt, "");
  EXPECT_LE(plan_text("int* a", "a[i + threadIdx.y] = table[threadIdx.y];", "__constant__ int table[4];")
                .candidates[0]
                .block[1],
            4);
}

TEST_F(Analysis, KeepsTheSidesOfABlockThatAreConstants) {
  const Workload workload = plan(kernels_in(R"(
      __global__ void k(float* a) { a[(blockIdx.x * blockDim.y + threadIdx.y) * 64 + threadIdx.x] = 1; }
      void launch(float* a, int rows) { k<<<9, dim3(64, rows)>>>(a); })")
                                     .at(0));
  EXPECT_EQ(workload.candidates[0].block[0], 64);
}

TEST_F(Analysis, GivesAnArgumentTheSideOfTheBlockThatItIs) {
  for (const std::string block : {"dim3(columns, 1024 / columns)", "threads"}) {
    const Workload workload = plan(kernels_in(R"(
        __global__ void k(float* a, int width) { atomicAdd(a + blockIdx.x * width + threadIdx.x, threadIdx.y + blockDim.x); }
        void launch(float* a, int columns) { dim3 threads(columns, 2); k<<<9, )" +
                                              block + ">>>(a, columns); }")
                                       .at(0));
    EXPECT_EQ(workload.inputs["width"].integer(), workload.candidates[0].block[0]);
  }
}

TEST_F(Analysis, TiesArgumentsToTheLaunchThatGaveTheBlock) {
  const Kernel kernel = kernels_in(R"(
      namespace n { __global__ void k(float* a, int width, int height) { a[height * width + threadIdx.x] = 1; } }
      void narrow(float* a, int width, int height) { n::k<<<1, width>>>(a, width, height); }
      void fixed(float* a, int width) { const int rows = 64; n::k<<<1, rows>>>(a, width, rows); })")
                            .at(0);
  EXPECT_EQ(kernel.users_block, (Dim{64, 1, 1}));
  EXPECT_EQ(kernel.inputs.at(1).block_axis, -1);
  EXPECT_EQ(kernel.inputs.at(2).block_axis, 0);
}

TEST_F(Analysis, ShiftsByLessThanTheWidth) {
  EXPECT_LT(plan_text("float* a, int n, int order", "if (i < n) a[i] = i >> order;").inputs["order"].integer(), 32);
}

TEST_F(Analysis, TakesManagedVariablesAndKernelsDefinedOutsideTheirNamespace) {
  const char* const source = R"(
      __managed__ int count;
      namespace space { __global__ void k(int* a); }
      __global__ void space::k(int* a) { a[blockIdx.x * blockDim.x + threadIdx.x] = count; })";
  EXPECT_EQ(prepared(kernels_in(source).at(0)).status, kOk);
}

TEST_F(Analysis, DoubtsTheGridOfAWorkQueue) {
  const char* const queue = "for (int at; (at = atomicAdd(next, 1)) < n;) a[at] = 1;";
  EXPECT_THAT(plan_text("float* a, int* next, int n", queue).doubt, HasSubstr("counter"));
}

TEST_F(Analysis, KnowsPyTorchsHalfAndThrustsComplex) {
  EXPECT_EQ(plan_text("thrust::complex<double>* a", "a[i] *= thrust::conj(a[i]);").buffers.at(0).scalar, Scalar::f64);
  EXPECT_EQ(plan_text("at::Half* a, int n", "if (i < n) a[i] += 2 * a[i];").buffers.at(0).scalar, Scalar::f16);
}

std::int64_t elements(const Buffer& buffer) { return (buffer.bytes - buffer.lead_bytes) / size_of(buffer.scalar); }

const Candidate& candidate(const Workload& workload, const char* block) {
  return workload.candidates.at(std::ranges::find(workload.candidates, parse_block(block), &Candidate::block) -
                                workload.candidates.begin());
}

TEST_F(Analysis, GivesAFlatKernelTheWholeAreaAndOnlyFlatBlocks) {
  const Workload workload = plan_sample("saxpy");
  EXPECT_EQ(workload.inputs["n"], kArea);
  EXPECT_EQ(workload.candidates.size(), 16U);
  EXPECT_EQ(text_of(workload.candidates[0].block), "64");
  EXPECT_EQ(candidate(workload, "1024").grid[0], 57);
  EXPECT_FALSE(workload.needs_its_block);
  EXPECT_EQ(workload.buffers[0].fill, Fill::centred);
  EXPECT_EQ(plan_text("float* a", "a[i] = logf(a[i]);").buffers[0].fill, Fill::random);
}

TEST_F(Analysis, SpreadsAStructOverItsFieldsAndAPlaneOverTwoAxes) {
  const Workload workload = plan_sample("transpose");
  EXPECT_EQ(workload.arguments.at(2).data, encode(Scalar::i32, kSide) + encode(Scalar::i32, kSide));
  EXPECT_EQ(text_of(workload.candidates[0].grid), "8x30");
  EXPECT_EQ(text_of(candidate(workload, "64").grid), "4x240");
}

TEST_F(Analysis, TellsARowWalkFromAColumnWalk) {
  EXPECT_THAT(
      plan_sample("sum_rows").findings,
      testing::ElementsAre("uncoalesced: on line 19, neighbouring threads read matrix at addresses 960 bytes apart"));
  EXPECT_THAT(plan_sample("sum_columns").findings, testing::IsEmpty());
}

TEST_F(Analysis, SizesBuffersFromTheirIndices) {
  struct Example {
    const char* body;
    std::int64_t needed;  // With n = kArea.
  };
  const Example examples[] = {
      {"if (i < n) a[3 * i + 2] = 1;", 3 * kArea},
      {"if (i >= n) return; float* p = a + i; for (int k = 0; k < 5; ++k, p += n) *p = 1;", 5 * kArea},
      {"for (; i < n; i += blockDim.x * gridDim.x) put(a, i + n);", 2 * kArea},
      {"if (i < n) reinterpret_cast<float4*>(a)[i] = make_float4(1, 2, 3, 4);", 4 * kArea},
      {"if (i < n && a[i] > 0.5f) a[i + 2 * n] = 1;", 3 * kArea},
      {"int k = 0; while (i < n && k < 7) a[i * 7 + k++] = 1;", 7 * kArea},
  };
  for (const Example& example : examples) {
    const Workload workload =
        plan_text("float* a, int n", example.body, "__device__ void put(float* p, int k) { p[k] = 1; }");
    EXPECT_EQ(workload.inputs["n"], kArea) << example.body;
    EXPECT_GE(elements(workload.buffers[0]), example.needed) << example.body;
    EXPECT_LE(elements(workload.buffers[0]), 2.1 * example.needed) << example.body;
  }
  EXPECT_GE(plan_text("float* a, int n", "if (i < n) a[i - 100] = 1;").buffers[0].lead_bytes, 400);
}

// The host computes the true reach of random index expressions.
TEST_F(Analysis, NeverSizesABufferBelowWhatRandomIndicesReach) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    auto next = [&, draw = 0](std::uint64_t most) mutable {
      return static_cast<std::int64_t>(1 + scramble(100 * seed + draw++) % most);
    };
    const std::int64_t divisor = next(300), pitch = next(400), step = next(3), rounds = next(9), stride = next(5000);
    const Workload workload =
        plan_text("float* a, int n",
                  fmt::format("if (i < n) for (int k = 0; k < {}; ++k) a[i / {} * {} + i % {} * {} + k * {}] = 1;",
                              rounds, divisor, pitch, divisor, step, stride));
    std::int64_t reach = 0;
    for (std::int64_t i = 0, n = workload.inputs["n"].integer(); i < n; ++i) {
      reach = std::max(reach, i / divisor * pitch + i % divisor * step + (rounds - 1) * stride);
    }
    EXPECT_GT(elements(workload.buffers[0]), reach) << "seed " << seed;
  }
}

TEST_F(Analysis, ShrinksSizesThatMultiplyOutOfReason) {
  const Workload workload = plan_text("float* a, int p, int q, int r, int s", "if (i < p * q * r * s) a[i] = 1;");
  EXPECT_GE(elements(workload.buffers[0]), kArea / 2);
  EXPECT_LE(elements(workload.buffers[0]), 5 * kArea);
}

TEST_F(Analysis, FillsIndexArraysWithValidIndices) {
  EXPECT_EQ(plan_sample("scatter").buffers[0].fill, Fill::index);
  const Workload bins = plan_sample("sum_by_bin");
  EXPECT_EQ(bins.buffers[1].fill, Fill::random);
  EXPECT_GT(elements(bins.buffers[2]), bins.buffers[1].largest);
  EXPECT_GT(bins.tolerance.relative, 0);
}

TEST_F(Analysis, KnowsWhatSharedMemoryAllows) {
  const Workload fixed = plan_sample("sum_each_row");
  EXPECT_EQ(text_of(fixed.candidates[0].block), "128");
  EXPECT_EQ(candidate(fixed, "64").grid, fixed.candidates[0].grid);
  EXPECT_THAT(candidate(fixed, "192").objection, HasSubstr("__shared__"));
  EXPECT_TRUE(fixed.needs_its_block);
  EXPECT_EQ(candidate(plan_sample("staged_copy"), "320").shared_bytes, 320 * 8);
}

TEST_F(Analysis, TreatsASecondGridAxisThatOnlyContinuesTheFirstAsOne) {
  const Workload workload = plan_text(
      "float* a, int n", "i = (blockIdx.x + blockIdx.y * gridDim.x) * blockDim.x + threadIdx.x; if (i < n) a[i] = 1;");
  EXPECT_EQ(text_of(workload.candidates[0].grid), "225");
}

TEST_F(Analysis, ObeysASpec) {
  const Workload workload =
      plan_sample("filter", R"({"arguments": {"n": "3 * side", "in": {"size": "n + 9", "fill": 2}},
      "symbols": {"taps": [1, -1], "tap_count": 2}, "shared_bytes": "4 * block_x", "block": 96, "tolerance": 0.5})");
  const auto buffer = [&](const char* name) { return *std::ranges::find(workload.buffers, name, &Buffer::name); };
  EXPECT_EQ(elements(buffer("in")), 729);
  EXPECT_EQ(buffer("in").pattern.data, encode(Scalar::f32, 2));
  EXPECT_EQ(buffer("taps").pattern.data, encode(Scalar::f32, 1) + encode(Scalar::f32, -1));
  EXPECT_EQ(buffer("tap_count").pattern.data, encode(Scalar::i32, 2));
  EXPECT_EQ(buffer("calls").fill, Fill::keep);
  EXPECT_EQ(workload.candidates[0].grid[0], 8);
  EXPECT_EQ(workload.candidates[0].shared_bytes, 384);
  EXPECT_EQ(workload.tolerance.relative, 0.5);
  EXPECT_THAT(refusal_of([&] { plan_sample("saxpy", R"({"arguments": {"m": 1}})"); }), HasSubstr("sets m"));
}

TEST_F(Analysis, NamesTheArgumentThatItCannotSupply) {
  EXPECT_THAT(refusal_of([&] { plan_text("float** rows", ""); }), HasSubstr("rows leads to more pointers"));
  EXPECT_THAT(refusal_of([&] { plan_text("Unknown* thing", ""); }), HasSubstr("does not compile: a.cu(1)"));
}

TEST_F(Analysis, FollowsLambdasAndTypeTraits) {
  const char* body = "if (i < n) a[([&] { return std::is_integral<int>::value ? 2 * i : 0; })()] = 1;";
  EXPECT_GE(elements(plan_text("float* a, int n", body, "#include <type_traits>\n").buffers[0]), 2 * kArea - 1);
}

TEST_F(Analysis, TakesTheBlockThatTheSourceDemands) {
  const std::pair<const char*, const char*> cases[] = {
      {"assert(blockDim.x == 96); if (i < n) a[i] = 1;", "96"},
      {"__shared__ float t[24][24]; int x = blockIdx.x * 24 + threadIdx.x, y = blockIdx.y * 24 + threadIdx.y;"
       "t[threadIdx.y][threadIdx.x] = a[y * n + x]; __syncthreads(); a[y * n + x] = t[threadIdx.x][threadIdx.y];",
       "24x24"},
  };
  for (const auto& [body, block] : cases) {
    EXPECT_EQ(text_of(plan_text("float* a, int n", body, "#include <cassert>\n").candidates[0].block), block);
  }
  const auto kernels =
      kernels_in(R"(template <int T> __global__ void k(float* a) { a[blockIdx.x * T + threadIdx.x] = 1; }
                                     void f(float* a) { k<512><<<9, 512>>>(a); k<32><<<9, 32>>>(a); })");
  EXPECT_EQ(kernels.at(0).expression, fmt::format("k<{}>", text_of(plan(kernels.at(0)).candidates[0].block)));
}

TEST_F(Analysis, EndsTheGridOfAReductionWhereItsLoadsEnd) {
  const Workload workload = plan_text("const float* a, float* sums, int n", R"(
      i = blockIdx.x * 64 + threadIdx.x;
      __shared__ float part[64];
      part[threadIdx.x] = i < n ? a[i] : 0;
      cooperative_groups::this_thread_block().sync();
      for (int k = 1; k < 64 && threadIdx.x == 0; ++k) part[0] += part[k];
      if (threadIdx.x == 0) sums[blockIdx.x] = part[0];)",
                                      "#include <cooperative_groups.h>\n");
  EXPECT_EQ(workload.inputs["n"], kArea);
  EXPECT_EQ(workload.candidates[0].grid[0], kArea / 64);
  EXPECT_GE(elements(workload.buffers[0]), kArea);
}

TEST_F(Analysis, DoubtsALaunchAndSaysWhatASpecMustGive) {
  const auto status = [&](const char* body) {
    return prepared(kernels_in(fmt::format("__global__ void k(float* a) {{ {} }}", body)).at(0)).status;
  };
  EXPECT_THAT(status("__trap();"), testing::AllOf(HasSubstr("doubtful: "), HasSubstr("in a spec")));
  EXPECT_EQ(status("a[blockIdx.x * blockDim.x + threadIdx.x] = 1;"), kOk);
}

TEST_F(Analysis, EncodesSixteenBitReals) {
  EXPECT_EQ(encode(Scalar::f16, -1.5), std::string("\x00\xbe", 2));
  EXPECT_EQ(encode(Scalar::f16, 0x1p-24), std::string("\x01\x00", 2));
  EXPECT_EQ(encode(Scalar::bf16, 3), "\x40\x40");
}

}  // namespace
}  // namespace haloconv::sweep
