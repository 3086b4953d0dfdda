#pragma once

#include <string>
#include <vector>

#include "sweep/run/device.hpp"

namespace haloconv::sweep {

struct Binary {
  std::string error;  // The compiler's first complaint. If there is one, the rest is empty.
  std::string cubin, ptx;
  std::vector<std::string> names;    // The kernel's, then those of its variables.
  std::vector<std::string> symbols;  // For each name.
  void fields(auto& visit) { visit(error, cubin, ptx, names, symbols); }
};

struct Outcome {
  std::string status;  // One of the words in docs/sweep.md.
  std::string detail;
  std::vector<double> microseconds;
  void fields(auto& visit) { visit(status, detail, microseconds); }
};

// A set of buffers between guard zones, with a copy of their first contents and of the reference launch's output.
class Bench {
 public:
  explicit Bench(Device& device) : device_(device) {}

  void prepare(std::vector<Buffer> buffers, Tolerance tolerance);
  void load(const Binary& binary);
  // Checks a launch, then times it up to `repeats` times. A reference must write something, and agree with itself.
  Outcome attempt(Launch launch, bool is_reference, int repeats);

 private:
  Region in(char* zone, std::size_t buffer) const { return {zone + offsets_[buffer], buffers_[buffer].bytes}; }
  std::string resolved(const Bytes& bytes) const;
  void repeat(Region region, Bytes pattern, Scalar scalar);
  void copy_symbols(bool to_module);
  void run_afresh(const Launch& launch);
  Outcome check(bool is_first_reference);
  Outcome adopt_as_reference(const Launch& launch);

  Device& device_;
  std::vector<Buffer> buffers_;
  std::vector<std::int64_t> offsets_;
  std::vector<Region> symbols_;  // For each buffer; empty if it has none.
  std::vector<int> is_output_;
  Tolerance tolerance_;
  std::int64_t bytes_ = 0;
  char *live_ = nullptr, *initial_ = nullptr, *expected_ = nullptr;
};

}  // namespace haloconv::sweep
