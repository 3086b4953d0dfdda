#include "cli/commands.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/options.hpp"
#include "core/text.hpp"

namespace haloconv::cli {
namespace {

// The callback owns the options.
template <class Options>
std::pair<CLI::App&, Options&> add_command(CLI::App& app, int& exit_status, const char* name, const char* summary,
                                           const std::string& examples) {
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand(name, summary);
  command->footer("Examples:\n" + examples);
  command->callback([options, &exit_status] { exit_status = run(*options); });
  return {*command, *options};
}

void add_text(CLI::App& command, const std::string& flag, std::string& value, const char* type, const char* help) {
  const auto not_empty = [](const std::string& text) { return text.empty() ? "the value is empty" : std::string(); };
  command.add_option(flag, value, help)->type_name(type)->check(not_empty, "");
}

// CLI11 would read -1 as the largest unsigned number.
std::string check_not_negative(const std::string& text) {
  return core::trim(text).starts_with('-') ? "the value is " + core::quote(text) + ": it must not be negative" : "";
}

void add_common(CLI::App& command, CommonOptions& options) {
  add_text(command, "--device", options.device, "DEVICE", "auto (a usable GPU, else the CPU), cpu, cuda or cuda:N");
  add_text(command, "--config", options.config, "CONFIG",
           "Force a kernel: FAMILY[:KNOB=VALUE,...], as explain names it");
  command.add_option("--workspace-limit", options.workspace_limit, "The most workspace to use: 0, 32MiB, 1GiB")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->transform(CLI::Validator(check_not_negative, ""))
      ->type_name("BYTES");
  command.add_option("--threads", options.threads, "Threads on the CPU (default: every core)")->type_name("N");
  command.add_flag("--json", options.json, "Print JSON");
}

void add_problems(CLI::App& command, ProblemOptions& options) {
  command
      .add_option("PROBLEMS", options.problems,
                  "Problem lines, or files of them: CSV, benchdnn, MIOpenDriver, a cuDNN log; - is standard input")
      ->type_name("")
      ->required();
  add_text(command, "--dtype", options.overrides["dtype"], "TYPE", "Replace every type: f16, bf16, tf32, f32 or f64");
  add_text(command, "--layout", options.overrides["layout"], "LAYOUT", "Replace every layout: channels first or last");
  add_text(command, "--passes", options.overrides["passes"], "LETTERS",
           "Replace the passes: f forward; d data, w weight and b bias gradient");
  add_text(command, "--math", options.overrides["math"], "MATH", "strict, or fast to allow other rounding");
  add_common(command, options);
}

void add_conv(CLI::App& app, int& exit_status) {
  auto [command, options] = add_command<ConvOptions>(
      app, exit_status, "conv", "Convolve .npy arrays in PyTorch's axis order, or compute a gradient",
      "  haloconv conv --input x.npy --weight w.npy --bias b.npy --pad 1 --output y.npy\n"
      "  haloconv conv --input x.npy --weight w.npy --stride 1x2x2 --dtype bf16 --layout last --output y.npy\n"
      "  haloconv conv --pass data --grad-output dy.npy --weight w.npy --input-size 64x64 --output dx.npy\n"
      "  haloconv conv --pass weight --grad-output dy.npy --input x.npy --filter-size 3 --output dw.npy\n"
      "  haloconv conv --pass bias --grad-output dy.npy --output db.npy");
  add_text(command, "--input", options.input, "X.npy", "(n, c, spatial...), with 1, 2 or 3 spatial axes");
  add_text(command, "--weight", options.weight, "W.npy",
           "(k, c/groups, filter...); transposed, (c, k/groups, filter...)");
  add_text(command, "--bias", options.bias, "B.npy", "(k,)");
  command
      .add_option("--output", options.output,
                  "The result, or - for standard output; bf16 and tf32 are saved as float32")
      ->type_name("Y.npy")
      ->required();
  add_text(command, "--stride", options.keys["stride"], "AXES", "One number for every axis, or one each: 1x2x2");
  add_text(command, "--pad", options.keys["pad"], "AXES", "Positions on both sides, or `same`");
  add_text(command, "--pad-end", options.keys["pad_end"], "AXES", "The far side, where it differs");
  add_text(command, "--pad-mode", options.keys["pad_mode"], "MODE",
           "zeros, replicate, reflect or circular; or one for each axis, joined by /");
  add_text(command, "--upsample", options.keys["upsample"], "AXES",
           "Repeats each position of the input before padding");
  add_text(command, "--dilation", options.keys["dilation"], "AXES", "1 is dense");
  add_text(command, "--groups", options.keys["groups"], "N", "Groups of channels");
  command.add_flag("--transposed", options.transposed, "A transposed convolution");
  add_text(command, "--output-pad", options.keys["output_pad"], "AXES", "Extra output of a transposed convolution");
  add_text(command, "--residual", options.residual, "R.npy", "Added to the output, whose shape it has");
  add_text(command, "--activation", options.keys["activation"], "NAME",
           "Of the output: relu, leaky_relu, silu, gelu or gelu_tanh");
  add_text(command, "--slope", options.keys["slope"], "X", "Of leaky_relu (default: 0.01)");
  add_text(command, "--dtype", options.keys["dtype"], "TYPE",
           "Compute in f16, bf16, tf32, f32 or f64 (default: the input's, wider if integers need it)");
  add_text(command, "--layout", options.keys["layout"], "LAYOUT",
           "Channels first or last in memory; files are unaffected");
  add_text(command, "--math", options.keys["math"], "MATH", "strict, or fast to allow other rounding");
  add_text(command, "--pass", options.pass, "PASS", "forward, or the gradient to compute: data, weight or bias");
  add_text(command, "--grad-output", options.grad_output, "DY.npy", "For a gradient: that of the layer's output");
  add_text(command, "--input-size", options.input_size, "AXES", "For the data gradient, in place of --input");
  add_text(command, "--filter-size", options.filter_size, "AXES", "For the weight gradient, in place of --weight");
  add_common(command, options);
}

void add_check(CLI::App& app, int& exit_status) {
  auto [command, options] =
      add_command<CheckOptions>(app, exit_status, "check", "Compare results with a float64 reference",
                                "  haloconv check 'n=2 c=32 k=32 input=16x32x32 filter=3 pad=1 dtype=f16'\n"
                                "  haloconv check bench/layers.csv --layout last --exact");
  command.add_flag("--exact", options.exact, "Use small integers, and demand equality");
  CLI::Option* each_family = command.add_flag("--each-family", options.each_family, "Run every family that can serve");
  command.add_option("--samples", options.samples, "Elements to compare (default: all, if that is cheap)")
      ->type_name("N")
      ->check(CLI::Range(1, 1 << 26).description(""));
  command.add_option("--seed", options.seed, "Of the inputs and the sample")
      ->type_name("N")
      ->check(check_not_negative, "");
  add_problems(command, options);
  each_family->excludes("--config");
}

void add_bench(CLI::App& app, int& exit_status) {
  auto [command, options] = add_command<BenchOptions>(
      app, exit_status, "bench", "Measure time, rate and distance from the hardware's floor",
      "  haloconv bench 'n=2 c=32 k=32 input=128x128x128 filter=3 pad=1 dtype=f16 layout=last'\n"
      "  haloconv bench bench/layers.csv --layout last --csv results.csv --html results.html\n"
      "  CUDNN_LOGLEVEL_DBG=3 CUDNN_LOGDEST_DBG=run.log python train.py && haloconv bench run.log");
  add_text(command, "--csv", options.csv, "FILE", "Also write the results as CSV; - prints them in place of the table");
  add_text(command, "--html", options.html, "FILE", "Also write a page with a roofline plot and bars");
  command.add_flag("--no-cudnn", options.no_cudnn, "Do not time cuDNN, even if it is installed");
  add_problems(command, options);
}

void add_explain(CLI::App& app, int& exit_status) {
  auto [command, options] = add_command<ExplainOptions>(
      app, exit_status, "explain", "Show the chosen kernel, and why each other family was not chosen",
      "  haloconv explain 'c=30 k=30 input=64x64x64 filter=3 pad=1 dtype=f16' --arch sm_90\n"
      "  haloconv explain bench/layers.csv --json");
  add_text(command, "--arch", options.arch, "sm_XX", "Plan for a typical GPU of this architecture; none is needed");
  add_problems(command, options);
}

void add_top(CLI::App& command, int& top, const char* help) {
  command.add_option("--top", top, help)->type_name("N")->check(CLI::Range(1, 1 << 20).description(""));
}

void add_find(CLI::App& app, int& exit_status) {
  auto [command, options] = add_command<FindOptions>(
      app, exit_status, "find", "Check and time the candidate kernels, rank them, and remember the best",
      "  haloconv find 'n=2 c=32 k=32 input=128x128x128 filter=3 pad=1 dtype=f16 layout=last'\n"
      "  haloconv find bench/layers.csv --top 4 --workspace-limit 32MiB");
  add_top(command, options.top, "Try only the N most promising candidates (default: all)");
  command
      .add_option("--seconds", options.seconds, "For each pass, start no candidate after this long (default: no limit)")
      ->type_name("S")
      ->check(check_not_negative, "");
  command.add_flag("--again", options.again, "Time again what is already stored");
  add_problems(command, options);
}

void add_precompile(CLI::App& app, int& exit_status) {
  auto [command, options] = add_command<PrecompileOptions>(
      app, exit_status, "precompile", "Fill the kernel cache, for deployment",
      "  HALOCONV_CACHE_DIR=cache haloconv precompile bench/layers.csv --arch sm_80,sm_90 --layout last");
  command.add_option("--arch", options.archs, "Architectures to compile for (default: this machine's GPU)")
      ->type_name("sm_XX")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_top(command, options.top, "Also compile the N candidates that `find --top N` tries");
  command.add_option("--log", options.logs, "What a program wrote under HALOCONV_LOG=1: also compile all that it ran")
      ->type_name("FILE")
      ->allow_extra_args(false);
  add_problems(command, options);
  command.get_option("PROBLEMS")->required(false);
}

}  // namespace

void add_problem_commands(CLI::App& app, int& exit_status) {
  for (const auto add : {add_conv, add_check, add_bench, add_explain, add_find, add_precompile}) add(app, exit_status);
}

}  // namespace haloconv::cli
