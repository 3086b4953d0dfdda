#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/problem_text.hpp"
#include "formats/text.hpp"

// One reader a format. Each translates to the keys of a problem line, so that core holds the only rules for a layer.
// A reader that throws leaves its Lines at the fault.
namespace haloconv::formats {

using Settings = std::vector<core::Setting>;
using Emit = std::function<void(Settings)>;

bool is_csv_header(std::string_view line);
void read_csv(Lines& lines, const Emit& emit);

bool is_miopen_command(std::string_view line);
void read_miopen(Lines& lines, const Emit& emit);

bool is_cudnn_record(std::string_view line);
void read_cudnn_log(Lines& lines, const Emit& emit);

// benchdnn's options hold until --reset, across the files that --batch brings in.
struct BenchdnnOptions {
  std::vector<std::string> dtypes{"f32"};
  std::vector<core::Index> batches{0};  // 0 keeps the descriptor's.
  std::string passes;
  bool bias = false;
  bool channels_last = false;
};

bool is_benchdnn_line(std::string_view line);
void read_benchdnn(Lines& lines, BenchdnnOptions& options, const Emit& emit,
                   const std::function<void(const std::string& path)>& read_batch_file);

}  // namespace haloconv::formats
