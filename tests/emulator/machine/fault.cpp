#include "emulator/machine/fault.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <sstream>
#include <string_view>
#include <vector>

#include "emulator/machine/host_compiler.hpp"
#include "emulator/machine/process.hpp"

namespace haloconv::emulator {

std::string kernel_call_stack() {
  std::array<void*, 32> frames{};
  const int count = backtrace(frames.data(), frames.size());
  std::vector<std::string> command{"addr2line", "--inlines", "-e"};
  for (int i = 0; i < count; ++i) {
    Dl_info object{};
    if (dladdr(frames[i], &object) == 0 || !std::string_view(object.dli_fname).ends_with(kObjectSuffix)) continue;
    if (command.size() == 3) command.emplace_back(object.dli_fname);
    // A return address belongs to the instruction after the call.
    command.push_back(fmt::format("{:#x}", static_cast<char*>(frames[i]) - static_cast<char*>(object.dli_fbase) - 1));
  }
  if (command.size() == 3) return {};
  const ProcessResult result = run_process(command);
  if (!result.succeeded) return {};
  std::string stack;
  int room = 6;
  std::istringstream lines(result.output);
  for (std::string line; room > 0 && std::getline(lines, line);) {
    if (line.find(".cuh:") == std::string::npos || line.find("/twin/") != std::string::npos) continue;
    stack += "\n    at " + line.substr(0, line.find(" (discriminator"));
    --room;
  }
  return stack;
}

void throw_fault(fmt::string_view message, fmt::format_args arguments) {
  throw Fault(fmt::vformat(message, arguments) + kernel_call_stack());
}

}  // namespace haloconv::emulator
