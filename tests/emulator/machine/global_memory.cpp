#include "emulator/machine/global_memory.hpp"

#include <algorithm>
#include <cstdlib>

#include "emulator/machine/fault.hpp"

namespace haloconv::emulator {
namespace {

std::ptrdiff_t offset_in(const Region& region, const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(region.begin);
}

}  // namespace

GlobalMemory::GlobalMemory(const std::vector<Region>& regions) {
  for (const Region& region : regions) {
    if (region.begin == nullptr) continue;
    const std::size_t units = region.writable ? (region.bytes + kUnit - 1) / kUnit : 0;
    buffers_.push_back({region, std::vector<Serial>(units), std::vector<Serial>(units)});
  }
}

void GlobalMemory::begin_launch(bool starts_early) {
  // A launch that lets the next one go before its own wait passes its predecessor on.
  if (!released_before_wait_) unfinished_from_ = launch_from_;
  launch_from_ = block_ + 1;
  starts_early_ = starts_early && block_ > 0;  // A call's first launch never overtakes the caller's work.
  any_waited_ = released_before_wait_ = false;
}

void GlobalMemory::begin_block() {
  ++block_;
  waited_ = !starts_early_;
}

void GlobalMemory::end_launch() {
  if (starts_early_ && !any_waited_) fault("the launch starts early but never calls wait_for_previous_grid");
}

void GlobalMemory::note_release_of_next_grid() { released_before_wait_ |= !waited_; }

void GlobalMemory::note_wait_for_previous_grid() { waited_ = any_waited_ = true; }

GlobalMemory::Units GlobalMemory::locate(const char* access, const void* address, std::size_t bytes,
                                         std::size_t alignment) {
  for (Buffer& buffer : buffers_) {
    const std::size_t offset = offset_in(buffer.region, address);
    if (offset >= buffer.region.bytes || bytes > buffer.region.bytes - offset) continue;
    if ((reinterpret_cast<std::uintptr_t>(address) & (alignment - 1)) != 0) {
      fault("misaligned global {} at byte {} of {}: the address must be a multiple of {}", access, offset,
            buffer.region.name, alignment);
    }
    return {buffer, offset / kUnit, (offset + bytes) / kUnit};
  }
  report_stray(access, address, bytes);
}

void GlobalMemory::report_stray(const char* access, const void* address, std::size_t bytes) const {
  const auto nearest = std::ranges::min_element(buffers_, {}, [&](const Buffer& buffer) {
    const std::ptrdiff_t offset = offset_in(buffer.region, address);
    return std::min(std::abs(offset), std::abs(offset - static_cast<std::ptrdiff_t>(buffer.region.bytes)));
  });
  if (nearest == buffers_.end()) fault("global {} out of bounds: there is no buffer", access);
  fault("global {} out of bounds: {} bytes at byte {} of {}, which has {}", access, bytes,
        offset_in(nearest->region, address), nearest->region.name, nearest->region.bytes);
}

void GlobalMemory::check_read(const void* from, std::size_t bytes, std::size_t alignment, Path path) {
  const auto [buffer, first, end] = locate("read", from, bytes, alignment);
  if (!buffer.region.writable) return;
  for (std::size_t unit = first; unit < end; ++unit) {
    const Serial writer = buffer.writer[unit];
    const char* problem = nullptr;
    if (overlaps(writer) && path == Path::non_coherent)
      problem = "an overlapping launch writes, as if it were constant";
    if (may_still_run(writer)) problem = "the previous launch writes, before wait_for_previous_grid";
    if (writer >= launch_from_ && writer != block_) problem = "another block of this launch writes";
    if (writer == block_ && path != Path::coherent) problem = "this launch writes, as if it were constant";
    if (problem != nullptr) fault("read of byte {} of {}, which {}", unit * kUnit, buffer.region.name, problem);
    buffer.reader[unit] = block_;
  }
}

void GlobalMemory::check_write(void* to, std::size_t bytes, std::size_t alignment) {
  const auto [buffer, first, end] = locate("write", to, bytes, alignment);
  if (!buffer.region.writable) fault("write to byte {} of {}, which is read-only", first * kUnit, buffer.region.name);
  for (std::size_t unit = first; unit < end; ++unit) {
    const Serial reader = buffer.reader[unit];
    const char* problem = nullptr;
    if (may_still_run(reader) || may_still_run(buffer.writer[unit])) {
      problem = "the previous launch uses, before wait_for_previous_grid";
    }
    if (reader >= launch_from_ && reader != block_) problem = "another block of this launch reads";
    if (problem != nullptr) fault("write to byte {} of {}, which {}", unit * kUnit, buffer.region.name, problem);
    buffer.writer[unit] = block_;
  }
}

}  // namespace haloconv::emulator
