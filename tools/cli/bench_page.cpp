#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "cli/measurement.hpp"
#include "core/text.hpp"

namespace haloconv::cli {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>haloconv bench</title>
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem; }
svg { width: 100%; height: auto; font-size: 13px; }
svg text { fill: currentColor; }
.grid { stroke: #8884; }
.roof { fill: none; stroke: currentColor; stroke-width: 1.5; }
.f { --colour: #0072b2; } .d { --colour: #e69f00; } .w { --colour: #009e73; } .b { --colour: #cc79a7; }
circle { fill: var(--colour); fill-opacity: .8; }
.key::before { content: "\25cf "; color: var(--colour); margin: 0 .2em 0 .8em; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .5rem; text-align: right; border-bottom: 1px solid #8884; }
th { white-space: nowrap; }
.text { text-align: left; } td:first-child { overflow-wrap: anywhere; }
.track { position: relative; width: 25%; }
.bar { height: .8rem; background: var(--colour, #888); }
.one { position: absolute; top: 0; bottom: 0; border-left: 1px solid; }
</style>
</head>
<body>
)";

std::string escaped(std::string_view text) {
  std::string result;
  for (const char character : text) {
    const bool special = std::string_view("&<>\"'").find(character) != std::string_view::npos;
    result += special ? fmt::format("&#{};", int{character}) : std::string(1, character);
  }
  return result;
}

// A logarithmic axis over whole decades.
struct Axis {
  double first_pixel, last_pixel;
  int low = std::numeric_limits<int>::max(), high = std::numeric_limits<int>::min();

  void include(double value) {
    low = std::min(low, static_cast<int>(std::floor(std::log10(value))));
    high = std::max(high, static_cast<int>(std::floor(std::log10(value * 1.2))) + 1);
  }
  double pixel(double value) const {
    return first_pixel + (last_pixel - first_pixel) * (std::log10(value) - low) / (high - low);
  }
};

// In TFLOP/s, or GFLOP/s for a slow device, against FLOPs per byte.
class Roofline {
 public:
  Roofline(const std::vector<Measurement>& rows, const Roof& roof)
      : bandwidth_(roof.bytes_per_second()), unit_(roof.flops_per_second(core::DType::f16) >= 1e13 ? 1e12 : 1e9) {
    for (const Measurement& row : rows) {
      if (row.flops_per_second() == 0) continue;
      const core::DType dtype = dtype_of(row.subject.problem, core::Tensor::x);
      const double peak = roof.flops_per_second(dtype);
      points_.push_back(&row);
      ceilings_[peak][dtype] = name(dtype);
      x_.include(intensity(row));
      y_.include(row.flops_per_second() / unit_);
      y_.include(peak / unit_);
      if (bandwidth_) x_.include(peak / *bandwidth_);
    }
  }

  std::string html() const {
    if (points_.empty()) return "<p>No row does any arithmetic.</p>\n";
    return fmt::format(R"(<svg viewBox="0 0 900 440" role="img" aria-label="Roofline plot">{}{}{}</svg>)", grid(),
                       roofs(), points());
  }

 private:
  static double intensity(const Measurement& row) {
    return core::flops(row.subject.problem) / tensor_bytes(row.subject.problem);
  }

  std::string grid() const {
    std::string svg;
    for (int decade = x_.low; decade <= x_.high; ++decade) {
      svg += fmt::format(
          R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="408" text-anchor="middle">{3:g}</text>)",
          x_.pixel(std::pow(10, decade)), y_.first_pixel, y_.last_pixel, std::pow(10, decade));
    }
    for (int decade = y_.low; decade <= y_.high; ++decade) {
      svg += fmt::format(
          R"(<path class="grid" d="M{1} {0:.1f}H{2}"/><text x="62" y="{0:.1f}" dy="4" text-anchor="end">{3:g}</text>)",
          y_.pixel(std::pow(10, decade)), x_.first_pixel, x_.last_pixel, std::pow(10, decade));
    }
    return svg +
           fmt::format(R"svg(<text x="470" y="432" text-anchor="middle">FLOPs per byte of tensors</text>)svg"
                       R"svg(<text transform="translate(14 205) rotate(-90)" text-anchor="middle">{}FLOP/s</text>)svg",
                       unit_ == 1e12 ? "T" : "G");
  }

  std::string roofs() const {
    std::string svg;
    for (const auto& [peak, dtypes] : ceilings_) {
      const double top = y_.pixel(peak / unit_);
      std::string start = fmt::format("{} {:.1f}", x_.first_pixel, top), label;
      if (bandwidth_) {
        const double leftmost = std::max(std::pow(10, x_.low), std::pow(10, y_.low) * unit_ / *bandwidth_);
        start = fmt::format("{:.1f} {:.1f}L{:.1f} {:.1f}", x_.pixel(leftmost), y_.pixel(leftmost * *bandwidth_ / unit_),
                            x_.pixel(peak / *bandwidth_), top);
      }
      for (const auto& [dtype, text] : dtypes) label += fmt::format("{}{}", label.empty() ? "" : ", ", text);
      svg += fmt::format(
          R"(<path class="roof" d="M{0}H{1}"/><text x="{1}" y="{2:.1f}" dx="-4" dy="-5" text-anchor="end">{3}: {4:.0f}</text>)",
          start, x_.last_pixel, top, label, peak / unit_);
    }
    return svg;
  }

  std::string points() const {
    std::string svg;
    for (const Measurement* row : points_) {
      const double rate = row->flops_per_second() / unit_;
      svg += fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="4.5"><title>{}: {:.1f}</title></circle>)"
                         "\n",
                         letter(row->subject.problem.pass), x_.pixel(intensity(*row)), y_.pixel(rate),
                         escaped(row->subject.label()), rate);
    }
    return svg;
  }

  std::optional<double> bandwidth_;
  double unit_;
  Axis x_{70, 870}, y_{390, 20};
  std::vector<const Measurement*> points_;
  std::map<double, std::map<core::DType, std::string_view>> ceilings_;
};

// Bars show the speed-up over cuDNN if it was timed, and otherwise the share of the roof.
class Bars {
 public:
  explicit Bars(const std::vector<Measurement>& rows) {
    for (const Measurement& row : rows) with_peer_ |= row.speedup().has_value();
    for (const Measurement& row : rows) full_ = std::max(full_, value(row.over_floor(), row.speedup()).value_or(0));
  }

  std::string header() const {
    return fmt::format(R"(<th>{}</th><th></th>)", with_peer_ ? "speed-up over cuDNN" : "share of the roof");
  }

  std::string cells(std::optional<double> over_floor, std::optional<double> speedup) const {
    const auto length = value(over_floor, speedup);
    if (!length) return "<td></td><td></td>";
    return fmt::format(R"(<td>{}</td><td class="track"><div class="bar" style="width:{:.1f}%"></div>)"
                       R"html(<div class="one" style="left:calc(.5rem + (100% - 1rem) * {:.3f})"></div></td>)html",
                       with_peer_ ? fmt::format("{:.2f}&times;", *length) : fmt::format("{:.0f}%", 100 * *length),
                       100 * *length / full_, 1 / full_);
  }

 private:
  std::optional<double> value(std::optional<double> over_floor, std::optional<double> speedup) const {
    return with_peer_ ? speedup : over_floor ? std::optional(1 / *over_floor) : std::nullopt;
  }

  bool with_peer_ = false;
  double full_ = 1;
};

}  // namespace

std::string bench_page(const std::vector<Measurement>& rows, const Roof& roof, const std::string& device) {
  std::string page(kHead);
  page += fmt::format("<h1>haloconv on {}</h1>\n<h2>Roofline</h2>\n", escaped(device));
  page +=
      R"(<p>Each point is one pass of one layer; lines are the hardware's limits.<br><span class="key f">forward</span>)"
      R"(<span class="key d">data gradient</span><span class="key w">weight gradient</span>)"
      R"(<span class="key b">bias gradient</span></p>)";
  page += Roofline(rows, roof).html();

  const Bars bars(rows);
  page += fmt::format(R"(<h2>Geometric means</h2><table><tr><th class="text">class</th><th>passes</th>{}</tr>)",
                      bars.header());
  for (const Summary& each : summarise(rows)) {
    page += fmt::format(R"(<tr><td class="text">{}</td><td>{}</td>{}</tr>)"
                        "\n",
                        escaped(each.category), each.rows, bars.cells(each.over_floor, each.speedup));
  }
  page += fmt::format(
      R"(</table><h2>Layers</h2><table><tr><th class="text">layer</th><th>pass</th><th class="text">family</th>)"
      "<th>&micro;s</th><th>floor &micro;s</th><th>workspace</th>{}</tr>\n",
      bars.header());
  for (const Measurement& row : rows) {
    page += fmt::format(R"(<tr class="{0}" title="{1}"><td class="text">{2}</td><td>{0}</td><td class="text">{3}</td>)"
                        "<td>{4:.1f}</td><td>{5:.1f}</td><td>{6}</td>{7}</tr>\n",
                        letter(row.subject.problem.pass), escaped(to_text(row.subject.problem)),
                        escaped(row.subject.label()), escaped(row.choice.config.family), row.us, row.floor_us,
                        core::readable_bytes(row.choice.workspace_bytes), bars.cells(row.over_floor(), row.speedup()));
  }
  return page + "</table>\n</body>\n</html>\n";
}

}  // namespace haloconv::cli
