#include <algorithm>

#include "checking/workload.hpp"
#include "cli/measurement.hpp"
#include "core/text.hpp"
#include "cpu/timing.hpp"
#include "cudnn_peer/peer.hpp"
#include "formats/files.hpp"
#include "plan/devices.hpp"

namespace haloconv::cli {
namespace {

Measurement measure(const Case& each, const plan::Plan& plan, const Roof& roof, bool with_peer) {
  Measurement row{.subject = each, .choice = plan.choice(), .floor_us = roof.floor_us(each.problem)};
  if (plan.choice().config.family == plan::kEmptyFamily) return row;
  const checking::Workload workload(each.problem, plan.device(), plan.choice().workspace_bytes, checking::Values::real,
                                    1);
  core::Arguments arguments = workload.on_device();
  const auto run_on = [&](void* stream) {
    arguments.stream = stream;
    plan.run(arguments);
  };
  row.us = plan.device() == plan::kCpuDevice ? cpu::time_on_cpu([&] { run_on(nullptr); })
                                             : cuda::time_on_gpu(plan.device(), run_on);
  // cuDNN would time the convolution alone, which is less work than a fused problem.
  if (!with_peer || is_fused(each.problem)) return row;
  if (each.problem.fp8 == core::Fp8::no) {
    row.peer_us = cudnn::time_cudnn(each.problem, plan.device(), arguments);
  } else {
    // fp8 is measured against what it replaces: the layer in the type of its output.
    core::Problem wide = each.problem;
    wide.fp8 = core::Fp8::no;
    const checking::Workload tensors(wide, plan.device(), 0, checking::Values::real, 1);
    row.peer_us = cudnn::time_cudnn(wide, plan.device(), tensors.on_device());
  }
  return row;
}

Record record_of(const Measurement& row, int device) {
  Record record = row.subject.record();
  append(record, cli::record_of(row.choice));
  append(record, {{"device", plan::device_text(device)},
                  {"us", row.us},
                  {"tflops", row.flops_per_second() / 1e12},
                  {"floor_us", row.floor_us},
                  {"over_floor", or_null(row.over_floor())},
                  {"cudnn_us", or_null(row.peer_us)},
                  {"speedup", or_null(row.speedup())}});
  return record;
}

// A GPU's rows give the distance from the floor, and the CPU's its inverse: the share of the peak.
class Table {
 public:
  Table(int device, bool with_peer) : on_cpu_(device == plan::kCpuDevice), with_peer_(with_peer) {}

  void print_header(const std::string& device, const Roof& roof) const {
    if (on_cpu_) {
      fmt::print("Timing on {}. Its measured peak is {:.1f} GFLOP/s in f32.\n", device,
                 roof.flops_per_second(core::DType::f32) / 1e9);
    } else {
      fmt::print("Timing on {}. The floor is at {:.0f} TFLOP/s in f16 and {:.2f} TB/s.\n", device,
                 roof.flops_per_second(core::DType::f16) / 1e12, roof.bytes_per_second().value_or(0) / 1e12);
    }
    fmt::print(kRow, "pass", "family", "us", on_cpu_ ? "GFLOP/s" : "TFLOP/s", distance_title(),
               peer_cells("cuDNN us", "speed-up"), "workspace", "layer");
  }

  void print(const Measurement& row) const {
    fmt::print(kRow, letter(row.subject.problem.pass), row.choice.config.family, fmt::format("{:.1f}", row.us),
               fmt::format("{:.1f}", row.flops_per_second() / (on_cpu_ ? 1e9 : 1e12)), distance(row.over_floor()),
               peer_cells(row.peer_us ? fmt::format("{:.1f}", *row.peer_us) : "-", ratio(row.speedup())),
               core::readable_bytes(row.choice.workspace_bytes), row.subject.label());
  }

  void print(const std::vector<Summary>& summaries) const {
    constexpr std::string_view kLine = "{:>6} {:>8}{}  {}\n";
    const auto speedup_cell = [&](const std::string& text) { return with_peer_ ? fmt::format(" {:>8}", text) : ""; };
    fmt::print("\nGeometric means:\n");
    fmt::print(kLine, "passes", distance_title(), speedup_cell("speed-up"), "class");
    for (const Summary& each : summaries) {
      fmt::print(kLine, each.rows, distance(each.over_floor), speedup_cell(ratio(each.speedup)),
                 printable(each.category));
    }
  }

 private:
  static constexpr std::string_view kRow = "{:<4} {:<16} {:>11} {:>8} {:>8}{} {:>10}  {}\n";

  static std::string ratio(std::optional<double> value) { return value ? fmt::format("{:.2f}", *value) : "-"; }
  std::string_view distance_title() const { return on_cpu_ ? "of peak" : "x floor"; }
  std::string distance(std::optional<double> over_floor) const {
    return on_cpu_ && over_floor ? fmt::format("{:.1f}%", 100 / *over_floor) : ratio(over_floor);
  }
  std::string peer_cells(const std::string& time, const std::string& speedup) const {
    return with_peer_ ? fmt::format(" {:>11} {:>8}", time, speedup) : "";
  }

  bool on_cpu_, with_peer_;
};

void check_outputs(const BenchOptions& options) {
  for (const auto& [flag, path] : {std::pair{"--csv", options.csv}, {"--html", options.html}}) {
    if (!path.empty()) check_output(flag, path, options);
  }
  if (!options.csv.empty() && !options.html.empty() && formats::is_same_output(options.csv, options.html)) {
    core::refuse("--csv and --html are both {}: each needs a file of its own", core::quote(options.csv));
  }
}

}  // namespace

int run(const BenchOptions& options) {
  const std::vector<Case> cases = read_cases(options);
  check_outputs(options);
  const bool with_table =
      !options.json && options.csv != formats::kStandardStream && options.html != formats::kStandardStream;
  const int device = device_of(options);
  const std::string device_name = describe(plan::describe_device(device, options.threads));
  const Roof roof(device, options.threads);
  const bool with_peer = !options.no_cudnn && device != plan::kCpuDevice && cudnn::is_installed();
  const Table table(device, with_peer);

  if (with_table) table.print_header(device_name, roof);
  JsonList json(options.json);
  std::vector<Measurement> rows;
  std::vector<Record> records;
  const ExitStatus status =
      for_each_plan(cases, device, options.threads, json, [&](const Case& each, const plan::Plan& plan) {
        rows.push_back(measure(each, plan, roof, with_peer));
        json.add(records.emplace_back(record_of(rows.back(), device)));
        if (with_table) table.print(rows.back());
      });
  if (rows.empty()) return status;
  if (with_table && rows.size() > 1) table.print(summarise(rows));
  if (!options.csv.empty()) formats::write_file(options.csv, {to_csv(records)});
  if (!options.html.empty()) formats::write_file(options.html, {bench_page(rows, roof, device_name)});
  return status;
}

}  // namespace haloconv::cli
