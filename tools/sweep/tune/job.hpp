#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sweep/capture/replay.hpp"
#include "sweep/run/worker.hpp"
#include "sweep/source/reader.hpp"
#include "sweep/tune/space.hpp"

namespace haloconv::sweep {

// A tuning job, from a T1 file.
class Job {
 public:
  using Reader = std::function<Contents(const Reading&)>;

  explicit Job(const std::string& path);

  const Value& t1() const { return t1_; }
  const Space& space() const { return space_; }
  const Value& kernel() const { return t1_.at("KernelSpecification"); }
  // The point of the parameters' defaults, if that is in the space.
  std::vector<std::size_t> default_points() const;

  std::vector<Buffer> buffers() const;
  Tolerance tolerance() const;
  Dim block(const Value& configuration) const;
  Launch launch(const Value& configuration) const;
  Compilation compilation(const Value& configuration, const DeviceFacts& device, const Reader& read) const;
  // The default one if that is allowed.
  Value first_configuration() const;
  const std::string& path() const { return path_; }
  std::string kernel_file() const;

  // Its arguments, buffers and expected outputs then come from the launch that was captured there.
  void take_capture(const std::string& folder, const Reader& read);

 private:
  std::string beside(const std::string& file) const;
  Kernel read_kernel(const Value& configuration, const Launch& launch, const Reader& read) const;
  Value names_with(Value configuration) const;
  std::int64_t largest_size(const Value& size) const;
  Buffer buffer_for(const Value& argument) const;
  Bytes pattern_of(const Value& source, const Buffer& buffer) const;
  Dim grid(Value names, const Dim& block) const;

  std::string path_;
  Value t1_;
  std::optional<Replay> replay_;
  Space space_;
};

}  // namespace haloconv::sweep
