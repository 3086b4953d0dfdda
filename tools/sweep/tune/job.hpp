#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sweep/run/worker.hpp"
#include "sweep/tune/space.hpp"

namespace haloconv::sweep {

// A tuning job, from a T1 file.
class Job {
 public:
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
  Compilation compilation(const Value& configuration, const DeviceFacts& device) const;

 private:
  std::string beside(const std::string& file) const;
  std::string kernel_file() const;
  Value names_with(Value configuration) const;
  std::int64_t largest_size(const Value& size) const;
  Buffer buffer_for(const Value& argument) const;
  Bytes pattern_of(const Value& source, const Buffer& buffer) const;
  Dim grid(Value names, const Dim& block) const;

  std::string path_;
  Value t1_;
  Space space_;
};

}  // namespace haloconv::sweep
