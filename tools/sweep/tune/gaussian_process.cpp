#include "sweep/tune/gaussian_process.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace haloconv::sweep {
namespace {

constexpr double kNoise = 1e-3;
constexpr double kConfidence = 4;
// How much a parameter's whole range counts in a distance, and how much being a power of two does.
constexpr float kRankWeight = 1, kPowerWeight = 0.7F;

// Two coordinates for each value: its rank, and whether it is a power of two, which GPUs often favour.
std::vector<std::array<float, 2>> coordinates_of(const std::vector<Value>& values) {
  std::vector<std::array<float, 2>> coordinates;
  for (const Value& value : values) {
    const auto is_before = [&](const Value& other) {
      return value.is_number() && other.is_number() ? other.real() < value.real() : &other < &value;
    };
    const auto rank = static_cast<float>(std::ranges::count_if(values, is_before));
    const bool is_round =
        value.is_whole() && (value.integer() == 0 || std::has_single_bit<std::uint64_t>(value.integer()));
    coordinates.push_back({kRankWeight * rank / static_cast<float>(values.size() - 1), is_round ? kPowerWeight : 0});
  }
  return coordinates;
}

void add_multiple(std::vector<float>& sum, float factor, const std::vector<float>& row) {
  for (std::size_t at = 0; at < sum.size(); ++at) sum[at] += factor * row[at];
}

}  // namespace

GaussianProcess::GaussianProcess(const Space& space, const std::vector<std::size_t>& points)
    : variances_(points.size(), 1) {
  for (std::size_t parameter = 0; parameter < space.ranges.members().size(); ++parameter) {
    const std::vector<Value>& range = space.ranges.members()[parameter].items();
    if (range.size() < 2) continue;
    coordinates_.push_back(coordinates_of(range));
    std::vector<std::uint32_t>& values = values_.emplace_back();
    for (const std::size_t point : points) values.push_back(space.points[point][parameter]);
  }
}

// Matérn's, with smoothness 3/2.
std::vector<float> GaussianProcess::covariances_with(std::size_t place) const {
  std::vector<float> squares(variances_.size());
  for (std::size_t parameter = 0; parameter < values_.size(); ++parameter) {
    const auto [own_rank, own_power] = coordinates_[parameter][values_[parameter][place]];
    for (std::size_t other = 0; other < squares.size(); ++other) {
      const auto [rank, power] = coordinates_[parameter][values_[parameter][other]];
      squares[other] += (rank - own_rank) * (rank - own_rank) + (power - own_power) * (power - own_power);
    }
  }
  for (float& value : squares) {
    const float distance = std::sqrt(3 * value);
    value = (1 + distance) * std::exp(-distance);
  }
  return squares;
}

void GaussianProcess::observe(std::size_t place, double speed) {
  std::vector<float> row = covariances_with(place);
  for (const std::vector<float>& earlier : rows_) add_multiple(row, -earlier[place], earlier);
  const double pivot = std::sqrt(std::max(0.0F, variances_[place]) + kNoise);
  for (std::size_t at = 0; at < row.size(); ++at) {
    row[at] /= static_cast<float>(pivot);
    variances_[at] -= row[at] * row[at];
  }
  rows_.push_back(std::move(row));
  pivots_.push_back(pivot);
  places_.push_back(place);
  speeds_.push_back(speed);
}

std::vector<double> GaussianProcess::promise() const {
  const auto count = static_cast<double>(speeds_.size());
  const double mean = std::accumulate(speeds_.begin(), speeds_.end(), 0.0) / count;
  double spread = 0;
  for (const double speed : speeds_) spread += (speed - mean) * (speed - mean) / count;
  spread = spread > 0 ? std::sqrt(spread) : 1;

  // Forward substitution: after each step, `estimates` is the posterior mean given the observations so far.
  std::vector<float> estimates(variances_.size());
  for (std::size_t at = 0; at < rows_.size(); ++at) {
    const double surprise = (speeds_[at] - mean) / spread - estimates[places_[at]];
    add_multiple(estimates, static_cast<float>(surprise / pivots_[at]), rows_[at]);
  }
  std::vector<double> bounds(estimates.size());
  for (std::size_t at = 0; at < bounds.size(); ++at) {
    bounds[at] = estimates[at] + kConfidence * std::sqrt(std::max(0.0F, variances_[at]));
  }
  return bounds;
}

}  // namespace haloconv::sweep
