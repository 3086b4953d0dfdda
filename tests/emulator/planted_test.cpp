// Plants a mistake in a copy of the library's own kernels. The checks that pass on the original must then fail.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "core/problem_text.hpp"
#include "emulator/source_tree.hpp"
#include "support/exact.hpp"

namespace haloconv::emulator {
namespace {

namespace fs = std::filesystem;

struct Subject {
  const char* config;
  const char* problem;
};

// With one multiprocessor, each of these goes round its ring of stages more than once.
constexpr Subject kHalo{"halo:rows=8,folded=1", "n=2 c=16 k=16 input=9x5x10 filter=3 pad=1 dtype=f16 layout=last"};
constexpr Subject kHaloFirst{"halo:rows=8,folded=1",
                             "n=2 c=16 k=16 input=9x5x10 filter=3 pad=1 dtype=f16 layout=first"};
constexpr Subject kHaloFlat{"halo:flat=1", "n=2 c=16 k=16 input=9x5x10 filter=3 pad=1 dtype=f16 layout=last"};
constexpr Subject kHaloWgrad{"halo_wgrad", "n=2 c=16 k=16 input=9x5x10 filter=3 pad=1 dtype=f16 layout=last passes=w"};
constexpr Subject kGeneral{"general", "n=2 c=3 k=2 input=9x10 filter=3 pad=1 dtype=f32"};
constexpr Subject kGeneralWgrad{"general", "n=2 c=1 k=1 input=90x100 filter=2 dtype=f32 passes=w"};
constexpr Subject kGrouped{"grouped", "n=1 c=16 k=16 groups=16 input=6x7x9 filter=3 pad=1 dtype=f16 layout=last"};

struct Mistake {
  const char* name;
  Subject subject;
  const char* text;  // Replaced wherever it stands in kernels/.
  const char* replacement;
  const char* report;  // A regular expression.
};

constexpr const char* kWrongOrStray = "elements are wrong|out of bounds";
constexpr const char* kOutOfStep = "TMA load|operand of a wgmma|the barrier at|elements are wrong";

constexpr std::array kMistakes{
    Mistake{"GeneralOffByOne", kGeneral, "u64(size - 1)", "u64(size)", kWrongOrStray},
    Mistake{"GeneralWithoutBlockBarrier", kGeneralWgrad, "ptx::sync_block();", "", "elements are wrong"},
    Mistake{"GeneralWithoutGridWait", kGeneralWgrad, "ptx::wait_for_previous_grid();", "", "wait_for_previous_grid"},
    Mistake{"GroupedWithoutCopyCommit", kGrouped, "ptx::commit_copies();", ";", "the copy_async|elements are wrong"},
    Mistake{"HaloOffByOne", kHaloFirst, "u32(row) < u32(rows)", "u32(row) <= u32(rows)", kWrongOrStray},
    Mistake{"HaloWithoutWaitForData", kHalo, "patches.wait_for_data();", "", kOutOfStep},
    Mistake{"HaloWithoutWaitForRoom", kHaloFirst, "ring.wait_for_room();", ";", kOutOfStep},
    Mistake{"HaloWithoutWgmmaWait", kHalo, "ptx::wgmma_wait<0>();", "", "wgmma_wait|operand of a wgmma"},
    Mistake{"HaloWithoutWgmmaFence", kHalo, "ptx::wgmma_fence();", "", "no wgmma_fence"},
    Mistake{"HaloWithoutProxyFence", kHaloFirst, "ptx::fence_async_proxy();", "", "no fence_async_proxy"},
    Mistake{"HaloWithoutGridWait", kHalo, "ptx::wait_for_previous_grid();", "", "wait_for_previous_grid"},
    Mistake{"HaloFlatWithoutZeros", kHaloFlat, "clear_tails();", ";", "elements are wrong"},
    Mistake{"HaloFlatWithoutProxyFence", kHaloFlat, "ptx::fence_async_proxy();", "", "no fence_async_proxy"},
    Mistake{"HaloWgradWithoutWaitForData", kHaloWgrad, "ring.wait_for_data();", "", kOutOfStep},
    Mistake{"HaloWgradWithoutWgmmaWait", kHaloWgrad, "ptx::wgmma_wait<0>();", "", "wgmma_wait|operand of a wgmma"},
};

void PrintTo(const Mistake& mistake, std::ostream* stream) { *stream << mistake.name; }

class Planted : public ::testing::TestWithParam<Mistake> {
 protected:
  // Returns how many files it changed.
  int write_overlay() const {
    const fs::path kernels = source_root() / "kernels";
    int files = 0;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(kernels)) {
      const std::string source = entry.is_regular_file() ? read_text(entry) : "";
      if (source.find(GetParam().text) == std::string::npos) continue;
      write_text(overlay_ / fs::relative(entry, kernels), replaced(source, GetParam().text, GetParam().replacement));
      ++files;
    }
    return files;
  }

  void TearDown() override { fs::remove_all(overlay_); }

  const fs::path overlay_ = fs::temp_directory_path() / fmt::format("haloconv-{}-{}", getpid(), GetParam().name);
};

TEST_P(Planted, MistakeIsCaught) {
  const Mistake& mistake = GetParam();
  const core::Problem problem = core::parse_problem(mistake.subject.problem);
  testing::Target target = testing::on_emulator(mistake.subject.config, 90, 1);
  ASSERT_TRUE(testing::is_exact(problem, target));

  ASSERT_GT(write_overlay(), 0) << "no kernel holds this text any more: " << mistake.text;
  target.overlay = overlay_;
  const ::testing::AssertionResult result = testing::is_exact(problem, target);
  ASSERT_FALSE(result);
  ASSERT_THAT(result.message(), ::testing::Not(::testing::HasSubstr("does not compile")));
  EXPECT_THAT(result.message(), ::testing::ContainsRegex(mistake.report));
}

INSTANTIATE_TEST_SUITE_P(InRealKernels, Planted, ::testing::ValuesIn(kMistakes), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace haloconv::emulator
