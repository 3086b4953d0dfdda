#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include "sweep/report/summary.hpp"

namespace haloconv::sweep {
namespace {

constexpr std::size_t kMostPlots = 300;
constexpr double kWidth = 760, kHeight = 190, kLeft = 44, kTop = 24, kBottom = 28;
constexpr std::array kColours = {"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555"};

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Block sizes</title><style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem .6rem; border-bottom: 1px solid #ddd }
td:first-child { overflow-wrap: anywhere; min-width: 16rem }
small { color: #555 } svg { width: 100%; font-size: 10px } line { stroke: #ddd }
</style></head><body><h1>Block sizes</h1>
)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : text)
    html +=
        std::string_view("&<>\"'").find(c) == std::string_view::npos ? std::string(1, c) : fmt::format("&#{};", int{c});
  return html;
}

// Columns with labels, under a scale from 0 to `top`.
class Plot {
 public:
  Plot(std::string_view title, const std::vector<std::string>& labels, double top, std::string_view unit)
      : step_((kWidth - kLeft) / static_cast<double>(labels.size())), top_(top) {
    svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">)", kWidth, kHeight, escaped(title));
    for (int quarter = 0; quarter <= 4; ++quarter) {
      const double value = top * quarter / 4;
      svg += fmt::format(
          R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{3}" y="{4:.1f}" text-anchor="end">{5:.0f}{6}</text>)",
          kLeft, kWidth, y(value), kLeft - 6, y(value) + 3, value, unit);
    }
    for (std::size_t column = 0; column < labels.size(); ++column) {
      svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x(column), kHeight - 12,
                         labels[column]);
    }
  }

  double x(std::size_t column) const { return kLeft + step_ * (static_cast<double>(column) + 0.5); }
  double y(double value) const { return kHeight - kBottom - (kHeight - kBottom - kTop) * value / top_; }
  double step() const { return step_; }

  std::string svg;

 private:
  double step_, top_;
};

std::string histogram(const std::vector<double>& gains) {
  constexpr std::size_t bins = 11;
  std::array<double, bins> shares{};
  for (const double gain : gains) {
    shares[static_cast<std::size_t>(std::min(gain / 0.05, bins - 1.0))] += 100 / static_cast<double>(gains.size());
  }
  std::vector<std::string> labels;
  for (std::size_t bin = 0; bin + 1 < bins; ++bin) labels.push_back(fmt::format("{}–{}%", 5 * bin, 5 * bin + 5));
  labels.emplace_back("more");
  Plot plot("Share of cases by gain", labels, 20 * std::ceil(std::ranges::max(shares) / 20 - 1e-9), "%");
  for (std::size_t bin = 0; bin < bins; ++bin) {
    plot.svg += fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}"/>)",
                            plot.x(bin) - 0.4 * plot.step(), plot.y(shares[bin]), 0.8 * plot.step(),
                            plot.y(0) - plot.y(shares[bin]), kColours[0]);
  }
  return "<h2>Share of cases by the best block's gain over 1024 threads</h2>" + plot.svg + "</svg>\n";
}

std::string speed_plot(const Verdict& verdict) {
  std::set<std::pair<std::int64_t, Dim>> blocks;  // Flat blocks first.
  for (const Case* measured : verdict.cases) {
    for (const Row& row : measured->rows) blocks.emplace(row.block[1], row.block);
  }
  std::vector<std::string> labels;
  labels.reserve(blocks.size());
  for (const auto& [height, block] : blocks) labels.push_back(text_of(block));
  Plot plot("Speed by block size", labels, 100, "%");
  std::size_t series = 0;
  for (const Case* measured : verdict.cases) {
    if (measured->best() == nullptr) continue;
    const char* const colour = kColours[series % kColours.size()];
    plot.svg += fmt::format(R"(<text x="{}" y="12" fill="{}">● size {}</text>)",
                            kLeft + 80 * static_cast<double>(series++), colour, measured->side);
    std::string path;
    std::size_t column = 0;
    bool is_joined = false;
    for (const auto& [height, block] : blocks) {
      const Row* row = measured->row(block);
      const double x = plot.x(column++);
      const bool was_joined = std::exchange(is_joined, row != nullptr && row->is_ok());
      if (!is_joined) continue;
      const double y = plot.y(100 * measured->best()->microseconds() / row->microseconds());
      path += fmt::format("{}{:.0f} {:.1f}", was_joined ? 'L' : 'M', x, y);
      plot.svg += fmt::format(R"(<circle cx="{:.0f}" cy="{:.1f}" r="2.5" fill="{}"><title>{:.2f} µs</title></circle>)",
                              x, y, colour, row->microseconds());
    }
    plot.svg += fmt::format(R"(<path d="{}" fill="none" stroke="{}"/>)", path, colour);
  }
  return plot.svg + "</svg>\n";
}

std::string table_row(const Verdict& verdict, std::size_t index, bool is_plotted) {
  const Case& about = verdict.about();
  const std::string name =
      is_plotted ? fmt::format(R"(<a href="#k{}">{}</a>)", index, escaped(about.name)) : escaped(about.name);
  std::string html = fmt::format("<tr><td>{}<br><small>{}:{}</small></td>", name, escaped(about.file), about.line);
  if (verdict.status != "ok") return html + fmt::format("<td colspan=\"4\">{}</td></tr>\n", escaped(verdict.status));
  html += fmt::format("<td>{}</td><td>{}", text_of(verdict.best), percent_text(verdict.gain_over_users));
  if (about.users_block) html += fmt::format("&nbsp;<small>{}</small>", text_of(*about.users_block));
  html += "</td><td>";
  for (const auto& [block, gain] : verdict.gains_over_usual)
    html += fmt::format("{}&nbsp;<small>{}</small><br>", percent_text(gain), text_of(block));
  html += "</td><td>";
  for (const std::string& finding : verdict.findings) html += escaped(finding) + "<br>";
  return html + "</td></tr>\n";
}

}  // namespace

std::string summary_as_html(const Summary& summary) {
  std::string html = kHead + ("<p>" + escaped(summary.statistics_text())) + "</p>\n", plots;
  if (!summary.gains_over_1024.empty()) html += histogram(summary.gains_over_1024);
  html +=
      "<h2>Kernels</h2><table><tr><th>Kernel</th><th>Best block</th><th>Gain over yours</th>"
      "<th>Gain over the usual</th><th>Findings</th></tr>\n";
  std::size_t plotted = 0;
  for (const Verdict& verdict : summary.kernels) {
    const bool is_plotted = verdict.status == "ok" && plotted < kMostPlots;
    html += table_row(verdict, plotted, is_plotted);
    if (is_plotted)
      plots += fmt::format("<h3 id=\"k{}\">{}</h3>{}", plotted++, escaped(verdict.about().name), speed_plot(verdict));
  }
  html += "</table><h2>Speed by block size, as a share of the best</h2><p>A block with no point failed its check.";
  if (plotted == kMostPlots) html += fmt::format(" Only the first {} kernels are plotted.", kMostPlots);
  return html + "</p>\n" + plots + "</body></html>\n";
}

}  // namespace haloconv::sweep
