#include "sweep/run/session.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "sweep/run/wire.hpp"

namespace haloconv::sweep {
namespace {

constexpr double kSecondsForSetup = 120;

std::string reason_for(const WorkerLost& lost, const WorkerOptions& options) {
  return lost.timed_out ? fmt::format("the compiler took more than {} s", options.compile_limit)
                        : "the compiler crashed";
}

}  // namespace

Compiler::~Compiler() {
  worker_.reset();
  std::error_code ignored;
  if (!header_folder_.empty()) std::filesystem::remove_all(header_folder_, ignored);
}

const std::string& Compiler::header_folder() {
  if (!header_folder_.empty()) return header_folder_;
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "haloconv-headers-XXXXXX";
  if (!error && mkdtemp(name.data()) != nullptr) header_folder_ = name;
  return header_folder_;
}

std::string Compiler::ask(const WorkerOptions& options, const std::string& request) {
  try {
    if (!worker_) worker_ = std::make_unique<WorkerProcess>(options.command);
    worker_->send(request);
    return worker_->receive(options.compile_limit);
  } catch (const WorkerLost&) {
    worker_.reset();
    throw;
  }
}

Binary Compiler::compile(const WorkerOptions& options, const Compilation& compilation) {
  try {
    return Unpacker(ask(options, pack(Request::compile, compilation))).next<Binary>();
  } catch (const WorkerLost& lost) {
    return {reason_for(lost, options)};
  }
}

Contents Compiler::read(const WorkerOptions& options, const Reading& reading) {
  try {
    return Unpacker(ask(options, pack(Request::read, reading))).next<Contents>();
  } catch (const WorkerLost& lost) {
    core::refuse("does not parse: {}", reason_for(lost, options));
  }
}

Session::Session(WorkerOptions options) : options_(std::move(options)) { connect(); }

std::unique_ptr<WorkerProcess> Session::start_worker() const {
  auto worker = std::make_unique<WorkerProcess>(options_.command);
  worker->send(pack(Request::open, options_.ordinal));
  return worker;
}

void Session::connect() {
  // A spare cannot open a GPU in exclusive mode while another worker has it, so a failure gets a second try.
  for (int tries_left = spare_ ? 2 : 1; !worker_; --tries_left) {
    try {
      std::unique_ptr<WorkerProcess> worker = spare_ ? std::move(spare_) : start_worker();
      facts_ = Unpacker(worker->receive(kSecondsForSetup)).next<DeviceFacts>();
      worker_ = std::move(worker);
      if (workers_lost_ > 0) spare_ = start_worker();
    } catch (const WorkerLost&) {
      if (tries_left == 1 && !worker_)
        core::fail(core::Failure::unavailable, "the worker process did not open the GPU");
    } catch (const core::Error&) {
      if (tries_left == 1) throw;
    }
  }
}

void Session::begin(std::vector<Buffer> buffers, Tolerance tolerance) {
  buffers_ = std::move(buffers);
  tolerance_ = tolerance;
  reference_.reset();
  is_prepared_ = false;
}

Outcome Session::ask(const std::shared_ptr<const Binary>& binary, const Launch& launch, bool is_reference,
                     int repeats) {
  if (binary != loaded_) {
    loaded_.reset();
    worker_->send(pack(Request::load, *binary));
    worker_->receive(kSecondsForSetup);
    loaded_ = binary;
  }
  worker_->send(pack(Request::attempt, is_reference, repeats, launch));
  return Unpacker(worker_->receive(options_.time_limit)).next<Outcome>();
}

Outcome Session::lose_worker(std::string status, std::string detail) {
  worker_.reset();
  is_prepared_ = false;
  ++workers_lost_;
  return {std::move(status), std::move(detail)};
}

Outcome Session::attempt(const std::shared_ptr<const Binary>& binary, const Launch& launch) {
  connect();
  try {
    if (!is_prepared_) {
      worker_->send(pack(Request::prepare, tolerance_, buffers_));
      worker_->receive(kSecondsForSetup);
      loaded_.reset();
      if (reference_ && ask(reference_->binary, reference_->launch, true, 0).status != "ok") {
        return {"unstable", "the reference launch failed when it was made again"};
      }
      is_prepared_ = true;
    }
    Outcome outcome = ask(binary, launch, !reference_, options_.repeats);
    if (!reference_ && outcome.status == "ok") reference_ = {binary, launch};
    return outcome;
  } catch (const WorkerLost& lost) {
    if (!lost.timed_out) return lose_worker("fault", "the worker process died");
    return lose_worker("timeout", fmt::format("it ran for more than {} s", options_.time_limit));
  } catch (const core::Error& error) {
    if (error.failure() == core::Failure::out_of_memory) return {"rejected", error.what()};
    return lose_worker("fault", error.what());
  }
}

double median_of(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace haloconv::sweep
