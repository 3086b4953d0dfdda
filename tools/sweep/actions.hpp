#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sweep/capture/capture.hpp"
#include "sweep/run/sweep.hpp"
#include "sweep/tune/tune.hpp"

// What each subcommand does, apart from reading its flags. Each gives its exit status.
namespace haloconv::sweep {

struct Flags {
  TreeOptions tree;
  WorkerOptions workers;
  SweepOptions sweep;
  TuneOptions tune;
  CaptureOptions capture;
  std::string spec, arch = "sm_90", device = "auto", shard;
  std::vector<std::string> blocks, results;
  std::string output, csv, t4, dataset, html, model, written_spec;
  std::int64_t side = 1920;  // Most blocks divide it.
  bool json = false;
};

int scan_action(Flags& flags);
int run_action(Flags& flags);
int tune_action(Flags& flags);
int capture_action(Flags& flags);
int merge_action(Flags& flags);
int report_action(Flags& flags);
int predict_action(Flags& flags);

}  // namespace haloconv::sweep
