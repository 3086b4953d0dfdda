#pragma once

#include <string>

#include "sweep/run/results.hpp"

namespace haloconv::sweep {

inline constexpr const char* kPaperColumns = "path,function,time,blocks,matrix";

// "(16, 16)", as the paper's tables have it.
std::string tuple_text(const Dim& dim);
std::string paper_row(const std::string& path, const std::string& function, double microseconds,
                      const std::string& block, const std::string& matrix);

// Only the rows that are "ok".
std::string results_as_csv(const Results& results);
std::string results_as_t4(const Results& results);
// For training: the features and times of each case in which at least two blocks are "ok". It holds no names.
std::string results_as_dataset(const Results& results);

}  // namespace haloconv::sweep
