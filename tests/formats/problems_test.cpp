#include "formats/limits.hpp"
#include "formats/reading.hpp"

namespace haloconv::formats {
namespace {

using ::testing::HasSubstr;

const std::string kLine = "c=2 k=4 input=8x8 filter=3";
const std::string kTable =
    "name,n,c,k,input,filter,transposed,dtype,passes\n"
    "up,2,1024,8,4x6,2x3,1,bf16,fd\n"
    "down,1,3,5,16,7,0,f32,w\n";

Texts table_meaning() {
  return meaning(
      {"n=2 c=1024 k=8 input=4x6 filter=2x3 transposed=1 dtype=bf16 passes=fd", "c=3 k=5 input=16 filter=7 passes=w"});
}

std::string utf16(const std::string& latin1, bool big_endian) {
  std::string bytes;
  for (const char each : latin1) bytes += big_endian ? std::string{'\0', each} : std::string{each, '\0'};
  return bytes;
}

TEST(ProblemLines, TakeCommentsQuotesAndColours) {
  const auto layers =
      parse_problems("# title\n\nname=\"a b\" " + kLine + " # note\n\x1b[1;31m" + kLine + "\x1b[0m", "file");
  EXPECT_EQ(texts_of(layers), meaning({kLine, kLine}));
  EXPECT_EQ(layers[0].name, "a b");
}

TEST(ProblemLines, ErrorsGiveTheLine) {
  expect_refusal(kLine + "\n\n" + kLine + " stride=0\n", "file:3: stride is 0");
  expect_refusal(kLine + " strides=2", "file:1: unknown key 'strides'");
  expect_refusal(kLine + "\nhello", "file:2: the word 'hello' has no value");
  expect_refusal("\nhello world\n", "file:2: 'hello world' is in no known format");
}

TEST(Arguments, AreFilesOrLinesOfAnyFormat) {
  const ScratchFolder folder;
  const auto layers = read_problems({folder.write("a=b.csv", kTable), "c=2", "k=4", "input=8x8", "filter=3", kLine,
                                     "mb1ic2oc4ih8kh3", "conv -n 1 -c 2 -k 4 -H 8 -W 8"});
  Texts expected = table_meaning();
  for (const std::string& text : meaning({kLine, kLine, kLine, kLine})) expected.push_back(text);
  EXPECT_EQ(texts_of(layers), expected);
  EXPECT_EQ(refusal_of([] { read_problems({"absent.csv"}); }), "absent.csv: cannot be read: No such file or directory");
  EXPECT_EQ(refusal_of([] { read_problems({"/"}); }), "/: cannot be read: Is a directory");
}

TEST(Arguments, OverridesReplaceSettingsAndStrides) {
  const auto layers =
      read_problems({kLine + " DTYPE=f64 x_strides=256x128x16x2"}, {{"dtype", "f16"}, {"layout", "last"}});
  EXPECT_EQ(texts_of(layers), meaning({kLine + " dtype=f16 layout=last"}));
}

TEST(Csv, TakesFusionsAsSpreadsheetsWriteThem) {
  EXPECT_EQ(read("c;k;input;filter;pad;Pad Mode;upsample;join_channels;residual;moments;activation;slope;math\n"
                 "2048;4;8x8;3;1;Reflect/zeros;1x2;1.024;yes;TRUE;leaky_relu;0,2;fast\n"
                 "2;4;8x8;3;1;;2.0;;no;;leaky_relu;1.00E-03;\n"),
            meaning({"c=2048 k=4 input=8x8 filter=3 pad=1 pad_mode=reflect/zeros upsample=1x2 join_channels=1024 "
                     "residual=1 moments=1 activation=leaky_relu slope=0.2 math=fast",
                     kLine + " pad=1 upsample=2 activation=leaky_relu slope=0.001"}));
}

TEST(Csv, ReadsTheSameHoweverItWasSaved) {
  const std::string latin1 = replaced(kTable, "4x6",
                                      "4\xd7"
                                      "6");
  for (const std::string& bytes : {kTable,
                                   replaced(kTable, ",", ";"),
                                   replaced(kTable, ",", "\t"),
                                   replaced(kTable, ",", " , "),
                                   replaced(kTable, "\n", "\r\n"),
                                   replaced(kTable, "\n", "\r"),
                                   replaced(kTable, "\n", ",,\n\n,,,\n"),
                                   "\ufeff" + kTable,
                                   "sep=,\nbatch=2, \"from\n\n" + kTable,
                                   "# " + kTable,
                                   latin1,
                                   "\xff\xfe" + utf16(latin1, false),
                                   "\xfe\xff" + utf16(latin1, true),
                                   utf16(kTable, false),
                                   utf16(kTable, true),
                                   replaced(kTable, "4x6", "4\u00a0\u00d7 6"),
                                   replaced(kTable, "4x6", " \"4X6\""),
                                   replaced(kTable, "bf16", "BF16"),
                                   replaced(kTable, "input,filter", "Input,FILTER"),
                                   replaced(kTable, "1024", "\"1,024\""),
                                   replaced(kTable, "1024", "1 024"),
                                   replaced(kTable, "1024", "1024.0"),
                                   replaced(kTable, "1024", "1.024000E+03"),
                                   replaced(kTable, ",1,bf16", ",TRUE,bf16"),
                                   replaced(kTable, ",0,f32", ",,"),
                                   kTable + kTable.substr(0, kTable.find('\n')),
                                   kTable + "#gone,1,3,5,16,7,0,f32,w\n"}) {
    EXPECT_EQ(read(bytes), table_meaning()) << bytes;
  }
}

TEST(Csv, TakesColumnsInAnyOrderWithRowNumbersAndNotes) {
  EXPECT_EQ(read(",Filter,Pad End,Notes,input,k,c\n0,3,1,slow,8x8,4,2\n"), meaning({kLine + " pad_end=1"}));
}

TEST(Csv, KeepsNamesAsTheyWereWritten) {
  const auto layers =
      parse_problems("name,c,k,input,filter\n\"A, \"\"b\"\"\nc\",1,1,1,1\n'=x,1,1,1,1\n#3,1,1,1,1\n", "file");
  ASSERT_EQ(layers.size(), 3U);
  EXPECT_EQ(layers[0].name, "A, \"b\"\nc");
  EXPECT_EQ(layers[1].name, "=x");
  EXPECT_EQ(layers[2].name, "#3");
}

TEST(Csv, RefusesWhatCouldBeMisread) {
  expect_refusal(replaced(kTable, "1024", "1.000"), "file:2: c is '1.000', which may be 1 or 1000");
  expect_refusal(replaced(kTable, "1024", "1.02E+03"), "file:2: c is '1.02e+03'");
  expect_refusal(replaced(kTable, "4x6", "\"128,128\""), "file:2: input is '128,128'");
  expect_refusal(replaced(kTable, "transposed", "transpose"), "file:2: unknown key 'transpose'");
  expect_refusal(replaced(kTable, ",f32,w", ""), "file:3: the row has 7 cells, and the header has 9");
  expect_refusal(replaced(kTable, ",w", ",w,2"), "file:3: cell 10 is '2'");
  expect_refusal(replaced(kTable, "up", "\"up"), "file:2: a quotation mark in this row is never closed");
  expect_refusal("c,k,input\n1,1,1\n", "file:2: filter is missing");
  expect_refusal("c,k,input,filter\n", "file: it holds no convolution");
}

TEST(Files, ThatAreNotTextAreNamedForWhatTheyAre) {
  using namespace std::string_literals;
  expect_refusal("PK\3\4\0\0"s, "file: it is a spreadsheet or an archive");
  expect_refusal("\x1f\x8b\x08\0"s, "file: it is compressed with gzip");
  expect_refusal(kTable + '\0', "file: it is not text: line 4 has a zero byte");
  EXPECT_THAT(refusal_of([] { read_problems({"/dev/zero"}); }), HasSubstr("it is not text"));
}

TEST(Files, PastTheLimitsAreRefused) {
  expect_refusal(kLine + "\n" + std::string(kMostLineBytes + 1, 'x'), "file:2: the line has 1048577 bytes");
  expect_refusal("ic1oc1iw1kw1n" + std::string(5000, 'x'), "file:1: the value of 'name' has 5000 bytes");
  const ScratchFolder folder;
  const std::string path = folder.write("huge", std::string(8192, '\n'));
  std::filesystem::resize_file(path, kMostTextBytes + 1);
  EXPECT_EQ(refusal_of([&] { read_problems({path}); }), path + ": it is too large: the limit is 1.0 GiB");
  std::string batches = "--dir=FWD_D --mb=1";
  for (int i = 0; i < kMostLayers; ++i) batches += ",1";
  expect_refusal(batches + " ic1oc1iw1kw1", "file:1: there are too many layers");
}

}  // namespace
}  // namespace haloconv::formats
