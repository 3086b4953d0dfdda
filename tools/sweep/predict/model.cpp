#include "sweep/predict/model.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "sweep/base/parallel.hpp"
#include "sweep/run/prepare.hpp"

namespace haloconv::sweep {
namespace {

Value predict(const Kernel& kernel, Prepared prepared, const Model& model) {
  Value entry =
      Value().set("name", kernel.name).set("file", kernel.file).set("line", kernel.line).set("status", prepared.status);
  if (prepared.status != kOk) return entry;
  Workload& workload = prepared.workloads[0];
  Dim block = workload.candidates[0].block;
  if (workload.needs_its_block) {
    workload.findings.emplace_back(
        "its result may depend on the block size, so this is the block that its source implies");
  } else {
    std::erase_if(workload.candidates, [&](const Candidate& candidate) {
      return candidate.block != block && (candidate.overshoots || !candidate.objection.empty());
    });
    const auto speed = [&](const Candidate& candidate) { return model.speed(workload.features, candidate.block); };
    block = std::ranges::max(workload.candidates, {}, speed).block;
  }
  entry.set("block", text_of(block)).set("predicted", !workload.needs_its_block);
  return entry.set("findings", Value::list({workload.findings.begin(), workload.findings.end()}));
}

// As in train.py.
Value with_block(Value features, const Dim& block) {
  constexpr std::int64_t kResidentBlocks = 32, kResidentThreads = 2048;
  const std::int64_t threads = volume(block);
  double work = 1, blocks = 1;
  for (const int axis : {0, 1}) {
    const double extent = std::max(1.0, std::exp2(features.at(axis == 0 ? "extent_x" : "extent_y").real()) - 1);
    work *= extent;
    blocks *= std::max(1.0, std::ceil(extent / static_cast<double>(block[axis]) - 0.02));
  }
  features.set("block_x", block[0]).set("block_y", block[1]).set("block_threads", threads);
  features.set("grid_blocks", std::log2(blocks)).set("busy_share", work / blocks / static_cast<double>(threads));
  return features.set("resident_threads", std::min(kResidentBlocks, kResidentThreads / threads) * threads);
}

}  // namespace

Model::Model(std::string_view json) : json_(parse_json(json)) {
  if (json_["format"] != "haloconv-block-model") core::refuse("not a model that train.py wrote");
  if (json_["version"] != 1) core::refuse("version is {}; this release reads version 1", to_json(json_["version"]));
}

std::vector<Dim> Model::blocks() const {
  std::vector<Dim> blocks;
  for (const Value& block : json_.at("blocks").items()) blocks.push_back(parse_block(block.text()));
  return blocks;
}

double Model::speed(const Value& features, const Dim& block) const {
  const Value known = with_block(features, block);
  std::vector<double> inputs;
  for (const Value& name : json_.at("features").items()) inputs.push_back(known.at(name.text()).real());
  double sum = 0;
  for (const Value& tree : json_.at("trees").items()) {
    // A split is [feature, threshold, subtree if at most that, subtree if above]. A leaf is a number.
    const Value* node = &tree;
    while (node->is_list()) {
      const std::vector<Value>& split = node->items();
      if (split.size() != 4 || static_cast<std::size_t>(split[0].integer()) >= inputs.size())
        core::refuse("the model has a damaged tree");
      node = &split[inputs[split[0].integer()] <= split[1].real() ? 2 : 3];
    }
    sum += node->real();
  }
  return sum;
}

Value predict_blocks(const TreeOptions& tree, const WorkerOptions& workers, const Model& model, std::int64_t side) {
  const std::vector<Kernel> kernels = find_kernels(tree, workers);
  std::vector<Value> entries(kernels.size());
  std::vector<Compiler> compilers(workers.jobs);
  for_each_in_parallel(kernels.size(), workers.jobs, [&](std::size_t index, int lane) {
    const Kernel& kernel = kernels[index];
    entries[index] =
        predict(kernel, prepare(kernel, {side}, model.blocks(), {"", tree.arch}, workers, compilers[lane]), model);
  });
  return Value::list(std::move(entries));
}

}  // namespace haloconv::sweep
