#include "plan/foresight.hpp"

#include <algorithm>
#include <map>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "core/text.hpp"

namespace haloconv::plan {
namespace {

using core::Problem;

std::vector<Problem> parsed(std::string_view layers, const Problem& like) {
  const std::string large = core::join_sizes(std::vector<core::Index>(like.rank, 1 << 10));
  std::vector<Problem> problems;
  for (const std::string_view line : core::split(layers, '\n')) {
    try {
      Problem& problem = problems.emplace_back(core::parse_problem(fmt::format("{} n=1 input={}", line, large)));
      problem.n = like.n, problem.dtype = like.dtype, problem.layout = like.layout, problem.math = like.math;
    } catch (const core::Error&) {  // NOLINT(bugprone-empty-catch): such as a layer of another rank.
    }
  }
  return problems;
}

}  // namespace

// Networks change their width where they change their resolution, so tensors of one width have one size.
std::vector<Problem> foresee(const Problem& current, std::string_view layers) {
  std::vector<Problem> problems = parsed(layers, current), foreseen;
  std::ranges::rotate(problems, std::ranges::find_if(problems, [&](const Problem& each) {
                        return each.c == current.c && each.k == current.k && each.filter == current.filter;
                      }));
  core::Axes latest = current.input;
  std::map<core::Index, core::Axes> size_by_width;
  for (Problem& problem : problems) {
    // After a skip connection, a filter narrows two tensors of its output's width.
    const bool follows_join =
        problem.c == 2 * problem.k && core::product(problem.stride) == 1 && core::product(problem.filter) > 1;
    auto known = size_by_width.find(follows_join ? problem.k : problem.c);
    if (known == size_by_width.end()) known = size_by_width.find(follows_join ? problem.c : problem.k);
    problem.input = known != size_by_width.end() ? known->second : latest;
    try {
      validate(problem);
    } catch (const core::Error&) {
      continue;
    }
    // With no stride, a layer that seems to shrink its input has mostly had it padded.
    latest = core::product(problem.stride) == 1 ? problem.input : output_size(problem);
    size_by_width[problem.k] = latest;
    if (std::ranges::count(foreseen, problem) == 0) foreseen.push_back(problem);
  }
  return foreseen;
}

}  // namespace haloconv::plan
