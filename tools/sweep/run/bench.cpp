#include "sweep/run/bench.hpp"

#include <algorithm>
#include <cstring>

#include "core/error.hpp"
#include "sweep/base/arrays.hpp"

namespace haloconv::sweep {
namespace {

constexpr std::int64_t kGuardBytes = 256 << 10, kAlignment = 512;
// A slow kernel is timed precisely with fewer repeats.
constexpr double kMicrosecondsForEachRepeat = 500;

}  // namespace

std::string Bench::resolved(const Bytes& bytes) const {
  std::string data = bytes.data;
  for (const auto& [offset, buffer, displacement] : bytes.pointers) {
    const char* const address = live_ + offsets_[buffer] + buffers_[buffer].lead_bytes + displacement;
    std::memcpy(data.data() + offset, &address, sizeof address);
  }
  return data;
}

void Bench::repeat(Region region, Bytes pattern, Scalar scalar) {
  if (!pattern.file.empty()) pattern.data = read_array(pattern.file, scalar);
  auto done = std::min(static_cast<std::int64_t>(pattern.data.size()), region.bytes);
  device_.upload(region.start, resolved(pattern).substr(0, done));
  for (; done > 0 && done < region.bytes; done *= 2) {
    device_.copy(region.start + done, {region.start, std::min(done, region.bytes - done)});
  }
}

void Bench::prepare(std::vector<Buffer> buffers, Tolerance tolerance) {
  buffers_ = std::move(buffers);
  tolerance_ = tolerance;
  offsets_.clear();
  bytes_ = kGuardBytes;
  for (const Buffer& buffer : buffers_) {
    offsets_.push_back(bytes_);
    bytes_ += (buffer.bytes + kAlignment - 1) / kAlignment * kAlignment + kGuardBytes;
  }
  live_ = device_.reserve(Device::kLive, bytes_);
  initial_ = device_.reserve(Device::kCopies, 2 * bytes_);
  expected_ = initial_ + bytes_;
  // Guards differ from each other, so a copy from one to another shows, and they are harmless as indices.
  device_.fill({initial_, bytes_}, Scalar::u32, Fill::random, 255, 0);
  for (std::size_t at = 0; at < buffers_.size(); ++at) {
    const Buffer& buffer = buffers_[at];
    const auto offset =
        buffer.fill != Fill::index ? static_cast<std::int64_t>(at + 1) : -buffer.lead_bytes / size_of(buffer.scalar);
    if (buffer.fill == Fill::repeat) {
      repeat(in(initial_, at), buffer.pattern, buffer.scalar);
    } else if (buffer.fill != Fill::keep) {
      device_.fill(in(initial_, at), buffer.scalar, buffer.fill, buffer.largest, offset);
    }
    if (!buffer.expected.is_empty()) repeat(in(expected_, at), buffer.expected, buffer.scalar);
  }
}

void Bench::load(const Binary& binary) {
  device_.load(binary.cubin, binary.symbols[0]);
  symbols_.assign(buffers_.size(), {});
  for (std::size_t at = 0; at < buffers_.size(); ++at) {
    const auto name = std::ranges::find(binary.names, '&' + buffers_[at].symbol);
    if (name == binary.names.end()) continue;
    symbols_[at] = device_.symbol(binary.symbols[name - binary.names.begin()]);
    symbols_[at].bytes = std::min(symbols_[at].bytes, buffers_[at].bytes);
    if (buffers_[at].fill == Fill::keep) device_.copy(in(initial_, at).start, symbols_[at]);
  }
}

void Bench::copy_symbols(bool to_module) {
  for (std::size_t at = 0; at < buffers_.size(); ++at) {
    const Region symbol = symbols_[at];
    if (symbol.bytes == 0) continue;
    if (to_module) {
      device_.copy(symbol.start, {in(initial_, at).start, symbol.bytes});
    } else {
      device_.copy(in(live_, at).start, symbol);
    }
  }
}

void Bench::run_afresh(const Launch& launch) {
  device_.copy(live_, {initial_, bytes_});
  copy_symbols(true);
  device_.launch(launch);
  copy_symbols(false);
}

// A first reference has nothing to match but the expected values that were given, if any.
Outcome Bench::check(bool is_first_reference) {
  std::vector<Comparison> comparisons;
  std::vector<Outcome> complaints;
  for (std::size_t at = 0; at < buffers_.size(); ++at) {
    const std::int64_t start = offsets_[at], end = start + buffers_[at].bytes;
    // Each guard zone is shared by two buffers, and a stray write is laid to the nearer.
    const std::int64_t from = at == 0 ? 0 : start - kGuardBytes / 2;
    const std::int64_t to = at + 1 == buffers_.size() ? bytes_ : offsets_[at + 1] - kGuardBytes / 2;
    comparisons.push_back({{live_ + end, to - end}, initial_ + end});
    complaints.push_back({"out_of_bounds", "it wrote past the end of " + buffers_[at].name});
    comparisons.push_back({{live_ + from, start - from}, initial_ + from});
    complaints.push_back({"out_of_bounds", "it wrote before the start of " + buffers_[at].name});
  }
  for (std::size_t at = 0; at < buffers_.size(); ++at) {
    const Buffer& buffer = buffers_[at];
    const bool is_given = !buffer.expected.is_empty();
    if (!is_given && (is_first_reference || !buffer.is_compared)) continue;
    comparisons.push_back({in(live_, at), in(expected_, at).start, buffer.scalar, tolerance_});
    complaints.push_back(
        {"mismatch", buffer.name + " differs from the " + (is_given ? "expected values" : "reference launch's")});
  }
  const std::vector<int> differs = device_.differ(comparisons);
  const auto first = std::ranges::find(differs, 1);
  return first == differs.end() ? Outcome{"ok"} : complaints[first - differs.begin()];
}

Outcome Bench::adopt_as_reference(const Launch& launch) {
  if (Outcome outcome = check(true); outcome.status != "ok") return outcome;
  std::vector<Comparison> changes;
  for (std::size_t at = 0; at < buffers_.size(); ++at) {
    changes.push_back({in(live_, at), in(initial_, at).start});
    if (buffers_[at].expected.is_empty()) device_.copy(in(expected_, at).start, in(live_, at));
  }
  is_output_ = device_.differ(changes);
  if (std::ranges::count(is_output_, 1) == 0) return {"no_output", "it changed none of its buffers"};
  run_afresh(launch);
  Outcome again = check(false);
  if (again.status != "mismatch") return again;
  return {"unstable", "the same launch twice gave two results: " + again.detail};
}

Outcome Bench::attempt(Launch launch, bool is_reference, int repeats) {
  for (Bytes& argument : launch.arguments) {
    argument.data = resolved(argument);
    // The driver reads as much as the parameter takes, whatever a job file claims its type to be.
    argument.data.resize(argument.data.size() + 4096);
  }
  try {
    run_afresh(launch);
  } catch (const core::Error& error) {
    if (error.failure() != core::Failure::invalid_argument) throw;
    return {"rejected", error.what()};
  }
  Outcome outcome = is_reference ? adopt_as_reference(launch) : check(false);
  if (outcome.status != "ok") return outcome;
  double total = 0;
  for (int done = 0; done < repeats && total < repeats * kMicrosecondsForEachRepeat; ++done) {
    for (std::size_t at = 0; at < buffers_.size(); ++at) {
      if (is_output_[at] != 0) device_.copy(in(live_, at).start, in(initial_, at));
    }
    copy_symbols(true);
    total += outcome.microseconds.emplace_back(device_.time(launch));
  }
  return outcome;
}

}  // namespace haloconv::sweep
