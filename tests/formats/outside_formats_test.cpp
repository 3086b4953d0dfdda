#include <cstdlib>
#include <sstream>

#include "formats/reading.hpp"

namespace haloconv::formats {
namespace {

using ::testing::HasSubstr;

TEST(Benchdnn, FollowsItsDefaultsAndDerivesPadding) {
  const std::pair<const char*, const char*> cases[] = {
      {"ic3oc4id8kd3", "n=2 c=3 k=4 input=8x8x8 filter=3"},
      {"g2mb5_ic4oc6_ih9kh3ph1dh1", "n=5 c=4 k=6 groups=2 input=9x9 filter=3 pad=1 dilation=2"},
      {"kw2iw7oc1ic1", "n=2 c=1 k=1 input=7 filter=2"},
      {"ic1oc1_id4kd1_ih5kh2sh3_iw6kw3pw1", "n=2 c=1 k=1 input=4x5x6 filter=1x2x3 stride=1x3x1 pad=0x0x1"},
      {"ic1oc1iw8ow8kw4", "n=2 c=1 k=1 input=8 filter=4 pad=1 pad_end=2"},
      {"ic1oc1iw8ow4kw1sw2", "n=2 c=1 k=1 input=8 filter=1 stride=2 pad=0 pad_end=-1"},
      {"ic1oc1iw10ow5kw3", "n=2 c=1 k=1 input=10 filter=3 pad=-1 pad_end=-2"},
      {"ic1oc1iw1kw3ow100pw100", "n=2 c=1 k=1 input=1 filter=3 pad=100 pad_end=1"}};
  for (const auto& [descriptor, line] : cases) EXPECT_EQ(read(descriptor), meaning({line})) << descriptor;
  EXPECT_EQ(parse_problems("ic1oc1iw1kw1n\"net: ic2 *3\"", "file")[0].name, "net: ic2 *3");
}

TEST(Benchdnn, OptionsHoldUntilReset) {
  const std::string layer = " c=1 k=1 input=4 filter=1";
  EXPECT_EQ(read("--mb=7 --dt=f16,bf16:bf16:f32 --dir=FWD_B --stag=axb --alg=direct\nic1oc1iw4kw1\n"
                 "--reset --dir=BWD_D,BWD_WB ic1oc1iw4kw1 # done\n"),
            meaning({"n=7 dtype=f16 bias=1 layout=last passes=f" + layer,
                     "n=7 dtype=bf16 bias=1 layout=last passes=f" + layer, "n=2 passes=dwb" + layer}));
}

TEST(Benchdnn, BatchFilesAreFoundBesideTheirParentAndCannotLoop) {
  const ScratchFolder folder;
  folder.write("shapes", "ic1oc1iw4kw1\n");
  EXPECT_EQ(texts_of(read_problems({folder.write("set", "--mb=3 --batch=shapes\n")})),
            meaning({"n=3 c=1 k=1 input=4 filter=1"}));
  const std::string bad = folder.write("bad", "\nic1oc1iw4\n"), outer = folder.write("outer", "--batch=bad");
  EXPECT_EQ(refusal_of([&] { read_problems({outer}); }), outer + ":1: " + bad + ":2: kw is missing");
  EXPECT_THAT(refusal_of([&] { read_problems({folder.write("loop", "--batch=loop")}); }), HasSubstr("nested 16 deep"));
  EXPECT_THAT(refusal_of([&] { read_problems({folder.write("lost", "--batch=absent")}); }), HasSubstr("no such file"));
}

TEST(Benchdnn, RefusesWithTheCause) {
  expect_refusal("ic1oc1iw4kw1\nic1oc1iw4kw1zz2", "file:2: 'zz2' starts with no key");
  expect_refusal("ic1oc1iw4kw1sw0", "file:1: sw is 0");
  expect_refusal("ic1oc1iw4kw9", "file:1: kw is 9");
  expect_refusal("ic1oc1id4kd1ih4kh1", "file:1: iw is missing");
  expect_refusal("ic1oc1iw4kw3dw9223372036854775807", "file:1: the sizes along w overflow");
  expect_refusal("--dt=u8:s8:u8 ic1oc1iw4kw1", "file:1: dtype is 'u8'");
  expect_refusal("--deconv ic1oc1iw4kw1", "file:1: --deconv is not read");
}

TEST(Miopen, ReadsShortAndLongFlags) {
  EXPECT_EQ(read("conv -t 1"), meaning({"n=100 c=3 k=32 input=32x32 filter=3"}));
  EXPECT_EQ(
      read("MIOpenDriver convbfp16 --spatial_dim 3 -n 2 -c 4 -k 6 -! 7 -H 8 -W 9 -@ 1 -y 2 -x 3 -# 2 -u 3 -v 4 \\\n"
           "  -$ 1 -p 2 -q 3 -^ 1 -l 2 -j 3 -g 2 -F 5 --in_layout NDHWC -m trans -% 1 -Y 2 -X 3 -V 0"),
      meaning({"n=2 c=4 k=6 input=7x8x9 filter=1x2x3 stride=2x3x4 pad=1x2x3 dilation=1x2x3 groups=2 transposed=1 "
               "output_pad=1x2x3 dtype=bf16 layout=last passes=fw"}));
}

TEST(Miopen, TakesFlagsThatLeaveTheProblemAsItIs) {
  EXPECT_EQ(
      read("conv --tensor_vect 0 --vector_length 1 --pad_val 0 --in_data x.bin --weights w.bin -a b.bin -D dy.bin "
           "-Z 0 -L 1 -r 0 --in_cast_type -1 --gpualloc 1"),
      read("conv -t 1"));
  expect_refusal("conv --pad_val 1", "file:1: --pad_val is '1': it must be 0");
  expect_refusal("conv -Z 1 -L 4", "file:1: --tensor_vect is '1'");
  expect_refusal("convfp16 --in_cast_type fp8", "file:1: --in_cast_type is 'fp8'");
}

TEST(Miopen, FindsCommandsInALog) {
  EXPECT_EQ(
      read("epoch=1\nMIOpen(HIP): Command [LogCmdBNorm] ./bin/MIOpenDriver bnormfp16 -n 8\n"
           "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 --batchsize 8 --in_d 1 --forw 2\n"),
      meaning({"n=8 c=3 k=32 input=32x32 filter=3 dtype=f16 passes=d"}));
}

TEST(Miopen, RefusesWithTheCause) {
  expect_refusal("conv -n 1\nconv --stride 2", "file:2: '--stride' is not a known flag");
  expect_refusal("conv -n", "file:1: -n has no value");
  expect_refusal("conv -H 3x3", "file:1: --in_h is '3x3'");
  expect_refusal("conv -F 8", "file:1: --forw is '8'");
  expect_refusal("MIOpenDriver convint8 -n 1", "file:1: the command is 'convint8'");
}

std::string seed(const std::string& name) {
  std::ostringstream text;
  text << std::ifstream("tests/fuzz/seeds/cudnn_log/" + name).rdbuf();
  return text.str();
}

TEST(CudnnLog, ReadsLegacyCallsAndGraphsOnceEach) {
  const std::string log = seed("legacy.log") + seed("graph.log");
  EXPECT_EQ(read("step 1\n" + log + log),
            meaning({"n=2 c=8 k=6 input=9x10 filter=3 stride=2 pad=1 groups=2 dtype=tf32 passes=d",
                     "n=2 c=4 k=6 input=9 filter=3 pad=2 pad_end=0 groups=2 dtype=f16 layout=last passes=w"}));
}

TEST(CudnnLog, KeepsTheMathTypeAndUnusualStrides) {
  const std::string log = replaced(replaced(seed("legacy.log"), "DEFAULT_MATH", "FMA_MATH"), "[720,90", "[990,90");
  EXPECT_EQ(read(log),
            meaning({"n=2 c=8 k=6 input=9x10 filter=3 stride=2 pad=1 groups=2 passes=d x_strides=990x90x10x1"}));
}

TEST(CudnnLog, RefusesWithTheCause) {
  const std::string legacy = seed("legacy.log"), graph = seed("graph.log");
  expect_refusal("\n" + legacy.substr(0, legacy.find("dxDesc")), "file:2: the call lacks dxDesc.dimA");
  expect_refusal(replaced(legacy, "[2,6,5,5]", "[2,6,5,6]"),
                 "file:1: y is 2x6x5x6, but this convolution gives 2x6x5x5");
  expect_refusal(replaced(legacy, "val=2;", "val=4;"), "file:1: w is 6x4x3x3 and groupCount is 4");
  expect_refusal(replaced(legacy, "[2,2]", "[2]"), "file:1: stride is '2'");
  expect_refusal(replaced(graph, "HALF", "INT8"), "file:1: the data type is 'CUDNN_DATA_INT8'");
  expect_refusal(replaced(graph, "[2,4,9]", "[2,4.5,9]"), "file:1: dim is '4.5'");
  expect_refusal(replaced(graph, "[2,4,9]", "[2,4,9,1,1,1]"), "file:1: dim has 6 entries");
  expect_refusal(legacy + graph.substr(0, 200), "file:19: the graph's JSON is damaged or cut short");
  expect_refusal("i! apiLog: type=json; val=" + std::string(100'000, '['),
                 "file:1: the graph's JSON is nested more than 32");
}

// The number of lines that are neither blank nor comments.
std::size_t entries_in(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::size_t count = 0;
  for (std::string line; std::getline(file, line);) count += !line.empty() && line[0] != '#' ? 1 : 0;
  return count;
}

TEST(OtherToolsFiles, AllRead) {
  const char* given = std::getenv("HALOCONV_TEST_DATA");
  const std::filesystem::path data = given != nullptr ? given : "../shared/data";
  if (!exists(data / "benchdnn")) GTEST_SKIP() << "no samples in " << data << "; set HALOCONV_TEST_DATA";
  for (const char* folder : {"benchdnn", "miopen"}) {
    for (const auto& entry : std::filesystem::directory_iterator(data / folder)) {
      if (entry.path().filename() == "LICENSE") continue;
      EXPECT_EQ(read_problems({entry.path().string()}).size(), entries_in(entry.path())) << entry.path();
    }
  }
  const std::string graph = "n=2 c=32 k=64 input=8x16x16 filter=3 groups=2 dtype=bf16 layout=last ";
  const std::string legacy = "n=2 c=32 k=64 input=16x16 filter=3 pad=1 dtype=f16 layout=last passes=f";
  for (const auto& [name, rest] : {std::pair{"forward.log", "pad=1 passes=f"},
                                   {"backward_data.log", "pad=2x1x1 pad_end=0x1x1 passes=d"},
                                   {"backward_filter.log", "pad=2x1x1 pad_end=0x1x1 passes=w"}}) {
    EXPECT_EQ(texts_of(read_problems({(data / "cudnn_logs" / name).string()})), meaning({graph + rest, legacy}));
  }
}

}  // namespace
}  // namespace haloconv::formats
