#include <gmock/gmock.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "mnist/samples.hpp"
#include "pgm.hpp"
#include "weights.hpp"

namespace mnist {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Program : public WithScratchFolder {
 protected:
  int run(const std::string& arguments) {
    const int status = std::system(fmt::format("'{}' {} >'{}' 2>&1", MNIST_PROGRAM, arguments, path("log")).c_str());
    output = read_file(path("log"));
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  std::vector<int> numbers_before(const std::string& marker) const {
    std::vector<int> numbers;
    std::istringstream lines(output);
    for (std::string line; std::getline(lines, line);) {
      if (line.find(marker) != std::string::npos) numbers.push_back(std::stoi(line));
    }
    return numbers;
  }

  std::string output;
};

TEST_F(Program, ClassifiesItsDigitsInEveryType) {
  ASSERT_EQ(run(""), 0) << output;
  EXPECT_THAT(numbers_before("  ["), ElementsAre(2, 4, 7, 2, 4, 7, 2, 4, 7)) << output;
}

TEST_F(Program, RanksAlgorithmsForBothConvolutions) {
  ASSERT_EQ(run("classify --dtype f32"), 0) << output;
  const std::vector<int> times = numbers_before(" bytes of workspace  ");
  ASSERT_EQ(times.size(), 8) << output;
  EXPECT_TRUE(std::is_sorted(times.begin(), times.begin() + 4) && std::is_sorted(times.begin() + 4, times.end()));
}

TEST_F(Program, TrainsWeightsThatItCanUse) {
  std::string images, labels;
  for (int copy = 0; copy < 25; ++copy) {
    for (const char* name : {"two", "four", "seven"}) {
      for (const float shade : parse_file(kFolder + "digits/" + name + ".pgm", parse_pgm).pixels) {
        images.push_back(static_cast<char>(static_cast<int>(255 * shade)));
      }
    }
    labels += "\5\1\3";  // Not their true names, which the committed weights would also give.
  }
  const std::string files =
      fmt::format("'{}' '{}'", save("images", idx_file({75, 28, 28}, images)), save("labels", idx_file({75}, labels)));
  ASSERT_EQ(run(fmt::format("train {} --epochs 8 --output '{}'", files, path("weights"))), 0) << output;
  ASSERT_EQ(run(fmt::format("test --dtype f32,f16 {} --weights '{}'", files, path("weights"))), 0) << output;
  EXPECT_THAT(numbers_before(" right "), ElementsAre(75, 75)) << output;
}

TEST_F(Program, ReachesItsAccuracyOnTheTestSet) {
  const char* data = std::getenv("HALOCONV_TEST_DATA");
  const std::string stem = fmt::format("{}/mnist/t10k-", data != nullptr ? data : SOURCE_ROOT "/../shared/data");
  if (!std::filesystem::exists(stem + "images-idx3-ubyte.gz")) GTEST_SKIP() << "there is no " << stem << "*.gz";
  ASSERT_EQ(run(fmt::format("test '{0}images-idx3-ubyte.gz' '{0}labels-idx1-ubyte.gz'", stem)), 0) << output;
  const std::vector<int> right = numbers_before(" of 10000 right ");
  ASSERT_EQ(right.size(), 3U) << output;
  for (const int count : right) {
    EXPECT_GE(count, 9880);
    EXPECT_NEAR(count, right[0], 10);
  }
}

TEST_F(Program, FailsLoudlyWhenHalfPrecisionOverflows) {
  Weights weights = zero_weights();
  weights[0].filter.assign(weights[0].filter.size(), 60000);
  const std::string command = fmt::format("classify --weights '{}' --dtype ", save("huge", format_weights(weights)));
  EXPECT_EQ(run(command + "f32"), 0) << output;
  EXPECT_EQ(run(command + "f16"), 1);
  EXPECT_THAT(output, HasSubstr("not finite"));
}

TEST_F(Program, ExitStatusTellsBadInputFromAMissingDevice) {
  EXPECT_EQ(run(fmt::format("classify '{}'", save("note.pgm", "hello"))), 2);
  EXPECT_THAT(output, HasSubstr("note.pgm: it is not a PGM picture"));
  EXPECT_EQ(run("classify --dtype f8"), 2);
  EXPECT_EQ(run("--device tpu"), 2);
  EXPECT_EQ(run(fmt::format("train a b --output '{}'", path("absent/weights"))), 2);
  EXPECT_THAT(output, HasSubstr("cannot write to its folder"));
  EXPECT_EQ(run("--device cuda:99"), 3) << output;
}

}  // namespace
}  // namespace mnist
