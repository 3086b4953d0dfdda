#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cuda/recipe.hpp"
#include "emulator/source_tree.hpp"

// Small kernels that are no part of the library, run on words of input.
namespace haloconv::emulator {

using Words = std::vector<std::uint32_t>;

// `text` defines the kernel template `name`, and may include the library's kernel headers.
cuda::Kernel kernel_from_text(const std::string& name, const std::string& text);

// Of the kernel template `name` in probes/`file`.
template <class Params>
cuda::Launch launch_of(const char* name, const char* file, int threads, core::Index shared_bytes,
                       const Params& params) {
  cuda::Launch launch{.kernel = kernel_from_text(name, read_text(source_root() / "tests/emulator/probes" / file)),
                      .threads = threads,
                      .shared_bytes = shared_bytes};
  launch.set_params(params);
  return launch;
}

// Fails the running test if NVRTC refuses the kernel, and skips it if there is no NVRTC.
void expect_to_compile(const cuda::Kernel& kernel);

// The input is the launches' image. The output starts as all ones.
Words run_emulated(const std::vector<cuda::Launch>& launches, const Words& input, std::size_t output_words,
                   int arch = 90, std::uint64_t seed = 1);
Words run_on_gpu(const std::vector<cuda::Launch>& launches, const Words& input, std::size_t output_words);

}  // namespace haloconv::emulator
