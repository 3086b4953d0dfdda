#pragma once

#include <functional>
#include <string>

#include "checking/workload.hpp"
#include "plan/plan.hpp"
#include "support/target.hpp"
#include "trust/specimens.hpp"

namespace haloconv::trust {

// Compiles or loads them on all cores, and returns how many there are.
std::size_t make_kernels(const std::vector<Specimen>& specimens);

// Throws unless the result equals the reference. On an idle card there is no result, and it only has to launch.
void require_exact(const Specimen& specimen, const testing::Trial& trial = {});

// A plan with seeded real values to run on.
class Runner {
 public:
  explicit Runner(const Specimen& specimen);
  // On the CPU, or on the card as if it were this GPU.
  Runner(const Specimen& specimen, const plan::Device& device);

  const plan::Plan& plan() const { return plan_; }
  core::Arguments arguments(void* stream) const;
  // Poisons the output and the workspace, runs, and returns the output's bytes. It waits for that stream alone.
  std::string result(void* stream) const;
  void require_intact_guards() const;

 private:
  Specimen specimen_;
  plan::Plan plan_;
  checking::Workload workload_;
};

// Calls body(0) to body(tasks - 1) on that many threads. After a failure no task is begun, and the first is thrown.
void on_threads(std::size_t threads, std::size_t tasks, const std::function<void(std::size_t)>& body);

// While it lives, its text is printed if the program is told to end, as after a timeout.
class InFlight {
 public:
  explicit InFlight(const std::string& text);
  ~InFlight();
  InFlight(const InFlight&) = delete;
  InFlight& operator=(const InFlight&) = delete;

  static void report_on_termination();

 private:
  std::size_t slot_ = 0;
};

}  // namespace haloconv::trust
