#include "support.hpp"
#include "sweep/predict/model.hpp"

namespace haloconv::sweep {
namespace {

// It likes the largest block for a kernel with many threads, and the smallest otherwise.
constexpr const char* kTinyModel = R"({"format": "haloconv-block-model", "version": 1, "gpu": "G",
    "blocks": ["64", "256", "448"], "features": ["threads", "block_threads"],
    "trees": [[0, 12, [1, 64, 1, 0], [1, 256, 0, 1]], [1, 64, 0, 0.5]]})";

TEST(Predict, FollowsItsModelButNeverToABlockThatMayBeWrong) {
  const Value kernels = predict_blocks({kSamples}, kWorkers, Model(kTinyModel), 240);
  EXPECT_EQ(entry_named(kernels, "saxpy")["block"], "448");
  EXPECT_EQ(entry_named(kernels, "sum_rows")["block"], "64");
  EXPECT_EQ(entry_named(kernels, "unchecked")["block"], "256") << "448 does not divide its data";
  EXPECT_EQ(entry_named(kernels, "sum_each_row")["block"], "128");
  EXPECT_EQ(entry_named(kernels, "first_of_each_block")["predicted"], false);
}

TEST(Predict, RefusesAModelThatItCannotRead) {
  Value json = parse_json(kTinyModel);
  const auto predict = [&] { predict_blocks({kSamples}, kWorkers, Model(to_json(json)), 240); };
  json.set("trees", parse_json("[[2, 0, 0, 0]]"));
  EXPECT_THAT(refusal_of(predict), HasSubstr("damaged tree"));
  json.set("version", 2);
  EXPECT_THAT(refusal_of(predict), HasSubstr("reads version 1"));
}

}  // namespace
}  // namespace haloconv::sweep
