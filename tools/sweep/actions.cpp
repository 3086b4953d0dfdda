#include "sweep/actions.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "cli/exit_status.hpp"
#include "core/device.hpp"
#include "sweep/base/files.hpp"
#include "sweep/predict/model.hpp"
#include "sweep/report/summary.hpp"
#include "sweep/report/tables.hpp"
#include "sweep/source/spec.hpp"

namespace haloconv::sweep {
namespace {

// Names come from other people's files, and must not be able to steer a terminal.
void print(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' && c != '\n'; }, '?');
  std::fputs(text.c_str(), stdout);
}

template <class Number>
bool read_number(std::string_view text, Number& number) {
  const auto read = std::from_chars(text.data(), text.data() + text.size(), number);
  return read.ec == std::errc() && read.ptr == text.data() + text.size();
}

void settle(Flags& flags) {
  if (!flags.spec.empty()) flags.tree.spec = read_spec(flags.spec);
  flags.tree.arch = core::typical_gpu(flags.arch).arch;
  const std::string_view device = flags.device;
  if (device == "auto" || device == "cuda") return;
  if (!device.starts_with("cuda:") || !read_number(device.substr(5), flags.workers.ordinal) ||
      flags.workers.ordinal < 0) {
    core::refuse("--device is \"{}\"; kernels need a GPU, so it must be auto, cuda or cuda:N", device);
  }
}

void read_shard(std::string_view text, SweepOptions& sweep) {
  const std::size_t slash = text.find('/');
  if (slash == std::string_view::npos || !read_number(text.substr(0, slash), sweep.shard) ||
      !read_number(text.substr(slash + 1), sweep.shards) || sweep.shards == 0 || sweep.shard > sweep.shards) {
    core::refuse("--shard is \"{}\"; it must be i/n, with i from 0 to n - 1 or from 1 to n", text);
  }
}

void refuse_overwriting(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) {
  for (const std::string& input : inputs) {
    for (const std::string& output : outputs) {
      std::error_code ignored;
      if (!output.empty() && (input == output || std::filesystem::equivalent(input, output, ignored))) {
        core::refuse("{} is an input, so it cannot also be written", output);
      }
    }
  }
}

void write_tables(const Results& results, const Flags& flags) {
  if (!flags.csv.empty()) write_file(flags.csv, results_as_csv(results));
  if (!flags.t4.empty()) write_file(flags.t4, results_as_t4(results));
  if (!flags.dataset.empty()) write_file(flags.dataset, results_as_dataset(results));
}

int print_summary(const Results& results, const Flags& flags) {
  const Summary summary = summarise(results);
  if (!flags.html.empty()) write_file(flags.html, summary_as_html(summary));
  print(flags.json ? to_json(summary_as_json(summary), 2) + '\n' : summary_as_text(summary));
  return cli::kDone;
}

int print_kernels(const Value& kernels, const Flags& flags, const std::string& closing) {
  if (flags.json) {
    print(to_json(kernels, 2) + '\n');
    return cli::kDone;
  }
  int usable = 0;
  for (const Value& kernel : kernels.items()) {
    const bool is_ok = kernel["status"] == kOk;
    usable += is_ok ? 1 : 0;
    std::string text = kernel["file"].text();
    if (!kernel["name"].text().empty()) text += fmt::format(":{} {}", kernel["line"].integer(), kernel["name"].text());
    text += ": " + (is_ok ? "" : kernel["status"].text());
    if (!kernel["block"].is_null()) text += (is_ok ? "block " : "\n    the guess: block ") + kernel["block"].text();
    if (!kernel["grid"].is_null()) text += ", grid " + kernel["grid"].text();
    for (const Value& input : kernel["inputs"].members())
      text += fmt::format(", {}={}", input.key(), to_plain_text(input));
    for (const Value& finding : kernel["findings"].items()) text += "\n    " + finding.text();
    print(text + '\n');
  }
  print(kernels.items().empty() ? fmt::format("There is no __global__ function in {}.\n", flags.tree.root)
                                : fmt::format("\n{} of {} kernels {}.\n", usable, kernels.items().size(), closing));
  return cli::kDone;
}

}  // namespace

int scan_action(Flags& flags) {
  settle(flags);
  // It may hold the user's edits.
  if (std::filesystem::is_regular_file(flags.written_spec)) {
    core::refuse("{} exists; delete it, or choose another name for --write-spec", flags.written_spec);
  }
  const Scan scan = scan_tree(flags.tree, flags.workers);
  if (!flags.written_spec.empty()) write_file(flags.written_spec, to_json(scan.spec, 2) + '\n');
  return print_kernels(scan.kernels, flags, fmt::format("can run; inputs are shown for size {}", kTypicalSide));
}

int run_action(Flags& flags) {
  settle(flags);
  SweepOptions& sweep = flags.sweep;
  if (!std::filesystem::exists(flags.tree.root)) core::refuse("cannot read {}: it does not exist", flags.tree.root);
  if (!flags.shard.empty()) read_shard(flags.shard, sweep);
  if (!flags.blocks.empty()) sweep.blocks.clear();
  for (const std::string& block : flags.blocks) sweep.blocks.push_back(parse_block(block));
  std::ranges::sort(sweep.sides);
  sweep.sides.erase(std::unique(sweep.sides.begin(), sweep.sides.end()), sweep.sides.end());
  sweep.output = !flags.output.empty() ? flags.output
                 : flags.shard.empty() ? "sweep.jsonl"
                                       : fmt::format("sweep-{}-of-{}.jsonl", sweep.shard, sweep.shards);
  refuse_overwriting({sweep.output, flags.spec}, {flags.csv, flags.t4});
  sweep_tree(flags.tree, flags.workers, sweep);
  const Results results = read_results({sweep.output});
  write_tables(results, flags);
  return print_summary(results, flags);
}

int tune_action(Flags& flags) {
  settle(flags);
  TuneOptions& options = flags.tune;
  if (options.output.empty() && options.replay.empty()) options.output = "tune-T4.json";
  refuse_overwriting({options.job, options.replay}, {options.output, options.csv});
  const Value summary = tune(options, flags.workers);
  std::string text;
  for (const Value& member : summary.members()) text += fmt::format("{}: {}\n", member.key(), to_plain_text(member));
  print(flags.json ? to_json(summary, 2) + '\n' : text);
  return summary["best"].is_null() ? cli::kFailed : cli::kDone;
}

int capture_action(Flags& flags) {
  const int status = capture(flags.capture);
  const std::vector<Value> launches = read_capture(flags.capture.folder);
  int whole = 0;
  for (const Value& launch : launches) {
    const auto size = [&](const char* key) { return text_of(evaluate_dim(launch[key], {})); };
    const bool is_whole = launch["problem"].is_null();
    whole += is_whole ? 1 : 0;
    print(fmt::format("{}: {}\n", launch["instance"].text(),
                      is_whole ? fmt::format("block {}, grid {}", size("block"), size("grid"))
                               : "not captured, since " + launch["problem"].text()));
  }
  if (status != 0) print(fmt::format("{} ended with status {}.\n", flags.capture.command[0], status));
  print(whole == 0 ? "No launch was captured.\n"
                   : fmt::format("\nCaptured {} of {} kernels. Give --capture {} to run or tune.\n", whole,
                                 launches.size(), flags.capture.folder));
  return whole > 0 && status == 0 ? cli::kDone : cli::kFailed;
}

int merge_action(Flags& flags) {
  if (flags.output.empty() && flags.csv.empty() && flags.t4.empty() && flags.dataset.empty()) {
    core::refuse("there is nothing to write; give --output, --csv, --t4 or --dataset");
  }
  refuse_overwriting(flags.results, {flags.csv, flags.t4, flags.dataset});
  const Results results = read_results(flags.results);
  if (!flags.output.empty()) write_file(flags.output, to_json_lines(results));
  write_tables(results, flags);
  return cli::kDone;
}

int report_action(Flags& flags) {
  refuse_overwriting(flags.results, {flags.html});
  return print_summary(read_results(flags.results), flags);
}

int predict_action(Flags& flags) {
  settle(flags);
  flags.tree.keeps_duplicates = true;
  const std::string json = flags.model.empty() ? kBuiltInModel : read_file(flags.model);
  const Model model = within(flags.model, [&] { return Model(json); });
  return print_kernels(predict_blocks(flags.tree, flags.workers, model, flags.side), flags,
                       "have a block, by a model of " + model.gpu());
}

}  // namespace haloconv::sweep
