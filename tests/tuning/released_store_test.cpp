// tests/tuning/stored holds what `haloconv find` of release 0.1.0 wrote. Never write those files again.
#include <fstream>
#include <regex>

#include "core/problem_text.hpp"
#include "cuda/standin/machine.hpp"
#include "plan/recall.hpp"
#include "plan/store.hpp"

namespace haloconv::plan {
namespace {

namespace fs = std::filesystem;

struct Stored {
  core::Problem problem;
  Device device;
  int threads = 0;
  Timings timings;
};

Stored read_by_hand(const fs::path& path) {
  std::ifstream file(path);
  std::string title, device, problem, time, config;
  std::getline(std::getline(std::getline(file, title), device), problem);
  Stored stored{core::parse_problem(problem.substr(problem.find(' '))), core::typical_gpu("sm_90")};
  if (std::smatch match; std::regex_match(device, match, std::regex("device cpu, (avx2|avx512), (\\d+) threads"))) {
    stored.threads = std::stoi(match[2]);
    stored.device = core::Cpu{match[1] == "avx2" ? core::VectorSet::avx2 : core::VectorSet::avx512, stored.threads};
  } else {
    std::get<core::Gpu>(stored.device).name = "NVIDIA H100 80GB HBM3";
  }
  while (file >> time >> config && time != "checksum") stored.timings[config] = std::stod(time);
  return stored;
}

class ReleasedStore : public standin::Machine {
 protected:
  void expect_it_opens_and_is_followed(const Stored& stored) const {
    EXPECT_EQ(StoreEntry(stored.problem, stored.device).read(), stored.timings);
    const Choice choice = recall_or_choose(stored.problem, stored.device);
    const auto fastest = std::ranges::min_element(stored.timings, {}, &Timings::value_type::second);
    // Only a kernel that the search did not know may take its place.
    if (choice.measured || stored.timings.contains(to_text(choice.config))) {
      EXPECT_EQ(to_text(choice.config), fastest->first);
    } else {
      EXPECT_LT(choice.microseconds, *fastest->second);
    }
    for (const auto& [config, time] : stored.timings) {
      EXPECT_EQ(to_text(choose(stored.problem, stored.device, {.config = config}).config), config);
    }
  }

  const fs::path released = "tests/tuning/stored/tuning-v1";
};

TEST_F(ReleasedStore, EachFileOpensWhole) {
  int files = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(released)) {
    SCOPED_TRACE(file.path());
    const fs::path alone = folder() / std::to_string(++files);
    fs::create_directories(alone / "tuning-v1");
    fs::copy(file, alone / "tuning-v1");
    set("HALOCONV_CACHE_DIR", alone.c_str());
    const Stored stored = read_by_hand(file);
    ASSERT_GT(stored.timings.size(), 1);
    expect_it_opens_and_is_followed(stored);
  }
  EXPECT_GE(files, 5);
}

TEST_F(ReleasedStore, TheSearchOnTheMostThreadsServesAnyNumber) {
  fs::create_directories(cache());
  fs::copy(released, cache() / "tuning-v1");
  int searches = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(released)) {
    Stored stored = read_by_hand(file);
    if (stored.threads != 2) continue;
    ++searches;
    for (const int threads : {1, 2, 8}) {
      std::get<core::Cpu>(stored.device).threads = threads;
      expect_it_opens_and_is_followed(stored);
    }
  }
  EXPECT_EQ(searches, 2);
}

}  // namespace
}  // namespace haloconv::plan
