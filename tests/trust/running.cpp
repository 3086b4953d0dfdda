#include "trust/running.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <future>

#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "cuda/program.hpp"
#include "support/exact.hpp"
#include "trust/card.hpp"

namespace haloconv::trust {
namespace {

// Of fixed size, for the signal handler.
struct Slot {
  std::atomic<bool> taken{false};
  std::array<char, 1024> line{};
};
std::array<Slot, 256> slots;

void report_and_end(int signal) {
  for (const Slot& slot : slots) {
    if (slot.taken && write(STDOUT_FILENO, slot.line.data(), std::strlen(slot.line.data())) < 0) break;
  }
  _exit(128 + signal);
}

void poison(const checking::Memory& memory, void* stream) {
  if (memory.size() > 0)
    cuda::check(cuda::driver().cuMemsetD8Async(memory.data(), 0xff, memory.size(), stream), "fill");
}

}  // namespace

std::size_t make_kernels(const std::vector<Specimen>& specimens) {
  const core::Gpu& gpu = cuda::gpu_at(0);
  return cuda::binaries_for(kernels_of(specimens, gpu), gpu.arch, cuda::driver().version).size();
}

void require_exact(const Specimen& specimen, const testing::Trial& trial) {
  const InFlight in_flight(to_text(specimen));
  if (card() == Card::idle) {
    Runner(specimen).result(nullptr);
    return;
  }
  const auto result = testing::is_exact(specimen.problem, testing::on_gpu(to_text(specimen.config)), trial);
  require(static_cast<bool>(result), "{}", result.message());
}

Runner::Runner(const Specimen& specimen) : Runner(specimen, cuda::gpu_at(0)) {}

Runner::Runner(const Specimen& specimen, const plan::Device& device)
    : specimen_(specimen),
      plan_(specimen.problem, {std::holds_alternative<core::Cpu>(device) ? plan::kCpuDevice : 0},
            plan::choice_of(specimen.problem, device, specimen.config)),
      workload_(specimen.problem, plan_.device(), plan_.choice().workspace_bytes, checking::Values::real, 1) {}

core::Arguments Runner::arguments(void* stream) const {
  core::Arguments arguments = workload_.on_device();
  arguments.stream = stream;
  return arguments;
}

std::string Runner::result(void* stream) const {
  const cuda::DeviceScope scope(0);
  const std::vector<core::Parameter> outputs = outputs_of(specimen_.problem);
  for (const core::Parameter& output : outputs) poison(workload_.output(output.role), stream);
  poison(workload_.workspace(), stream);
  plan_.run(arguments(stream));
  std::string bytes;
  for (const core::Parameter& output : outputs) {
    const checking::Memory& memory = workload_.output(output.role);
    bytes.append(memory.size(), '\0');
    cuda::copy_to_host(0, bytes.data() + bytes.size() - memory.size(), memory.data(), memory.size(), stream);
  }
  require(card() == Card::idle || bytes.find_first_not_of('\xff') != std::string::npos, "nothing was written for {}",
          to_text(specimen_));
  return bytes;
}

void Runner::require_intact_guards() const {
  require(workload_.output().guards_are_intact() && workload_.workspace().guards_are_intact(),
          "a guard zone was written for {}", to_text(specimen_));
}

void on_threads(std::size_t threads, std::size_t tasks, const std::function<void(std::size_t)>& body) {
  std::atomic<std::size_t> next{0};
  std::atomic<bool> failed{false};
  const auto work = [&] {
    try {
      for (std::size_t task = next++; task < tasks; task = next++) body(task);
    } catch (...) {
      next = tasks;
      if (!failed.exchange(true)) throw;
    }
  };
  std::vector<std::future<void>> workers(threads);
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
}

InFlight::InFlight(const std::string& text) {
  while (slots[slot_].taken.exchange(true)) slot_ = (slot_ + 1) % slots.size();
  std::snprintf(slots[slot_].line.data(), slots[slot_].line.size(), "still running: %.990s\n", text.c_str());
}

InFlight::~InFlight() { slots[slot_].taken = false; }

void InFlight::report_on_termination() { std::signal(SIGTERM, report_and_end); }

}  // namespace haloconv::trust
