#include <cmath>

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

TEST(Predict, GivesABlockTheFeaturesThatTrainingDoes) {
  const Value cases = parse_json(read_file("tests/sweep/block_features.json"));
  for (const Value& each : cases.items()) {
    const auto extent = [&](int axis) { return std::log2(1 + each.at("threads").items()[axis].real()); };
    for (int index = 0; index < 6; ++index) {
      // Its one tree gives 1 only near the wanted value.
      const double wanted = each.at("features").items()[index].real();
      const Model model(fmt::format(R"({{"format": "haloconv-block-model", "version": 1, "features": ["block_x",
          "block_y", "block_threads", "grid_blocks", "busy_share", "resident_threads"],
          "trees": [[{0}, {1}, 0, [{0}, {2}, 1, 0]]]}})",
                                    index, wanted - 1e-5, wanted + 1e-5));
      const Value features = Value().set("extent_x", extent(0)).set("extent_y", extent(1));
      EXPECT_EQ(model.speed(features, parse_block(each.at("block").text())), 1) << to_json(each) << " at " << index;
    }
  }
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
