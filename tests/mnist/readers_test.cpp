#include <gmock/gmock.h>
#include <zlib.h>

#include <bit>
#include <cmath>

#include "core/dtype.hpp"
#include "idx.hpp"
#include "mnist/samples.hpp"
#include "pgm.hpp"
#include "sixteen_bits.hpp"
#include "training.hpp"

namespace mnist {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <class Parse>
std::string refusal(Parse parse, const std::string& input) {
  try {
    parse(input);
  } catch (const BadInput& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Pgm, ReadsEveryEncodingOfOnePicture) {
  for (const std::string& bytes : {
           "P2 3 1 4 0 1 4"s,
           "\xef\xbb\xbfP2\r\n# a comment\r\n3\t1# another\r\n4\r\n0  1\r\n4\r\n\r\n"s,
           "P5\n3 1\n40\n\0\n("s,
           "P5\r\n3 1\r\n40\r\n\0\n("s,
           "P5 3 1 1024\n\0\0\1\0\4\0"s,
       }) {
    const Picture picture = parse_pgm(bytes);
    EXPECT_EQ(picture.width, 3);
    EXPECT_THAT(picture.pixels, ElementsAre(0, 0.25, 1)) << bytes;
  }
}

TEST(Pgm, SaysWhatIsWrong) {
  EXPECT_THAT(refusal(parse_pgm, "\x89PNG"), HasSubstr("not a PGM"));
  EXPECT_THAT(refusal(parse_pgm, "P2\n9000 1 255"), HasSubstr("line 2: the width is 9000, but must be from 1 to 8192"));
  EXPECT_THAT(refusal(parse_pgm, "P2 1 99999999999 255"), HasSubstr("the height must be a whole number"));
  EXPECT_THAT(refusal(parse_pgm, "P2 1 1 0 0"), HasSubstr("white is 0"));
  EXPECT_THAT(refusal(parse_pgm, "P2 1 1 9 0.5"), HasSubstr("a pixel must be a whole number"));
  EXPECT_THAT(refusal(parse_pgm, "P2 2 1 9\n1\n10"), HasSubstr("line 3: a pixel is 10"));
  EXPECT_THAT(refusal(parse_pgm, "P2 2 1 9 1"), HasSubstr("ends where a pixel should be"));
  EXPECT_THAT(refusal(parse_pgm, "P5 8192 8192 255\nab"), HasSubstr("need 67108864 bytes, and there are 2"));
  EXPECT_THAT(refusal(parse_pgm, "P5 1 1 9\na"), HasSubstr("pixel 0 is 97"));
}

TEST(Idx, SaysWhatIsWrong) {
  EXPECT_THAT(refusal(parse_idx_labels, ""), HasSubstr("ends within the IDX header"));
  EXPECT_THAT(refusal(parse_idx_labels, "<html>"), HasSubstr("not an IDX file"));
  EXPECT_THAT(refusal(parse_idx_labels, "\0\0\x0d\1"s), HasSubstr("element type is 13"));
  EXPECT_THAT(refusal(parse_idx_labels, idx_file({0}, "")), HasSubstr("no labels"));
  EXPECT_THAT(refusal(parse_idx_labels, idx_file({2}, "\1\x0a")), HasSubstr("label 1 is 10"));
  EXPECT_THAT(refusal(parse_idx_images, idx_file({1}, "\1")), HasSubstr("rank is 1"));
  EXPECT_THAT(refusal(parse_idx_images, idx_file({1, 28, 32}, "")), HasSubstr("is 32, but must be 28"));
  EXPECT_THAT(refusal(parse_idx_images, idx_file({0xffffffff, 28, 28}, "abc")),
              HasSubstr("need 3367254359280 bytes, but there are 3"));
}

class Files : public WithScratchFolder {
 protected:
  std::string save_gzipped(const std::string& name, const std::string& bytes) const {
    gzFile file = gzopen(path(name).c_str(), "wb");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
    return path(name);
  }
};

TEST_F(Files, AreReadPlainOrGzipped) {
  const std::string images = idx_file({2, 28, 28}, std::string(kPixels + 1, 0) + std::string(kPixels - 1, '\xff'));
  const Dataset dataset = read_dataset(save_gzipped("images", images), save("labels", idx_file({2}, "\3\7")));
  EXPECT_THAT(dataset.labels, ElementsAre(3, 7));
  EXPECT_EQ(dataset.digit(1)[0], 0);
  EXPECT_EQ(dataset.digit(1)[1], 1);
  const auto with_labels = [&](const std::string& labels) { read_dataset(path("images"), labels); };
  EXPECT_THAT(refusal(with_labels, save("one", idx_file({1}, "\3"))), HasSubstr("has 2 images, but"));
}

TEST_F(Files, AreRefusedIfTooLargeCutShortOrAbsent) {
  const auto read = [](const std::string& name) { read_file(name, 1000); };
  EXPECT_THAT(refusal(read, save_gzipped("large", std::string(1 << 20, 0))), HasSubstr("more than 1000 bytes"));
  std::filesystem::resize_file(save_gzipped("cut", std::string(500, 'a')), 15);
  EXPECT_THAT(refusal(read, path("cut")), HasSubstr("cut: unexpected end of file"));
  EXPECT_THAT(refusal(read, path("absent")), HasSubstr("absent: No such file"));
  EXPECT_THAT(refusal(read, path("")), HasSubstr("Is a directory"));
}

TEST(Weights, ComeBackRoundedToF16AndAreCheckedForDamage) {
  const Weights weights = random_weights(3);
  const std::string bytes = format_weights(weights);
  EXPECT_EQ(parse_weights(bytes)[3].filter.back(), from_f16(to_f16(weights[3].filter.back())));
  const auto changed = [&](std::size_t at) { return std::string(bytes).replace(at, 1, 1, bytes[at] ^ 2); };
  EXPECT_THAT(refusal(parse_weights, changed(0)), HasSubstr("not a file of weights"));
  EXPECT_THAT(refusal(parse_weights, changed(8)), HasSubstr("version is 3"));
  EXPECT_THAT(refusal(parse_weights, changed(1000)), HasSubstr("checksum"));
  EXPECT_THAT(refusal(parse_weights, bytes.substr(0, 5000)), HasSubstr("cut short"));
}

TEST(SixteenBits, AgreeWithTheLibrary) {
  namespace core = haloconv::core;
  for (std::uint32_t high = 0; high < 1 << 20; ++high) {
    for (const std::uint32_t low : {0, 1}) {
      const auto value = std::bit_cast<float>(high << 12 | low);
      if (std::isnan(value)) {
        ASSERT_TRUE(std::isnan(from_f16(to_f16(value))) && std::isnan(from_bf16(to_bf16(value))));
      } else {
        ASSERT_EQ(from_f16(to_f16(value)), core::f16_to_float(core::to_f16(value))) << value;
        ASSERT_EQ(from_bf16(to_bf16(value)), core::bf16_to_float(core::to_bf16(value))) << value;
      }
    }
  }
}

}  // namespace
}  // namespace mnist
