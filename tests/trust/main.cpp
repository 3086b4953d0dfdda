// The long checks of docs/internals/testing.md, one to a process. scripts/trust runs them in turn.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>

#include "core/error.hpp"
#include "core/text.hpp"
#include "cuda/family.hpp"
#include "trust/card.hpp"
#include "trust/running.hpp"

namespace haloconv::trust {
namespace {

constexpr const char* kUsage = R"(usage: trust ITEM [KEY=VALUE...]
  items   families compile random once repeats cold kill full-disk out-of-memory growth
  count=N seed=N family=NAME   how many passes, repeats or calls, and which
  arch=sm_90                   for compile, where there is no such card
  card=real|emulated|idle      nvrtc=standin|real and plant=nothing|wrong-bit|leak are for the last two
)";

const std::map<std::string, std::string (*)(const Settings&)> kItems{
    {"compile", compile}, {"random", random_passes}, {"once", each_kernel_once}, {"repeats", repeats},
    {"cold", cold_cache}, {"kill", killed_writer},   {"full-disk", full_disk},   {"out-of-memory", out_of_memory},
    {"growth", growth}};

class Words {
 public:
  Words(char** begin, char** end) {
    for (const std::string_view word : std::span(begin, end)) {
      const std::size_t equals = word.find('=');
      if (equals == std::string::npos) core::refuse("{} is not KEY=VALUE", core::quote(word));
      values_[std::string(word.substr(0, equals))] = word.substr(equals + 1);
    }
  }

  std::string text(const std::string& key) {
    const auto entry = values_.extract(key);
    return entry ? entry.mapped() : "";
  }

  std::int64_t number(const std::string& key, std::int64_t otherwise) {
    const std::string value = text(key);
    const std::int64_t given = value.empty() ? otherwise : core::parse_integer(key, value);
    if (given < 0) core::refuse("{} is {}: it must not be negative", key, given);
    return given;
  }

  // The place of the value among the choices, of which the first is the default.
  int choice(const std::string& key, const std::vector<std::string>& choices) {
    const std::string value = text(key);
    const auto found = value.empty() ? choices.begin() : std::ranges::find(choices, value);
    if (found == choices.end()) core::refuse("{} cannot be {}\n{}", key, core::quote(value), kUsage);
    return found - choices.begin();
  }

  void require_all_used() const {
    if (!values_.empty()) core::refuse("there is no key {}\n{}", core::quote(values_.begin()->first), kUsage);
  }

 private:
  std::map<std::string, std::string> values_;
};

Settings apply(Words words) {
  Settings settings{words.number("count", 0), static_cast<std::uint64_t>(words.number("seed", 1)), words.text("family"),
                    words.text("arch")};
  const auto card = static_cast<Card>(words.choice("card", {"real", "emulated", "idle"}));
  const bool real_nvrtc = words.choice("nvrtc", {"standin", "real"}) == 1;
  const auto plant = static_cast<Plant>(words.choice("plant", {"nothing", "wrong-bit", "leak"}));
  words.require_all_used();
  if (card == Card::emulated && real_nvrtc) core::refuse("nvrtc is real, but the emulated card cannot run a CUBIN");
  if (card == Card::real && plant != Plant::nothing) core::refuse("plant is given, but the card is real");
  if (card != Card::real) simulate(card, real_nvrtc, plant);
  return settings;
}

int run(int argc, char** argv) {
  const std::string item = argc > 1 ? argv[1] : "";
  if (item == "families") {
    for (const cuda::Family* family : cuda::families()) fmt::print("{}\n", family->name);
    return 0;
  }
  Settings settings;
  try {
    if (!kItems.contains(item)) core::refuse("{}", kUsage);
    settings = apply(Words(argv + 2, argv + argc));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }

  const auto start = std::chrono::steady_clock::now();
  const auto report = [&](const char* verdict, const std::string& text) {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    fmt::print("{}  {} ({:.1f} s): {}\n", verdict, item, spent.count(), text);
  };
  try {
    report("ok", kItems.at(item)(settings));
    return 0;
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const core::Error*>(&error);
    const bool lacks_something = ours != nullptr && ours->failure() == core::Failure::unavailable;
    report(lacks_something ? "skipped" : "FAILED", error.what());
    return lacks_something ? 3 : 1;
  }
}

}  // namespace
}  // namespace haloconv::trust

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  haloconv::trust::InFlight::report_on_termination();
  return haloconv::trust::run(argc, argv);
}
