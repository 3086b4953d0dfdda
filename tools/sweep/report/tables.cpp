#include "sweep/report/tables.hpp"

#include <algorithm>
#include <set>

#include "sweep/base/files.hpp"
#include "sweep/tune/t4.hpp"

namespace haloconv::sweep {

std::string tuple_text(const Dim& dim) {
  return dim[2] == 1 ? fmt::format("({}, {})", dim[0], dim[1]) : fmt::format("({}, {}, {})", dim[0], dim[1], dim[2]);
}

std::string paper_row(const std::string& path, const std::string& function, double microseconds,
                      const std::string& block, const std::string& matrix) {
  return fmt::format("{},{},{:.3f},{},{}", csv_field(path), csv_field(function), microseconds, csv_field(block),
                     csv_field(matrix));
}

std::string results_as_csv(const Results& results) {
  std::string csv = kPaperColumns;
  for (const auto& [key, measured] : results.cases) {
    for (const Row& row : measured.rows) {
      if (!row.is_ok()) continue;
      csv += '\n' + paper_row(measured.file, measured.name, row.microseconds(), tuple_text(row.block),
                              tuple_text({measured.side, measured.side, 1}));
    }
  }
  return csv + '\n';
}

std::string results_as_t4(const Results& results) {
  std::vector<Trial> trials;
  for (const auto& [key, measured] : results.cases) {
    for (const Row& row : measured.rows) {
      Value configuration =
          Value().set("path", measured.file).set("function", measured.name).set("side", measured.side);
      configuration.set("block_size_x", row.block[0])
          .set("block_size_y", row.block[1])
          .set("block_size_z", row.block[2]);
      trials.push_back(trial_of(std::move(configuration), row.outcome));
    }
  }
  return to_t4(trials, results.gpu);
}

std::string results_as_dataset(const Results& results) {
  std::vector<const Case*> cases;
  std::set<Dim> blocks;
  for (const auto& [key, measured] : results.cases) {
    if (std::ranges::count_if(measured.rows, &Row::is_ok) < 2) continue;
    cases.push_back(&measured);
    for (const Row& row : measured.rows) {
      // A reference of the kernel's own would add a column that is almost empty.
      if (row.is_ok() && &row != measured.rows.data()) blocks.insert(row.block);
    }
  }
  if (cases.empty()) core::refuse("no kernel has two blocks that are ok, so there is no dataset");
  std::string csv = "version,gpu,origin,kernel,side";
  for (const Value& feature : cases[0]->features.members()) csv += ',' + csv_field(feature.key());
  for (const Dim& block : blocks) csv += ",us_" + text_of(block);
  for (const Case* measured : cases) {
    const std::string origin = measured->file.substr(0, measured->file.find('/'));
    csv += fmt::format("\n1,{},{},{},{}", csv_field(results.gpu), csv_field(origin), csv_field(measured->id),
                       measured->side);
    for (const Value& feature : cases[0]->features.members())
      csv += fmt::format(",{}", measured->features.at(feature.key()).real());
    for (const Dim& block : blocks) {
      const Row* row = measured->row(block);
      csv += row != nullptr && row->is_ok() ? fmt::format(",{:.2f}", row->microseconds()) : ",";
    }
  }
  return csv + '\n';
}

}  // namespace haloconv::sweep
