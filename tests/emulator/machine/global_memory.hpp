#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "emulator/emulator.hpp"

namespace haloconv::emulator {

// Checks accesses against the buffers of a run, and against what other blocks and launches have written.
class GlobalMemory {
 public:
  explicit GlobalMemory(const std::vector<Region>& regions);

  void begin_launch(bool starts_early);
  void begin_block();
  void end_launch();
  void note_release_of_next_grid();
  void note_wait_for_previous_grid();
  bool has_waited() const { return waited_; }

  // TMA does not see this launch's stores. `ld.global.nc` needs memory that is constant from the launch's very start.
  enum class Path { coherent, tma, non_coherent };
  void check_read(const void* from, std::size_t bytes, std::size_t alignment, Path path);
  void check_write(void* to, std::size_t bytes, std::size_t alignment);

 private:
  // Blocks are numbered from 1 through all launches of a run.
  using Serial = std::uint32_t;
  static constexpr std::size_t kUnit = 2;

  struct Buffer {
    Region region;
    std::vector<Serial> writer, reader;  // The last of each unit, if the buffer is writable.
  };
  struct Units {
    Buffer& buffer;
    std::size_t first, end;
  };
  Units locate(const char* access, const void* address, std::size_t bytes, std::size_t alignment);
  [[noreturn]] void report_stray(const char* access, const void* address, std::size_t bytes) const;
  bool overlaps(Serial block) const { return starts_early_ && block >= unfinished_from_ && block < launch_from_; }
  bool may_still_run(Serial block) const { return !waited_ && overlaps(block); }

  std::vector<Buffer> buffers_;
  Serial block_ = 0, launch_from_ = 0;
  Serial unfinished_from_ = 0;  // The first block that an early launch may overlap.
  bool starts_early_ = false, waited_ = true, any_waited_ = false, released_before_wait_ = false;
};

}  // namespace haloconv::emulator
