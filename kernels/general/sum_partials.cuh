#pragma once

#include "common/blend.cuh"
#include "common/team_sum.cuh"
#include "general/indexing.cuh"

namespace haloconv::kernels::general {

// Ends a split reduction: adds scratch[partial][element] in a fixed order, and writes the output. Spec: T.
template <class Spec>
struct SumPartials {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = SumPartialsParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 4;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Member member(p.teams);
    const i64 number = i64(ptx::block_index()) * p.teams.count + member.team;
    const bool wanted = number < p.output.count;
    const Element output = locate(wanted ? number : 0, p.output);
    const Sum* partials = static_cast<const Sum*>(operands.scratch);
    ptx::wait_for_previous_grid();

    Sum sum = 0;
#pragma unroll 8
    for (i64 i = member.rank; i < (wanted ? p.partials : 0); i += p.teams.size) {
      sum += ptx::load_global<Sum>(partials + i * p.output.count + number);
    }
    sum = team_sum(sum, p.teams, member);
    if (!wanted || member.rank != 0) return;
    const Blend<T> blend(operands);
    blend.store(static_cast<T*>(operands.output) + output.offset, sum, blend.bias(output.at[1]));
  }
};

}  // namespace haloconv::kernels::general
