#include <algorithm>
#include <map>

#include "formats/readers.hpp"

namespace haloconv::formats {
namespace {

using core::Index;

constexpr std::string_view kProgram = "MIOpenDriver";

struct Flag {
  std::string_view name;
  char letter;
  std::string_view usual;
};

constexpr Flag kFlags[] = {{"batchsize", 'n', "100"},
                           {"in_channels", 'c', "3"},
                           {"out_channels", 'k', "32"},
                           {"in_d", '!', "32"},
                           {"in_h", 'H', "32"},
                           {"in_w", 'W', "32"},
                           {"fil_d", '@', "3"},
                           {"fil_h", 'y', "3"},
                           {"fil_w", 'x', "3"},
                           {"conv_stride_d", '#', "1"},
                           {"conv_stride_h", 'u', "1"},
                           {"conv_stride_w", 'v', "1"},
                           {"pad_d", '$', "0"},
                           {"pad_h", 'p', "0"},
                           {"pad_w", 'q', "0"},
                           {"dilation_d", '^', "1"},
                           {"dilation_h", 'l', "1"},
                           {"dilation_w", 'j', "1"},
                           {"trans_output_pad_d", '%', "0"},
                           {"trans_output_pad_h", 'Y', "0"},
                           {"trans_output_pad_w", 'X', "0"},
                           {"spatial_dim", '_', "2"},
                           {"group_count", 'g', "1"},
                           {"forw", 'F', "0"},
                           {"mode", 'm', "conv"},
                           {"pad_mode", 'z', "default"},
                           {"bias", 'b', "0"},
                           {"in_layout", 'I', "NCHW"},
                           {"pad_val", 'r', "0"},
                           {"tensor_vect", 'Z', "0"},
                           {"vector_length", 'L', "1"},
                           {"in_cast_type", 'U', "-1"},
                           {"wei_cast_type", 'R', "-1"},
                           {"out_cast_type", 'T', "-1"},
                           // These do not change the problem.
                           {"out_layout", 'O'},
                           {"fil_layout", 'f'},
                           {"time", 't'},
                           {"iter", 'i'},
                           {"verify", 'V'},
                           {"search", 's'},
                           {"solution", 'S'},
                           {"wall", 'w'},
                           {"printconv", 'P'},
                           {"verification_cache", 'C'},
                           {"dump_output", 'o'},
                           {"in_data", 'd'},
                           {"weights", 'e'},
                           {"in_bias", 'a'},
                           {"dout_data", 'D'},
                           {"gpualloc", 'G'},
                           {"gpubuffer_check", '~'}};

using Values = std::map<std::string_view, std::string, std::less<>>;

// What follows the program's path, and whatever MIOpen's log puts before that.
std::string_view arguments_in(std::string_view line) {
  const auto program = line.rfind(kProgram);
  if (program == std::string_view::npos) return core::trim(line);
  line.remove_prefix(std::min(line.find_first_of(" \t", program), line.size()));
  return core::trim(line);
}

Values read_flags(const std::vector<std::string>& words) {
  Values values;
  for (const Flag& flag : kFlags) values[flag.name] = flag.usual;
  for (std::size_t i = 1; i < words.size(); i += 2) {
    const std::string_view word = words[i];
    const auto* flag = std::find_if(std::begin(kFlags), std::end(kFlags), [&](const Flag& each) {
      return word.starts_with("--") ? word.substr(2) == each.name : word == std::string{'-', each.letter};
    });
    if (flag == std::end(kFlags)) core::refuse("{} is not a known flag of MIOpenDriver conv", core::quote(word));
    if (i + 1 == words.size()) core::refuse("{} has no value", word);
    values[flag->name] = words[i + 1];
  }
  return values;
}

Index integer(const Values& values, std::string_view name) {
  return core::parse_integer(fmt::format("--{}", name), values.at(name));
}

// The position of the flag's value among `choices`.
std::size_t choice(const Values& values, std::string_view name, std::string_view choices) {
  const auto all = core::split(choices, ' ');
  const auto found = std::find(all.begin(), all.end(), values.at(name));
  if (found == all.end()) {
    core::refuse("--{} is {}: it must be {}{}", name, core::quote(values.at(name)), all.size() > 1 ? "one of " : "",
                 choices);
  }
  return found - all.begin();
}

std::string dtype_of(const std::string& command) {
  if (command == "conv") return "f32";
  if (command == "convfp16") return "f16";
  if (command == "convbfp16") return "bf16";
  core::refuse("the command is {}: it must be conv, convfp16 or convbfp16", core::quote(command));
}

Settings read_command(const std::vector<std::string>& words) {
  const Values values = read_flags(words);
  // Other values mean padding that is not zeros, channels in vectors, or 8-bit floats.
  choice(values, "pad_val", "0");
  choice(values, "tensor_vect", "0");
  choice(values, "vector_length", "1");
  for (const char* name : {"in_cast_type", "wei_cast_type", "out_cast_type"}) choice(values, name, "-1");
  const bool has_depth = choice(values, "spatial_dim", "2 3") == 1;
  const bool transposed = choice(values, "mode", "conv trans") == 1;
  const auto axes = [&](std::string_view stem) {
    std::vector<Index> numbers;
    for (const char axis : std::string_view(has_depth ? "dhw" : "hw")) {
      numbers.push_back(integer(values, fmt::format("{}_{}", stem, axis)));
    }
    return core::join_sizes(numbers);
  };
  constexpr std::array kPassesByMask{"fdw", "f", "d", "fd", "w", "fw", "dw", "fdw"};
  return {{"n", std::to_string(integer(values, "batchsize"))},
          {"c", std::to_string(integer(values, "in_channels"))},
          {"k", std::to_string(integer(values, "out_channels"))},
          {"groups", std::to_string(integer(values, "group_count"))},
          {"input", axes("in")},
          {"filter", axes("fil")},
          {"stride", axes("conv_stride")},
          {"dilation", axes("dilation")},
          {"pad", choice(values, "pad_mode", "default valid") == 0 ? axes("pad") : "0"},
          {"transposed", transposed ? "1" : "0"},
          {"output_pad", transposed ? axes("trans_output_pad") : "0"},
          {"bias", integer(values, "bias") != 0 ? "1" : "0"},
          {"dtype", dtype_of(words[0])},
          {"layout", choice(values, "in_layout", "NCHW NCDHW NHWC NDHWC") < 2 ? "first" : "last"},
          {"passes", kPassesByMask[choice(values, "forw", "0 1 2 3 4 5 6 7")]}};
}

}  // namespace

bool is_miopen_command(std::string_view line) {
  const std::string_view arguments = arguments_in(line);
  const std::string_view command = arguments.substr(0, arguments.find_first_of(" \t"));
  if (contains(line, kProgram)) return command.starts_with("conv");
  return (command == "conv" || command == "convfp16" || command == "convbfp16") &&
         core::trim(arguments.substr(command.size())).starts_with('-');
}

// A log also holds other operations' commands, and other text.
void read_miopen(Lines& lines, const Emit& emit) {
  while (lines.next_with_content()) {
    if (!is_miopen_command(lines.text())) continue;
    std::vector<std::string> words = words_of(arguments_in(lines.text()));
    while (words.back() == "\\") {
      words.pop_back();
      if (!lines.next()) core::refuse("the command is cut short after a backslash");
      for (std::string& word : words_of(lines.text())) words.push_back(std::move(word));
    }
    emit(read_command(words));
  }
}

}  // namespace haloconv::formats
