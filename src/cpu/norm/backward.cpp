// With g the gradient of the activation's argument, the gradient of x is scale * g, less what flows back through the
// statistics.

#include "cpu/norm/call.hpp"

namespace haloconv::cpu::norm {
namespace {

// Over some pixels of a channel.
struct Sums {
  double g = 0, g_centred = 0, centred = 0;

  void add(const Sums& other) { g += other.g, g_centred += other.g_centred, centred += other.centred; }
};

// Of a statistic: each gradient loses offset + slant * (x - mean).
struct Correction {
  double offset = 0, slant = 0;
};

bool is_corrected(const core::Norm& norm) { return norm.measures() && (norm.gradients.x || norm.gradients.x_sum); }
bool needs_sums(const core::Norm& norm) { return is_corrected(norm) || norm.gradients.of_parameters(); }

template <class Real>
class Backward {
 public:
  explicit Backward(const Call<Real>& call)
      : call_(call), norm_(call.norm), tiling_(call.tiling), partials_(static_cast<Sums*>(call.buffers.workspace)) {}

  void run() const {
    if (needs_sums(norm_)) std::fill_n(partials_, tiling_.partials(), Sums{});
    if (norm_.over_channels()) {
      tiling_.for_each_share([&](const Share& share) { over_channels(share); });
    } else {
      if (needs_sums(norm_) && !norm_.sums) tiling_.for_each_share([&](const Share& share) { reduce(share); });
      if (is_corrected(norm_)) make_corrections();
      if (norm_.gradients.of_tensors()) tiling_.for_each_share([&](const Share& share) { apply(share); });
    }
    if (norm_.gradients.of_parameters()) write_parameter_gradients();
  }

 private:
  using Rows = typename Call<Real>::Rows;

  struct Work {
    explicit Work(const Call<Real>& call) : staged(call) {}
    Staged<Real> staged;
    Rows g;
    typename Call<Real>::Pixels pixels;
  };

  Correction* corrections() const { return reinterpret_cast<Correction*>(partials_ + tiling_.partials()); }

  // Calls visit(row, x - mean, g) for each row.
  template <class Visit>
  void for_each_row(Work& work, const Tile& tile, const Visit& visit) const {
    work.staged.load(tile, work.pixels);
    tiling_.load(core::kNormY, call_.buffers.y_gradient, tile, work.g.data());
    for (Index row = 0; row < tile.channels; ++row) {
      const Index first = row * tiling_.pitch();
      pass_back(norm_.activation, &work.staged.arguments[first], &work.g[first], tile.pixels);
      visit(row, &work.staged.centred[first], &work.g[first]);
    }
  }

  void add_sums(const Tile& tile, Index row, Index split, const Real* centred, const Real* g) const {
    partials_[tiling_.partial(tile.sample, tile.channel + row, split)].add(
        {sum_of<Real>(tile.pixels, [&](Index i) { return g[i]; }),
         sum_of<Real>(tile.pixels, [&](Index i) { return g[i] * centred[i]; }),
         norm_.gradients.x_sum ? sum_of<Real>(tile.pixels, [&](Index i) { return centred[i]; }) : 0});
  }

  // The gradient of x has taken the place of x - mean.
  void store(const Work& work, const Tile& tile) const {
    const core::NormBuffers& buffers = call_.buffers;
    if (norm_.gradients.x) tiling_.store(core::kNormXGradient, buffers.x_gradient, tile, work.staged.centred.data());
    if (norm_.gradients.residual)
      tiling_.store(core::kNormResidualGradient, buffers.residual_gradient, tile, work.g.data());
  }

  void reduce(const Share& share) const {
    Work work(call_);
    tiling_.for_each_run(share, [&](const Tile& tile) {
      for_each_row(work, tile,
                   [&](Index row, Real* centred, Real* g) { add_sums(tile, row, share.split, centred, g); });
    });
  }

  void apply(const Share& share) const {
    Work work(call_);
    const bool corrected = is_corrected(norm_);
    tiling_.for_each_run(share, [&](const Tile& tile) {
      for_each_row(work, tile, [&](Index row, Real* x, const Real* g) {
        const Correction by =
            corrected ? corrections()[call_.statistic_of(tile.sample, tile.channel + row)] : Correction{};
        const Real scale = work.staged.terms[row].scale, offset = by.offset, slant = by.slant;
        for (Index i = 0; i < tile.pixels; ++i) x[i] = scale * g[i] - (corrected ? offset + slant * x[i] : 0);
      });
      store(work, tile);
    });
  }

  // With u the normalised x and v its gradient, the gradient of x is scale * (v - u * sum(u * v) * weight). A scale at
  // its limit is a constant, which leaves scale * v. In a layer norm, v first loses its mean.
  void over_channels(const Share& share) const {
    Work work(call_);
    std::array<double, kTileElements> dots, means;
    const double mean_weight = norm_.kind == core::NormKind::layer ? pixel_scale(norm_).weight : 0;
    const core::PixelScale rule = pixel_scale(norm_);
    const auto limit = static_cast<Real>(rule.limit);
    tiling_.for_each_run(share, [&](const Tile& run) {
      call_.measure_pixels(run, work.pixels);
      std::fill_n(dots.begin(), run.pixels, 0);
      std::fill_n(means.begin(), run.pixels, 0);
      tiling_.for_each_tile(run, [&](const Tile& tile) {
        for_each_row(work, tile, [&](Index row, const Real* u, const Real* g) {
          const Real weight = work.staged.terms[row].scale;
          for (Index i = 0; i < tile.pixels; ++i) dots[i] += g[i] * weight * u[i];
          for (Index i = 0; i < tile.pixels && mean_weight != 0; ++i) means[i] += g[i] * weight * mean_weight;
          if (needs_sums(norm_)) add_sums(tile, row, share.split, u, g);
        });
      });
      for (Index i = 0; i < run.pixels; ++i) dots[i] = work.pixels.scales[i] > limit ? 0 : dots[i] * rule.weight;
      tiling_.for_each_tile(run, [&](const Tile& tile) {
        for_each_row(work, tile, [&](Index row, Real* u, const Real* g) {
          const Real weight = work.staged.terms[row].scale;
          for (Index i = 0; i < tile.pixels; ++i) {
            const Real v = g[i] * weight - static_cast<Real>(means[i]);
            u[i] = std::min(work.pixels.scales[i], limit) * (v - u[i] * static_cast<Real>(dots[i]));
          }
        });
        store(work, tile);
      });
    });
  }

  // The tiling may take all samples as one.
  Sums given_sums_of(Index sample, Index channel) const {
    const auto* given = static_cast<const Real*>(call_.buffers.moments) + channel;
    const Index merged = norm_.samples() / tiling_.samples();
    Sums total;
    for (Index each = sample * merged; each < (sample + 1) * merged; ++each) {
      const double g = given[(norm_.samples() + each) * norm_.channels()];
      total.add({.g = g, .g_centred = given[each * norm_.channels()] - call_.terms(sample, channel).mean * g});
    }
    return total;
  }

  Sums sums_of(Index sample, Index channel) const {
    if (norm_.sums) return given_sums_of(sample, channel);
    Sums total;
    for (Index split = 0; split < tiling_.splits(); ++split)
      total.add(partials_[tiling_.partial(sample, channel, split)]);
    return total;
  }

  void make_corrections() const {
    const auto count = static_cast<double>(norm_.population());
    for (Index statistic = 0; statistic < norm_.statistics(); ++statistic) {
      Correction total;
      call_.for_each_member(statistic, tiling_.samples(), [&](Index sample, Index channel) {
        const Terms<Real> terms = call_.terms(sample, channel);
        const Sums sums = sums_of(sample, channel);
        total.offset += terms.scale * sums.g / count;
        total.slant += terms.scale * sums.g_centred * terms.inverse_deviation * terms.inverse_deviation / count;
      });
      corrections()[statistic] = total;
    }
  }

  double x_gradient_sum(Index sample, Index channel, const Terms<Real>& terms, const Sums& sums) const {
    if (!norm_.measures()) return terms.scale * sums.g;
    if (norm_.x_gradient_sums_to_zero()) return 0;
    const Correction& by = corrections()[call_.statistic_of(sample, channel)];
    return terms.scale * sums.g - by.offset * static_cast<double>(norm_.pixels()) - by.slant * sums.centred;
  }

  void write_parameter_gradients() const {
    for (Index index = 0; index < norm_.parameters(); ++index) {
      const Index channel = index % norm_.channels(), begin = index / norm_.channels();
      double weight = 0, bias = 0, x_sum = 0;
      for (Index sample = begin; sample < (norm_.per_sample ? begin + 1 : tiling_.samples()); ++sample) {
        const Terms<Real> terms = call_.terms(sample, channel);
        const Sums sums = sums_of(sample, channel);
        weight += sums.g_centred * terms.inverse_deviation * norm_.factor;
        bias += sums.g;
        if (norm_.gradients.x_sum) x_sum += x_gradient_sum(sample, channel, terms, sums);
      }
      const core::DType type = norm_.parameter_type();
      if (norm_.gradients.weight) store_element(type, call_.buffers.weight_gradient, index, weight);
      if (norm_.gradients.bias) store_element(type, call_.buffers.bias_gradient, index, bias);
      if (norm_.gradients.x_sum) store_element(type, call_.buffers.x_gradient_sum, index, x_sum);
    }
  }

  const Call<Real>& call_;
  const core::Norm& norm_;
  const Tiling& tiling_;
  Sums* partials_;
};

}  // namespace

Index backward_workspace_bytes(const core::Norm& norm, const Tiling& tiling) {
  if (!needs_sums(norm)) return 0;
  return tiling.partials() * Index{sizeof(Sums)} + norm.statistics() * Index{sizeof(Correction)};
}

void backward(const core::Norm& norm, const Tiling& tiling, const core::NormBuffers& buffers) {
  if (norm.dtype == core::DType::f64) return Backward(Call<double>{norm, tiling, buffers}).run();
  Backward(Call<float>{norm, tiling, buffers}).run();
}

}  // namespace haloconv::cpu::norm
