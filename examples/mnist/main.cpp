#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <map>

#include "files.hpp"
#include "pgm.hpp"
#include "training.hpp"

namespace mnist {
namespace {

enum ExitStatus { kDone, kFailed, kBadInput, kMachineLacksSomething };

constexpr int kTrainingBatch = 64, kMostBatch = 250;
const std::map<std::string, haloconv_dtype> kTypes{
    {"f32", HALOCONV_F32}, {"f16", HALOCONV_F16}, {"bf16", HALOCONV_BF16}};

struct Request {
  std::string device = "auto", weights = MNIST_FOLDER "/lenet.weights", images, labels, output;
  std::vector<std::string> types{"f32", "f16", "bf16"};
  std::vector<std::string> pictures{MNIST_FOLDER "/digits/two.pgm", MNIST_FOLDER "/digits/four.pgm",
                                    MNIST_FOLDER "/digits/seven.pgm"};
  int epochs = 4;
  std::uint32_t seed = 1;
};

int parse_device(std::string_view text) {
  if (text == "auto") return HALOCONV_DEVICE_AUTO;
  if (text == "cpu") return HALOCONV_DEVICE_CPU;
  if (text == "cuda") return 0;
  int ordinal = -1;
  const bool parsed =
      text.starts_with("cuda:") && std::from_chars(text.begin() + 5, text.end(), ordinal).ptr == text.end();
  if (!parsed || ordinal < 0) refuse("--device is '{}', but must be auto, cpu, cuda or cuda:N", text);
  return ordinal;
}

std::string device_name(const LeNet& network) {
  return network.device() == HALOCONV_DEVICE_CPU ? "cpu" : fmt::format("cuda:{}", network.device());
}

void print_kernels(LeNet& network) {
  for (std::size_t i = 0; i < kLayers.size(); ++i) {
    const KernelReport report = network.layer(i).report();
    fmt::print("  {}  {:8.1f} us  {}{}\n", kLayers[i].name, report.microseconds, report.config,
               report.tensor_cores ? "  (tensor cores)" : "");
  }
}

// The other layers are matrix products.
void print_rankings(LeNet& network) {
  constexpr int kConvolutions = 2, kRanked = 4;
  for (int i = 0; i < kConvolutions; ++i) {
    fmt::print("  Algorithms for {}, the fastest first:\n", kLayers[i].name);
    for (const haloconv::Candidate& each : network.layer(i).rank_kernels(kRanked)) {
      if (each.reason.empty()) {
        fmt::print("    {:8.1f} us  {:8} bytes of workspace  {}\n", each.microseconds, each.workspace_bytes,
                   each.config);
      } else {
        fmt::print("    not {}: {}\n", each.config, each.reason);
      }
    }
  }
}

// Calls run(network), which says whether all was finite, for each type.
template <class Run>
int for_each_type(const Request& request, std::size_t digits, Run run) {
  const Weights weights = parse_file(request.weights, parse_weights);
  int status = kDone;
  for (const std::string& type : request.types) {
    LeNet network(
        {static_cast<int>(std::min<std::size_t>(digits, kMostBatch)), kTypes.at(type), parse_device(request.device)});
    network.set_weights(weights);
    fmt::print("{} on {}, {} digits at a time\n", type, device_name(network), network.batch());
    if (!run(network)) status = kFailed;
    print_kernels(network);
    if (type == request.types.front()) print_rankings(network);
  }
  if (status != kDone) fmt::print(stderr, "mnist: some results are not finite; the weights may overflow this type\n");
  return status;
}

int classify(const Request& request) {
  std::vector<Digit> digits;
  digits.reserve(request.pictures.size());
  for (const std::string& path : request.pictures) digits.push_back(to_digit(parse_file(path, parse_pgm)));
  return for_each_type(request, digits.size(), [&](LeNet& network) {
    bool finite = true;
    for (std::size_t first = 0; first < digits.size(); first += network.batch()) {
      const std::size_t count = std::min<std::size_t>(network.batch(), digits.size() - first);
      const Values probabilities = network.classify({&digits[first], count});
      for (std::size_t i = 0; i < count; ++i) {
        const int answer = likeliest(probabilities, i);
        finite = finite && answer >= 0;
        fmt::print("  {}  [{:.4f}]  {}\n", answer < 0 ? "?" : std::to_string(answer),
                   fmt::join(std::span(&probabilities[i * kClasses], kClasses), " "), request.pictures[first + i]);
      }
    }
    return finite;
  });
}

int test(const Request& request) {
  const Dataset dataset = read_dataset(request.images, request.labels);
  return for_each_type(request, dataset.size(), [&](LeNet& network) {
    const Score score = evaluate(network, dataset);
    fmt::print("  {} of {} right ({:.2f}%), {} not finite\n", score.right, dataset.size(),
               100.0 * score.right / dataset.size(), score.not_finite);
    return score.not_finite == 0;
  });
}

int train_and_save(const Request& request) {
  check_writable(request.output);
  const Dataset dataset = read_dataset(request.images, request.labels);
  LeNet network({kTrainingBatch, HALOCONV_F32, parse_device(request.device)});
  fmt::print("Training in f32 on {} with {} digits\n", device_name(network), dataset.size());
  const Weights weights = train(network, dataset, request.epochs, request.seed, [&](int epoch, double loss) {
    fmt::print("  epoch {} of {}: loss {:.4f}\n", epoch, request.epochs, loss);
    std::fflush(stdout);
  });
  replace_file(request.output, format_weights(weights));
  fmt::print("Wrote {}\n", request.output);
  return kDone;
}

int run(int argc, char** argv) {
  Request request;
  CLI::App app("LeNet on haloconv. With no command, it classifies the three digits that come with it.");
  app.require_subcommand(0, 1)->fallthrough();
  app.add_option("--device", request.device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  CLI::App* classifying = app.add_subcommand("classify", "Name the digit in each PGM picture");
  CLI::App* testing = app.add_subcommand("test", "Count the right answers over IDX files");
  CLI::App* training = app.add_subcommand("train", "Train from IDX files, and write the weights");
  classifying->add_option("pictures", request.pictures, "PGM files with one digit each");
  for (CLI::App* command : {classifying, testing}) {
    command->add_option("--weights", request.weights, "A file that `train` wrote");
    command->add_option("--dtype", request.types, "Types to run in, with commas between; by default all")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::IsMember(kTypes));
  }
  for (CLI::App* command : {testing, training}) {
    command->add_option("images", request.images, "IDX file, plain or gzipped")->required();
    command->add_option("labels", request.labels, "IDX file, plain or gzipped")->required();
  }
  training->add_option("--output", request.output, "Where to write the weights")->required();
  training->add_option("--epochs", request.epochs)->check(CLI::Range(1, 1000))->capture_default_str();
  training->add_option("--seed", request.seed)->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadInput;
  }
  return *training ? train_and_save(request) : *testing ? test(request) : classify(request);
}

int complain(const std::exception& error, int status) {
  std::fprintf(stderr, "mnist: %s\n", error.what());
  return status;
}

}  // namespace
}  // namespace mnist

int main(int argc, char** argv) {
  try {
    return mnist::run(argc, argv);
  } catch (const mnist::BadInput& error) {
    return mnist::complain(error, mnist::kBadInput);
  } catch (const haloconv::Error& error) {
    return mnist::complain(
        error, error.status() == HALOCONV_INVALID_ARGUMENT ? mnist::kBadInput : mnist::kMachineLacksSomething);
  } catch (const std::exception& error) {
    return mnist::complain(error, mnist::kFailed);
  }
}
