#include <bit>
#include <cstdint>
#include <cstring>

#include "emulator/machine/block.hpp"
#include "emulator/machine/wgmma_product.hpp"

// From a wgmma to its wait, an accumulator's value lives in the stack's shadow, and the register holds a NaN that is
// made from its address. A read of it spoils the result, and a write or a move shows as a changed register.
namespace haloconv::emulator {
namespace {

constexpr std::size_t kShadowFloats = Stack::kShadowDistance / sizeof(float);

using Words = u32 __attribute__((vector_size(16), aligned(4), may_alias));
using Floats = float __attribute__((vector_size(16), aligned(4), may_alias));

// Four neighbouring accumulators.
struct Quad {
  explicit Quad(float* at)
      : registers(reinterpret_cast<Words*>(at)),
        values(reinterpret_cast<Floats*>(at + kShadowFloats)),
        owners(reinterpret_cast<Words*>(at + 2 * kShadowFloats)),
        marks(((static_cast<u32>(reinterpret_cast<std::uintptr_t>(at) / 4) + Words{0, 1, 2, 3}) & 0xffff) | kInFlight) {
  }

  Words* registers;
  Floats* values;
  Words* owners;  // The latest product that writes each, or 0.
  Words marks;
};

template <class Mask>
bool any(Mask mask) {
  const auto halves = std::bit_cast<std::array<u64, 2>>(mask);
  return (halves[0] | halves[1]) != 0;
}

void take_over(const Quad& quad, const Thread& thread, int index) {
  const auto fresh = *quad.registers != quad.marks;
  if (any(fresh & (*quad.owners != 0))) {
    fault("accumulators {} to {} of this wgmma were changed before the wgmma_wait for an earlier one", index,
          index + 3);
  }
  const Words previous = reinterpret_cast<Words>(*quad.values);
  if (!thread.wgmma_fenced && any(fresh & (*quad.registers != previous))) {
    fault("no wgmma_fence stands between a change of accumulators and the wgmma that takes them");
  }
  *quad.values = reinterpret_cast<Floats>(fresh ? *quad.registers : previous);
  *quad.registers = quad.marks;
}

void hand_back(const Accumulation& accumulation) {
  for (int i = 0; i < accumulation.count; i += 4) {
    const Quad quad(accumulation.registers + i);
    const auto last = *quad.owners == accumulation.serial;
    if (!any(last)) continue;
    if (any(last & (*quad.registers != quad.marks))) {
      fault("accumulators {} to {} of a wgmma were changed before its wgmma_wait", i, i + 3);
    }
    *quad.registers = last ? reinterpret_cast<Words>(*quad.values) : *quad.registers;
    *quad.owners = last ? Words{} : *quad.owners;
  }
}

Product& product_numbered(Warpgroup& group, u32 serial) { return group.products[serial - 1 - group.retired]; }

void meet_as_warp(const char* instruction) {
  require_hopper(instruction);
  meet(instruction, nullptr, [](const LaneArguments&) { require_whole_warp("wgmma"); });
}

void finish_for_warp(Warpgroup& group, u32 serial) {
  Product& product = product_numbered(group, serial);
  if (++product.finished_warps < kGroupThreads / kLanes) return;
  for (const u32 chunk : product.chunks) block().shared.end_reading(chunk, SharedMemory::Reader::wgmma);
  group.products.pop_front();
  ++group.retired;
}

// Returns the product's number.
u32 issue(const float* d) {
  require_hopper("wgmma");
  Thread& thread = block().thread();
  const u32 serial = ++thread.products_issued;
  if (serial == 1 && !thread.wgmma_fenced) fault("no wgmma_fence comes before the first wgmma");
  if (!block().scheduler.stack().contains(d)) fault("wgmma: the accumulators are not registers");
  return serial;
}

bool is_new(const Warpgroup& group, u32 serial) { return serial > group.retired + group.products.size(); }

void take_share(const WgmmaShape& shape, float* d, u64 a, u64 b, u32 serial, bool accumulate) {
  Thread& thread = block().thread();
  Warpgroup& group = block().warpgroup();
  Product& product = product_numbered(group, serial);
  if (product.a != a || product.b != b || product.shape.columns != shape.columns) {
    fault("threads of one warpgroup disagree on a wgmma: descriptors {:#x}, {:#x} against {:#x}, {:#x}", a, b,
          product.a, product.b);
  }

  const int count = shape.columns / 2;
  const float* share = &product.values[thread_index() % kGroupThreads * count];
  for (int i = 0; i < count; i += 4) {
    const Quad quad(d + i);
    if (any(*quad.registers != quad.marks)) take_over(quad, thread, i);
    const Floats term = *reinterpret_cast<const Floats*>(share + i);
    *quad.values = accumulate ? *quad.values + term : term;
    *quad.owners = Words{} + serial;
  }
  thread.accumulations.add({d, count, serial});
  if (++product.issued < kGroupThreads) return;
  product.values = std::vector<float>();
  block().scheduler.wake(group.waiters);
}

}  // namespace

void wgmma_fence() {
  meet_as_warp("wgmma_fence");
  block().thread().wgmma_fenced = true;
}

void wgmma_commit() {
  require_hopper("wgmma_commit");
  block().thread().accumulations.commit();
}

void wgmma(const WgmmaShape& shape, float* d, u64 a, u64 b, bool accumulate) {
  const u32 serial = issue(d);
  Warpgroup& group = block().warpgroup();
  if (is_new(group, serial)) group.products.push_back(multiply(block().shared, shape, a, b));
  take_share(shape, d, a, b, serial, accumulate);
}

// The compiler, not the kernel, keeps the fragments' registers until the wait, so they are read at once.
void wgmma_from_registers(const WgmmaShape& shape, float* d, const u32* a, u64 b, bool accumulate) {
  struct Arguments {
    const WgmmaShape& shape;
    const u32* a;
    u64 b;
    u32 serial;
  } mine{shape, a, b, issue(d)};
  if (!block().thread().wgmma_fenced) fault("no wgmma_fence comes before a wgmma from registers");
  meet("wgmma", &mine, [](const LaneArguments& lanes) {
    require_whole_warp("wgmma");
    const Arguments& first = *static_cast<const Arguments*>(lanes[0]);
    std::array<const u32*, kLanes> fragments{};
    for (int lane = 0; lane < kLanes; ++lane) fragments[lane] = static_cast<const Arguments*>(lanes[lane])->a;
    Warpgroup& group = block().warpgroup();
    if (is_new(group, first.serial)) group.products.push_back({first.shape, 0, first.b});
    multiply_fragments(block().shared, fragments, thread_index() % kGroupThreads / kLanes,
                       product_numbered(group, first.serial));
  });
  take_share(shape, d, 0, b, mine.serial, accumulate);
}

void wgmma_wait(int pending) {
  meet_as_warp("wgmma_wait");
  Thread& thread = block().thread();
  Warpgroup& group = block().warpgroup();
  std::vector<Accumulation>& finished = thread.finished_accumulations;
  finished.clear();
  thread.accumulations.retire(pending, [&](const Accumulation& accumulation) { finished.push_back(accumulation); });
  thread.wgmma_fenced = false;
  if (finished.empty()) return;
  const u32 last = finished.back().serial;
  block().scheduler.wait_until(
      group.waiters, [&] { return last <= group.retired || product_numbered(group, last).issued == kGroupThreads; },
      [&] { return fmt::format("the rest of their warpgroup to issue its wgmma number {}", last); });
  for (const Accumulation& accumulation : finished) hand_back(accumulation);

  // The first lane through speaks for its warp.
  for (u32& done = block().warp().products_finished; done < last;) finish_for_warp(group, ++done);
}

}  // namespace haloconv::emulator
