#include "cuda/progress.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace haloconv::cuda {
namespace {

using namespace std::chrono_literals;

// Compiles of one second each, one after another, with `gap` between them.
void compile_in_turn(std::FILE* out, int count, CompileProgress::Clock::duration gap) {
  CompileProgress progress(out);
  CompileProgress::Clock::time_point now;
  for (int kernel = 0; kernel < count; ++kernel, now += gap) {
    progress.add_pending(1);
    progress.begin("halo::Convolve", now);
    for (int tick = 0; tick < 2; ++tick) progress.show(now += 500ms);
    progress.end(now);
    progress.add_pending(-1);
  }
  std::fflush(out);
}

std::string log_of(int count, CompileProgress::Clock::duration gap) {
  ::testing::internal::CaptureStderr();
  compile_in_turn(stderr, count, gap);
  return ::testing::internal::GetCapturedStderr();
}

TEST(CompileProgress, SaysNothingOfShortWaits) {
  EXPECT_EQ(log_of(1, 0s), "");
  EXPECT_EQ(log_of(50, 1min), "");
}

TEST(CompileProgress, WritesFewLinesToALog) {
  const std::string log = log_of(100, 1s);
  EXPECT_THAT(log, ::testing::StartsWith("haloconv: compiling kernels: 1 done, 1 to go, 2 s (halo::Convolve)\n"));
  EXPECT_EQ(std::ranges::count(log, '\n'), 3);
}

TEST(CompileProgress, DrawsOneLineOnATerminalAndClearsIt) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  if (terminal < 0 || unlockpt(terminal) != 0) GTEST_SKIP() << "there are no pseudo-terminals";
  std::FILE* const screen = fdopen(open(ptsname(terminal), O_WRONLY | O_NOCTTY), "w");
  compile_in_turn(screen, 3, 0s);
  std::fclose(screen);
  std::string shown;
  for (char byte = 0; read(terminal, &byte, 1) == 1;) shown += byte;
  close(terminal);
  EXPECT_THAT(shown, ::testing::HasSubstr("\rhaloconv: compiling kernels: 2 done, 1 to go, 3 s"));
  EXPECT_THAT(shown, ::testing::EndsWith("\r\x1b[K"));
  EXPECT_EQ(std::ranges::count(shown, '\n'), 0);
}

}  // namespace
}  // namespace haloconv::cuda
