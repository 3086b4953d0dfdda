#include "cpu/norm/call.hpp"

namespace haloconv::cpu::norm {
namespace {

template <class Real>
void measure_shares(const Call<Real>& call, Spread* partials) {
  const Tiling& tiling = call.tiling;
  tiling.for_each_share([&](const Share& share) {
    typename Call<Real>::Rows x;
    std::array<Spread, kTileChannels> spreads;
    tiling.for_each_run(share, [&](const Tile& tile) {
      tiling.load(core::kNormX, call.buffers.x, tile, x.data());
      for (Index row = 0; row < tile.channels; ++row)
        spreads[row].merge(Spread::of(&x[row * tiling.pitch()], tile.pixels));
    });
    for (Index row = 0; row < share.channels; ++row) {
      partials[tiling.partial(share.sample, share.channel + row, share.split)] = spreads[row];
    }
  });
}

template <class Real>
void update_running(const Call<Real>& call, Index channel, const Spread& spread) {
  const auto update = [&](void* running, double value) {
    const double momentum = call.buffers.momentum, old = call.parameter(running, channel);
    store_element(call.norm.parameter_type(), running, channel, (1 - momentum) * old + momentum * value);
  };
  update(call.buffers.running_mean, spread.mean);
  update(call.buffers.running_variance, spread.variance() * spread.count / (spread.count - 1));
}

template <class Real>
void write_statistics(const Call<Real>& call) {
  const core::Norm& norm = call.norm;
  const Tiling& tiling = call.tiling;
  auto* partials = static_cast<Spread*>(call.buffers.workspace);
  if (norm.measures() && !norm.moments) measure_shares(call, partials);
  for (Index statistic = 0; statistic < norm.statistics(); ++statistic) {
    Spread total;
    if (norm.kind == core::NormKind::running) {
      total = {1, call.parameter(call.buffers.running_mean, statistic),
               call.parameter(call.buffers.running_variance, statistic)};
    } else if (norm.moments) {
      call.for_each_member(statistic, norm.samples(), [&](Index sample, Index channel) {
        const Real* pair = static_cast<const Real*>(call.buffers.moments) + 2 * (sample * norm.channels() + channel);
        const auto count = static_cast<double>(norm.pixels());
        total.merge({count, pair[0], pair[1] * count});
      });
    } else {
      call.for_each_member(statistic, tiling.samples(), [&](Index sample, Index channel) {
        for (Index split = 0; split < tiling.splits(); ++split)
          total.merge(partials[tiling.partial(sample, channel, split)]);
      });
    }
    call.statistics()[2 * statistic] = static_cast<Real>(total.mean);
    call.statistics()[2 * statistic + 1] = static_cast<Real>(norm.measures() ? total.variance() : total.squares);
    if (norm.updates_running && total.count > 1) update_running(call, statistic, total);
  }
}

template <class Real>
void apply(const Call<Real>& call) {
  const Tiling& tiling = call.tiling;
  const float factor = call.norm.y_scale ? 1 / *static_cast<const float*>(call.buffers.y_scale) : 1;
  tiling.for_each_share([&](const Share& share) {
    Staged<Real> staged(call);
    typename Call<Real>::Pixels pixels;
    tiling.for_each_run(share, [&](const Tile& run) {
      if (call.norm.over_channels()) call.measure_pixels(run, pixels);
      tiling.for_each_tile(run, [&](const Tile& tile) {
        staged.load(tile, pixels);
        for (Index row = 0; row < tile.channels; ++row) {
          activate(call.norm.activation, &staged.arguments[row * tiling.pitch()], tile.pixels);
        }
        if constexpr (std::is_same_v<Real, float>) {
          if (call.norm.fp8) return tiling.store_fp8(call.buffers.y, tile, staged.arguments.data(), factor);
        }
        tiling.store(core::kNormY, call.buffers.y, tile, staged.arguments.data());
      });
    });
  });
}

template <class Real>
void write_factors(const Call<Real>& call) {
  const Index channels = call.norm.channels();
  for (Index i = 0; i < call.norm.samples() * channels; ++i) {
    const Terms<Real> terms = call.terms(i / channels, i % channels);
    static_cast<Real*>(call.buffers.scale)[i] = terms.scale;
    static_cast<Real*>(call.buffers.shift)[i] = std::fma(-terms.mean, terms.scale, terms.bias);
  }
}

}  // namespace

Index forward_workspace_bytes(const core::Norm& norm, const Tiling& tiling) {
  return norm.measures() && !norm.moments ? tiling.partials() * Index{sizeof(Spread)} : 0;
}

void measure(const core::Norm& norm, const Tiling& tiling, const core::NormBuffers& buffers) {
  if (norm.dtype == core::DType::f64) return write_statistics(Call<double>{norm, tiling, buffers});
  write_statistics(Call<float>{norm, tiling, buffers});
}

void forward(const core::Norm& norm, const Tiling& tiling, const core::NormBuffers& buffers) {
  measure(norm, tiling, buffers);
  const auto finish = [&](const auto& call) { norm.factors ? write_factors(call) : apply(call); };
  if (norm.dtype == core::DType::f64) return finish(Call<double>{norm, tiling, buffers});
  finish(Call<float>{norm, tiling, buffers});
}

}  // namespace haloconv::cpu::norm
