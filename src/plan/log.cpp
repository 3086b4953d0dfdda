#include "plan/log.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "core/operation_line.hpp"
#include "core/problem_text.hpp"
#include "core/text.hpp"
#include "plan/devices.hpp"
#include "platform/system.hpp"

namespace haloconv::plan {

int level_in_environment(const char* variable) {
  const std::string value = core::lower_case(core::trim(platform::environment(variable).value_or("")));
  if (value.empty() || value == "no" || value == "off" || value == "false") return 0;
  return value[0] >= '0' && value[0] <= '9' ? value[0] - '0' : 1;
}

// Neither a problem's text nor a config's can hold a quote.
std::string replay_command(const core::Operation& operation, int device, const Choice& choice) {
  if (!std::holds_alternative<core::Problem>(operation)) {
    return fmt::format("# {} on {}", operation_line(operation), device_text(device));
  }
  auto problem = std::get<core::Problem>(operation);
  if (choice.align != 0) problem.align = choice.align;
  const std::string config = to_text(choice.config);
  return fmt::format("haloconv check '{}' --device {}{}  # kernel={} tensor_cores={}", to_text(problem),
                     device_text(device), config == kEmptyFamily ? "" : fmt::format(" --config '{}'", config),
                     choice.config.family, choice.tensor_cores ? "yes" : "no");
}

std::string_view operation_in(std::string_view log_line) {
  struct Frame {
    std::string_view before, start, after;
  };
  for (const auto& [before, start, after] :
       {Frame{"haloconv check '", "", "'"}, Frame{"# ", "norm kind=", " on c"}, Frame{"# ", "copy x_type=", " on c"}}) {
    // The program's own output may stand before it.
    const std::size_t at = log_line.find(std::string(before).append(start));
    if (at == std::string_view::npos) continue;
    log_line.remove_prefix(at + before.size());
    return log_line.substr(0, log_line.find(after));
  }
  return {};
}

// One write a line keeps the lines of several threads whole.
void log_call(const std::string& command, const core::Call& call) {
  if (call.alpha == 1 && call.beta == 0) {
    std::fprintf(stderr, "%s\n", command.c_str());
  } else {
    std::fprintf(stderr, "%s alpha=%g beta=%g\n", command.c_str(), call.alpha, call.beta);
  }
}

void log_reasons(const core::Problem& problem, int device, const Choice& choice) {
  std::string text = fmt::format("# plan for {} on {}\n", to_text(problem), device_text(device));
  for (const Verdict& verdict : choice.verdicts) {
    std::string reason =
        verdict.family == choice.config.family
            ? fmt::format("chosen as {}, with {} bytes of workspace", to_text(choice.config), choice.workspace_bytes)
            : verdict.reason;
    std::ranges::replace(reason, '\n', ' ');
    text += fmt::format("#   {}: {}\n", verdict.family, reason);
  }
  if (choice.config.family == kEmptyFamily) text += "#   the output is empty, so nothing runs\n";
  std::fputs(text.c_str(), stderr);
}

}  // namespace haloconv::plan
