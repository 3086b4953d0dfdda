#include "plan/store.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "core/files.hpp"
#include "core/problem_text.hpp"
#include "cuda/digest.hpp"
#include "cuda/standin/machine.hpp"
#include "plan/recall.hpp"

namespace haloconv::plan {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Store : public standin::Machine {
 protected:
  std::string text() const { return core::read_whole(entry.path(), 1 << 20).value_or(""); }
  void overwrite(const std::string& bytes) const { std::ofstream(entry.path(), std::ios::binary) << bytes; }
  std::string warning_on_reading() const {
    ::testing::internal::CaptureStderr();
    EXPECT_THAT(entry.read(), IsEmpty());
    return ::testing::internal::GetCapturedStderr();
  }
  std::string recalled(const Constraints& constraints = {}) const {
    return to_text(recall_or_choose(problem, gpu, constraints, Verdicts::needed).config);
  }
  std::string candidate(const std::string& family, std::size_t place) const {
    const Choice choice = choose(problem, gpu);
    return to_text(std::ranges::find(choice.verdicts, family, &Verdict::family)->candidates.configs.at(place));
  }

  const core::Problem problem = core::parse_problem("n=2 c=64 k=64 input=56x56 filter=3 pad=1 dtype=f16 layout=last");
  const core::Gpu gpu = core::typical_gpu("sm_90");
  const StoreEntry entry{problem, gpu};
  const Timings some{{"a:x=1", 2.5}, {"b", std::nullopt}};
};

TEST_F(Store, KeepsEarlierConfigsAndTheLatestTime) {
  ASSERT_FALSE(entry.add(some));
  EXPECT_EQ(entry.read(), some);
  ASSERT_FALSE(entry.add({{"a:x=1", 4}, {"c", 1}}));
  EXPECT_EQ(entry.read(), (Timings{{"a:x=1", 4}, {"b", std::nullopt}, {"c", 1}}));
}

TEST_F(Store, IsByDeviceAndProblem) {
  ASSERT_FALSE(entry.add(some));
  core::Gpu smaller = gpu;
  smaller.multiprocessors /= 2;
  core::Problem larger = problem;
  ++larger.n;
  EXPECT_THAT(StoreEntry(problem, smaller).read(), IsEmpty());
  EXPECT_THAT(StoreEntry(problem, core::Cpu{}).read(), IsEmpty());
  EXPECT_THAT(StoreEntry(larger, gpu).read(), IsEmpty());
}

TEST_F(Store, AnyDamageIsSkippedWithOneWarningAndRepairedByTheNextWrite) {
  ASSERT_FALSE(entry.add(some));
  const std::string whole = text();
  overwrite(whole + "x");
  EXPECT_THAT(warning_on_reading(), HasSubstr(entry.path() + ": it is damaged"));
  EXPECT_EQ(warning_on_reading(), "");
  for (std::size_t i = 0; i < whole.size(); ++i) {
    overwrite(whole.substr(0, i));
    warning_on_reading();
    overwrite(whole.substr(0, i) + static_cast<char>(whole[i] ^ 1) + whole.substr(i + 1));
    warning_on_reading();
  }
  ASSERT_FALSE(entry.add(some));
  EXPECT_EQ(text(), whole);
}

TEST_F(Store, AForeignFileIsSkippedWithAWarning) {
  const StoreEntry other(problem, core::typical_gpu("sm_80"));
  ASSERT_FALSE(other.add(some));
  fs::copy_file(other.path(), entry.path());
  EXPECT_THAT(warning_on_reading(), HasSubstr("another device or problem"));
  overwrite("haloconv-tuning 2\n");
  EXPECT_THAT(warning_on_reading(), HasSubstr("not a tuning file of version 1"));
}

TEST_F(Store, AGoodChecksumDoesNotExcuseABadLine) {
  ASSERT_FALSE(entry.add({}));
  const std::string heading = text().substr(0, text().find("checksum"));
  for (const char* line : {"nan a\n", "-1 a\n", "1x a\n", "1\n", "1 a b\n", "1 a:x\n"}) {
    overwrite(heading + line + "checksum " + cuda::digest(heading + line) + "\n");
    EXPECT_THAT(warning_on_reading(), HasSubstr("skipping")) << line;
  }
}

TEST_F(Store, FoldersMergeByCopying) {
  const core::Gpu other = core::typical_gpu("sm_80");
  ASSERT_FALSE(entry.add(some));
  ASSERT_FALSE(StoreEntry(problem, other, folder() / "theirs").add({{"c", 1}}));
  fs::copy(folder() / "theirs", cache(), fs::copy_options::recursive);
  EXPECT_EQ(entry.read(), some);
  EXPECT_EQ(StoreEntry(problem, other).read(), (Timings{{"c", 1}}));
}

TEST_F(Store, ReadersNeverSeeAPartOfWhatManyProcessesWrite) {
  ASSERT_FALSE(entry.add(some));
  for (int writer = 0; writer < 4; ++writer) {
    if (fork() != 0) continue;
    for (int i = 0; i < 50; ++i) EXPECT_FALSE(entry.add({{fmt::format("w:x={},y={}", writer, i), i}}));
    _exit(0);
  }
  while (waitpid(-1, nullptr, WNOHANG) >= 0) ASSERT_TRUE(entry.read().contains("a:x=1"));
  EXPECT_GT(entry.read().size(), some.size());
}

TEST_F(Store, APlanTakesTheFastestThatIsRightOfferedAndWithinTheLimit) {
  const std::string usual = candidate("halo", 0), rival = candidate("mma", 1), wrong = candidate("halo", 2);
  ASSERT_FALSE(entry.add({{usual, 9}, {rival, 5}, {wrong, std::nullopt}, {"halo:gone=1", 1}, {"gone", 2}}));
  EXPECT_EQ(recalled(), rival);
  const Choice choice = recall_or_choose(problem, gpu);
  EXPECT_TRUE(choice.measured);
  for (const Verdict& verdict : choice.verdicts) EXPECT_EQ(verdict.reason.empty(), verdict.family == "mma");
  EXPECT_EQ(recalled({.config = "halo"}), usual);

  const std::string frugal = to_text(choose(problem, gpu, {.workspace_limit = 0}).config);
  ASSERT_FALSE(entry.add({{frugal, 50}}));
  EXPECT_EQ(recalled({.workspace_limit = 0}), frugal);
}

TEST_F(Store, ATimeCountsAfterItsProblemHasGainedARoute) {
  const auto wide = core::parse_problem("n=8 c=256 k=256 input=16x16 filter=3 pad=1 dtype=f16 layout=first passes=f");
  const core::Config offered = choose(wide, gpu, {.config = "mma"}).config;
  core::Config stored = offered;
  ASSERT_EQ(stored.knobs.take("unfused"), 0);
  ASSERT_FALSE(StoreEntry(wide, gpu).add({{to_text(stored), 0.5}}));
  EXPECT_EQ(recall_or_choose(wide, gpu).config, offered);
}

TEST_F(Store, AUsualChoiceThatWasNotTriedCompetesByItsEstimate) {
  const double estimate = choose(problem, gpu).microseconds;
  ASSERT_FALSE(entry.add({{candidate("halo", 3), 1.1 * estimate}}));
  EXPECT_EQ(recalled(), candidate("halo", 0));
  ASSERT_FALSE(entry.add({{candidate("halo", 3), 0.9 * estimate}}));
  EXPECT_EQ(recalled(), candidate("halo", 3));
  EXPECT_NEAR(recall_or_choose(problem, gpu).microseconds, 0.9 * estimate, 1e-3);
}

TEST_F(Store, AWrongConfigIsPassedOverThoughNoOtherWasTimed) {
  ASSERT_FALSE(entry.add({{candidate("halo", 0), std::nullopt}}));
  EXPECT_EQ(recalled(), candidate("halo", 1));
}

TEST_F(Store, NeitherASearchNorALimitMakesACpusChoiceDependOnItsThreads) {
  const auto on = [&](int threads, std::uint64_t limit) {
    const Choice choice = recall_or_choose(problem, core::Cpu{core::VectorSet::avx2, threads}, {limit});
    EXPECT_LE(choice.workspace_bytes, limit);
    return key_of(choice.config);
  };
  const auto expect_one_choice = [&] {
    for (std::uint64_t limit = 1 << 10; limit < 1 << 26; limit *= 3) {
      for (const int threads : {2, 7, 16}) EXPECT_EQ(on(threads, limit), on(1, limit)) << threads << " in " << limit;
    }
  };
  expect_one_choice();
  const std::string usual = on(1, 1 << 30), found = "tiled:bits=128,block_kb=256,lanes=1";
  ASSERT_FALSE(StoreEntry(problem, core::Cpu{core::VectorSet::avx2, 2}).add({{usual, 9}, {found, 5}}));
  EXPECT_EQ(on(1, 1 << 30), found);
  expect_one_choice();
}

TEST(CpuChoice, OneThatALimitNarrowedToFewerThreadsCanBeForced) {
  const core::Problem problem = core::parse_problem("n=8 c=64 k=64 input=56x56 filter=3 pad=1 dtype=f32");
  const core::Cpu three{core::VectorSet::avx2, 3}, eight{core::VectorSet::avx2, 8};
  const auto limit = static_cast<std::uint64_t>(choose(problem, three).workspace_bytes);
  const Choice narrowed = choose(problem, eight, {limit});
  EXPECT_EQ(narrowed.config["threads"], 3);
  EXPECT_EQ(choose(problem, eight, {.config = to_text(narrowed.config)}).workspace_bytes, limit);
}

}  // namespace
}  // namespace haloconv::plan
