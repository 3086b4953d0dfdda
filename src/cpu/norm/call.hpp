#pragma once

#include "cpu/norm/rows.hpp"
#include "cpu/norm/tiling.hpp"

namespace haloconv::cpu::norm {

// What takes a channel to the activation's argument: (x - mean) * scale + bias.
template <class Real>
struct Terms {
  Real mean = 0, inverse_deviation = 1, scale = 1, bias = 0;
};

// One run of a norm: what its passes have in common.
template <class Real>
struct Call {
  using Rows = std::array<Real, kTileElements>;

  // Of a run, in a norm over channels. The scales are before their limit.
  struct Pixels {
    Rows means, scales;
  };

  const core::Norm& norm;
  const Tiling& tiling;
  const core::NormBuffers& buffers;

  Real* statistics() const { return static_cast<Real*>(buffers.statistics); }
  Index statistic_of(Index sample, Index channel) const {
    return ((norm.shares_statistics() ? 0 : sample) * norm.channels() + channel) / norm.group_channels();
  }
  Index parameter_of(Index sample, Index channel) const {
    return (norm.per_sample ? sample : 0) * norm.channels() + channel;
  }
  double parameter(const void* array, Index index) const { return load_element(norm.parameter_type(), array, index); }

  // Calls visit(sample, channel) for each of those that a statistic is taken over.
  template <class Visit>
  void for_each_member(Index statistic, Index samples, const Visit& visit) const {
    const Index first = statistic * norm.group_channels(), channel = first % norm.channels();
    const Index begin = first / norm.channels(), end = norm.shares_statistics() ? samples : begin + 1;
    for (Index sample = begin; sample < end; ++sample) {
      for (Index i = 0; i < norm.group_channels(); ++i) visit(sample, channel + i);
    }
  }

  Terms<Real> terms(Index sample, Index channel) const {
    Terms<Real> result;
    if (norm.has_statistics()) {
      const Real* pair = statistics() + 2 * statistic_of(sample, channel);
      result.mean = pair[0];
      result.inverse_deviation = static_cast<Real>(1 / std::sqrt(pair[1] + norm.eps));
    }
    const Index index = parameter_of(sample, channel);
    const double weight = norm.weight ? parameter(buffers.weight, index) : 1;
    result.scale = static_cast<Real>(weight * norm.factor * result.inverse_deviation);
    if (norm.bias) result.bias = static_cast<Real>(parameter(buffers.bias, index));
    return result;
  }

  void measure_pixels(const Tile& run, Pixels& pixels) const {
    const bool centres = norm.kind == core::NormKind::layer;
    const Index first = run.sample + run.pixel;  // Of the saved statistics: one of the two is 0.
    std::fill_n(pixels.means.begin(), run.pixels, 0);
    if (norm.saved && norm.backward()) {
      for (Index i = 0; i < run.pixels; ++i) {
        if (centres) pixels.means[i] = static_cast<Real>(load_element(norm.saved_type(), buffers.mean, first + i));
        pixels.scales[i] = static_cast<Real>(load_element(norm.saved_type(), buffers.inverse_deviation, first + i));
      }
      return;
    }
    const core::PixelScale rule = pixel_scale(norm);
    if (centres) {
      const auto sums = add_channels<double>(run, [](Real x, Index) { return x; });
      for (Index i = 0; i < run.pixels; ++i) pixels.means[i] = static_cast<Real>(sums[i] * rule.weight);
    }
    const auto squares =
        add_channels<Real>(run, [&](Real x, Index i) { return (x - pixels.means[i]) * (x - pixels.means[i]); });
    for (Index i = 0; i < run.pixels; ++i)
      pixels.scales[i] = static_cast<Real>(1 / std::sqrt(squares[i] * rule.weight + rule.eps));
    for (Index i = 0; i < run.pixels && norm.saved; ++i) {
      if (centres) store_element(norm.saved_type(), buffers.mean, first + i, pixels.means[i]);
      store_element(norm.saved_type(), buffers.inverse_deviation, first + i, pixels.scales[i]);
    }
  }

  // For each pixel, the sum of term(x, pixel) over its channels. Those of one tile are added as `Sum`.
  template <class Sum, class Term>
  std::array<double, kTileElements> add_channels(const Tile& run, const Term& term) const {
    Rows x;
    std::array<Sum, kTileElements> of_tile;
    std::array<double, kTileElements> totals;
    std::fill_n(totals.begin(), run.pixels, 0);
    tiling.for_each_tile(run, [&](const Tile& tile) {
      tiling.load(core::kNormX, buffers.x, tile, x.data());
      std::fill_n(of_tile.begin(), run.pixels, 0);
      for (Index row = 0; row < tile.channels; ++row) {
        const Real* values = &x[row * tiling.pitch()];
        for (Index i = 0; i < tile.pixels; ++i) of_tile[i] += term(values[i], i);
      }
      for (Index i = 0; i < tile.pixels; ++i) totals[i] += of_tile[i];
    });
    return totals;
  }
};

// A tile on its way to the activation. Both passes make it alike, so they agree on which side of zero a value lies.
template <class Real>
class Staged {
 public:
  using Rows = typename Call<Real>::Rows;

  explicit Staged(const Call<Real>& call) : call_(call) {}

  void load(const Tile& tile, const typename Call<Real>::Pixels& pixels) {
    const auto& [norm, tiling, buffers] = call_;
    if (tile.channel != channel_) {
      for (Index row = 0; row < tile.channels; ++row) terms[row] = call_.terms(tile.sample, tile.channel + row);
      channel_ = tile.channel;
    }
    const bool residual = norm.uses(core::kNormResidual);
    tiling.load(core::kNormX, buffers.x, tile, centred.data());
    if (residual) tiling.load(core::kNormResidual, buffers.residual, tile, arguments.data());
    const auto limit = static_cast<Real>(pixel_scale(norm).limit);
    for (Index row = 0; row < tile.channels; ++row) {
      const Terms<Real> of_row = terms[row];
      Real *x = &centred[row * tiling.pitch()], *z = &arguments[row * tiling.pitch()];
      if (norm.over_channels()) {
        for (Index i = 0; i < tile.pixels; ++i) x[i] = (x[i] - pixels.means[i]) * std::min(pixels.scales[i], limit);
      }
      for (Index i = 0; i < tile.pixels; ++i) {
        x[i] -= of_row.mean;
        z[i] = x[i] * of_row.scale + of_row.bias + (residual ? z[i] : 0);
      }
    }
  }

  std::array<Terms<Real>, kTileChannels> terms;
  Rows centred, arguments;

 private:
  const Call<Real>& call_;
  Index channel_ = -1;  // The first that `terms` are of.
};

void forward(const core::Norm& norm, const Tiling& tiling, const core::NormBuffers& buffers);
void backward(const core::Norm& norm, const Tiling& tiling, const core::NormBuffers& buffers);
// The part of the forward pass that writes the statistics.
void measure(const core::Norm& norm, const Tiling& tiling, const core::NormBuffers& buffers);

Index forward_workspace_bytes(const core::Norm& norm, const Tiling& tiling);
Index backward_workspace_bytes(const core::Norm& norm, const Tiling& tiling);

}  // namespace haloconv::cpu::norm
