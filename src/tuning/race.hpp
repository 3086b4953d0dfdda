#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "plan/plan.hpp"

// Whole calls, the host's time included, against a peer's on the user's own card.
namespace haloconv::tuning {

struct RaceTimes {
  double ours = 0, peers = 0;

  // The peer keeps a pass that is as fast, within the noise of a short race.
  bool leads(double saved_microseconds = 0) const { return (ours - saved_microseconds) * 1.02 <= peers; }
};

// Compiling and racing a kernel that is far behind would only make the first step slow.
bool could_win(const core::Problem& problem, const plan::Options& options);

// The stream must not be under capture.
double microseconds_a_call(int device, void* stream, const std::function<void()>& call);

// Results go to the tuning store, and are kept in memory in case it cannot be written.
class Races {
 public:
  // The names under which the two times are stored.
  Races(std::string ours, std::string peers) : ours_(std::move(ours)), peers_(std::move(peers)) {}

  std::optional<RaceTimes> find(const core::Problem& problem, int device) const;
  void add(const core::Problem& problem, int device, const RaceTimes& times);
  // All but what is in the store.
  void forget();

 private:
  std::string ours_, peers_;
  mutable std::mutex mutex_;
  std::map<std::pair<int, std::string>, RaceTimes> kept_;
};

}  // namespace haloconv::tuning
