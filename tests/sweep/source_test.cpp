#include <sys/stat.h>

#include <map>

#include "support.hpp"
#include "sweep/source/spec.hpp"

namespace haloconv::sweep {
namespace {

class Extraction : public InScratchFolder {
 protected:
  Kernel only_kernel(const std::string& text) const {
    const std::vector<Kernel> kernels = kernels_in(text);
    EXPECT_EQ(kernels.size(), 1U) << text;
    return kernels.at(0);
  }
};

TEST_F(Extraction, ReadsAFileAsWindowsSavesIt) {
  const Kernel kernel =
      only_kernel("\xEF\xBB\xBF#define A 64 \\\r\n * 2\r\n__global__ void k() {}\r\nvoid f() { k<<<1, A>>>(); }");
  EXPECT_EQ(kernel.line, 3);
  EXPECT_EQ(kernel.users_block, (Dim{128, 1, 1}));
}

TEST_F(Extraction, TakesWhatTheKernelNeedsAndNoMore) {
  const Kernel kernel = only_kernel(R"(
      #include <iostream>
      using namespace cv;
      namespace util { enum Mode { kFast, kSlow }; __device__ int inner(int x) { return x; } }
      using namespace util;
      typedef struct { float a; } Cell;
      std::string name = "__global__ void fake() {}";
      int out;
      __device__ float2 operator+(float2 a, float2 b) { return a; }
      __device__ int outer(int x) { return util::inner(x) + kSlow; }
      __device__ int idle() { return 0; }
      MISSING_MACRO(1)
      extern "C" __global__ void __launch_bounds__(64) work(Cell* out, float2 v) { out->a = outer((v + v).x); }
      int main() { std::cout << 1; })");
  EXPECT_EQ(kernel.name, "work");
  EXPECT_EQ(kernel.line, 13);
  for (const char* kept : {"enum Mode", "int inner", "} Cell", "operator+", "using namespace util"}) {
    EXPECT_THAT(kernel.source, HasSubstr(kept));
  }
  for (const char* dropped : {"idle", "cout", "cv", "fake", "int out;", "MISSING"}) {
    EXPECT_THAT(kernel.source, Not(HasSubstr(dropped)));
  }
}

TEST_F(Extraction, LooksIntoANamespaceOnlyWhereItIsNamed) {
  const Kernel kernel = only_kernel(R"(
      namespace host { template <class T> struct abs { using unrelated = typename T::missing; }; }
      namespace near { namespace inner { __device__ int twice(int x) { return 2 * x; } } }
      namespace { __device__ int hidden() { return 1; } }
      template <class T> __device__ void BlockReduce(T& x) { x = cub::BlockReduce<T, 64>().Sum(x); }
      __global__ void work(int* x) { *x = abs(near::inner::twice(hidden())); BlockReduce(*x); })");
  for (const char* kept : {"int twice", "int hidden", "<cub/block/block_reduce.cuh>"})
    EXPECT_THAT(kernel.source, HasSubstr(kept));
  EXPECT_THAT(kernel.source, Not(HasSubstr("unrelated")));
}

TEST_F(Extraction, FollowsALaunchThroughHostTemplatesThatDoNotCompile) {
  const Kernel kernel = only_kernel(R"(
      template <class T, class I, int kThreads, int kItems> __global__ void k(T* a, I n) { a[n] = kThreads * kItems; }
      template <class Real, int kWarps, class Count = long>
      void launch(Real* a) {
        auto start = std::chrono::steady_clock::now();
        { const int threads = 7; }
        constexpr int lanes = 32, threads = kWarps * lanes;
        using Element = Real;
        k<Element, Count, threads, 512 / threads><<<1, threads>>>(a, missing(start));
      }
      template <class Real> void twice(Real* a) { launch<Real, 1 + 3>(a); }
      int main() { twice<double>(nullptr); })");
  EXPECT_EQ(kernel.expression, "k<double, long, 128, 4>");
  EXPECT_EQ(kernel.users_block, (Dim{128, 1, 1}));
}

TEST_F(Extraction, ReadsEveryFileThatMakesAKernelByAMacro) {
  write("tree/make.cuh", "#define MAKE(n) __extension__ __global__ void k_##n(int* a) { *a = n; }\n");
  for (int n = 0; n < 4; ++n) write(fmt::format("tree/{}.cu", n), fmt::format("#include \"make.cuh\"\nMAKE({})\n", n));
  EXPECT_EQ(find_kernels({.root = path("tree")}, kWorkers).size(), 4U);
}

TEST_F(Extraction, AFunctionEndsBeforeTheHeaderThatFollowsIt) {
  write("later.cuh",
        "template <class T> constexpr bool is_any = true;\n__device__ int one() { return is_any<int>; }\n");
  const Kernel kernel =
      only_kernel("void on_host() {}\n#include \"later.cuh\"\n__global__ void k(int* a) { *a = one(); }");
  EXPECT_THAT(kernel.source, Not(HasSubstr("on_host")));
  EXPECT_EQ(kernel.unsupplied, "");
}

TEST_F(Extraction, FindsKernelsThatMacrosMakeOrConditionsHide) {
  const auto kernels = kernels_in(
      "#define MAKE(n) __global__ void k_##n(int* a) { *a = n; }\nMAKE(1) MAKE(2)\n"
      "#ifdef GPU\n__global__ void hidden() {}\n#endif");
  ASSERT_EQ(kernels.size(), 3U);
  EXPECT_EQ(kernels[1].name, "k_2");
  EXPECT_THAT(kernels[2].status, HasSubstr("under #ifdef GPU"));
}

TEST_F(Extraction, ReadsTheUsersBlockOnlyWhereItIsCertain) {
  const std::pair<const char*, const char*> cases[] = {
      {"k<<<g, 128>>>();", "128"},
      {"int t = W * 2, u = 1; k<<<g, t, 0, s>>>();", "32"},
      {"dim3 b(W, 4); k<<<dim3(1, 2), b>>>();", "16x4"},
      {"dim3 b = dim3(8, 8, 2); k<<<g, b>>>();", "8x8x2"},
      {"k<<<g, n>>>();", "none"},
      {"dim3 b(8); b.x = n; k<<<g, b>>>();", "none"},
  };
  for (const auto& [launch, block] : cases) {
    const Kernel kernel =
        only_kernel(fmt::format("const int W = 16; __global__ void k() {{}} void f(int n) {{ {} }}", launch));
    EXPECT_EQ(kernel.users_block ? text_of(*kernel.users_block) : "none", block) << launch;
  }
}

TEST_F(Extraction, ChoosesTemplateArgumentsOrAsksForThem) {
  EXPECT_EQ(only_kernel("template <class T, int N = 4> __global__ void k(T*) {}").expression, "k<float, 4>");
  EXPECT_EQ(only_kernel("template <class T> __global__ void k(T*) {} template __global__ void k<double>(double*);")
                .expression,
            "k<double>");
  EXPECT_THAT(only_kernel("template <int N> __global__ void k() {}").status, HasSubstr("template parameter N"));
}

class Tree : public InScratchFolder {
 protected:
  std::map<std::string, std::string> statuses() const {
    std::map<std::string, std::string> found;
    WorkerOptions workers = kWorkers;
    workers.compile_limit = 10;
    for (const Kernel& kernel : find_kernels({.root = path("tree")}, workers))
      found[kernel.file + ':' + kernel.name] = kernel.status;
    return found;
  }
};

TEST_F(Tree, DropsDuplicatesButNotLookalikes) {
  write("tree/a.cu", "__global__ void a(float* p) { int i = threadIdx.x; p[i] = sinf(p[i]); }");
  write("tree/b.cu", "__global__ void b(float *x) {\n  int t = threadIdx.x;  // same\n  x[t] = sinf(x[t]);\n}");
  write("tree/c.cu", "__global__ void c(float* p) { int i = threadIdx.x; p[i] = cosf(p[i]); }");
  write("tree/d.cu", "__global__ void d(float* x) { int i = threadIdx.y; x[i] = sinf(x[i]); }");
  EXPECT_EQ(statuses(), (std::map<std::string, std::string>{
                            {"a.cu:a", kOk}, {"b.cu:b", "duplicate of a in a.cu"}, {"c.cu:c", kOk}, {"d.cu:d", kOk}}));
}

TEST_F(Tree, GivesEachBadFileItsReasonAndGoesOn) {
  write("tree/include/deep/k.cuh", "#include \"k.cuh\"\n__global__ void good(int* a) { *a = VALUE; }");
  write("tree/one.cu", "#define VALUE 1\n#include <deep/k.cuh>\n#include \"/dev/zero\"");
  write("tree/binary.cu", std::string("\x7f\0ELF", 5));
  write("tree/huge.cu", std::string(9 << 20, ' '));
  std::string bomb = "#define A0 x x\n";
  for (int level = 1; level < 40; ++level) bomb += fmt::format("#define A{} A{} A{}\n", level, level - 1, level - 1);
  write("tree/bomb.cu", bomb + "__global__ void k() { A39 }");
  write("beside/other.cu", "__global__ void outside() {}");
  std::filesystem::create_directory_symlink(path("tree"), path("tree/include/loop"));
  std::filesystem::create_directory_symlink(folder_, path("tree/above"));
  std::filesystem::create_symlink("self.cu", path("tree/self.cu"));
  ASSERT_EQ(mkfifo(path("tree/pipe.cu").c_str(), 0600), 0);

  auto found = statuses();
  EXPECT_EQ(found.size(), 6U);
  EXPECT_EQ(found["include/deep/k.cuh:good"], kOk);
  EXPECT_EQ(found["binary.cu:"], "a binary file");
  EXPECT_THAT(found["huge.cu:"], HasSubstr("limit of 8 MiB"));
  EXPECT_THAT(found["bomb.cu:"], HasSubstr("does not parse"));
  EXPECT_THAT(found["self.cu:"], HasSubstr("symbolic links"));
  EXPECT_THAT(found["pipe.cu:"], HasSubstr("not a regular file"));
}

TEST_F(Tree, RefusesASpecThatItCannotFollow) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"kernels": {}})", "\"version\" is missing"},
      {R"({"version": 2})", "reads version 1"},
      {R"({"version": 1, "kernels": {"saxpy": {"args": {}}}})", "saxpy: the key \"args\""},
      {R"({"version": 1, "kernels": {"saxpi": {}}})", "\"saxpi\", which is not in"},
      {"{", "not valid JSON"},
  };
  for (const auto& item : cases) {
    const auto scan = [&] {
      find_kernels({.root = kSamples, .spec = read_spec(write("spec.json", item.first))}, kWorkers);
    };
    EXPECT_THAT(refusal_of(scan), HasSubstr(item.second));
  }
}

}  // namespace
}  // namespace haloconv::sweep
