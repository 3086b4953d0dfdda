#pragma once

#include <string>
#include <string_view>

#include "sweep/base/dim.hpp"
#include "sweep/source/tree.hpp"

namespace haloconv::sweep {

// The text of predict/model.json.
extern const char* const kBuiltInModel;

// Boosted trees, as predict/train.py writes them.
class Model {
 public:
  explicit Model(std::string_view json);

  const std::string& gpu() const { return json_.at("gpu").text(); }
  std::vector<Dim> blocks() const;
  // The speed that it expects of a block, on a scale that only orders one kernel's blocks.
  double speed(const Value& features, const Dim& block) const;

 private:
  Value json_;
};

// One object for each kernel. Needs neither a GPU nor a compiler.
Value predict_blocks(const TreeOptions& tree, const WorkerOptions& workers, const Model& model, std::int64_t side);

}  // namespace haloconv::sweep
