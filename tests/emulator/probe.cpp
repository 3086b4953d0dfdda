#include "emulator/probe.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "core/device.hpp"
#include "cuda/compiler.hpp"
#include "cuda/gpu.hpp"
#include "cuda/program.hpp"
#include "cuda/unavailable.hpp"
#include "emulator/emulator.hpp"

namespace haloconv::emulator {

cuda::Kernel kernel_from_text(const std::string& name, const std::string& text) {
  // The library compiles only the headers that it embeds, so the text travels in the place of the constants:
  // it closes their struct and namespace, and opens another pair for the rest of the source to close.
  const std::string spec =
      fmt::format("}};\n}}\n#line 1 \"{}.cuh\"\n{}\nnamespace haloconv::kernels {{\nstruct End {{\n", name, text);
  return {"common/entry.cuh", name, spec};
}

void expect_to_compile(const cuda::Kernel& kernel) {
  try {
    EXPECT_FALSE(cuda::binaries_for({kernel}, 90)[0]->cubin.empty());
  } catch (const cuda::Unavailable& lack) {
    GTEST_SKIP() << lack.what();
  }
}

Words run_emulated(const std::vector<cuda::Launch>& launches, const Words& input, std::size_t output_words, int arch,
                   std::uint64_t seed) {
  Words output(output_words, ~0U);
  run({core::typical_gpu(fmt::format("sm_{}", arch)), seed}, launches, {.image = input.data(), .output = output.data()},
      {{"the input", input.data(), 4 * input.size()}, {"the output", output.data(), 4 * output.size(), true}});
  return output;
}

Words run_on_gpu(const std::vector<cuda::Launch>& launches, const Words& input, std::size_t output_words) {
  cuda::DeviceMemory image(0, 4 * input.size()), result(0, 4 * output_words);
  image.upload(input.data(), image.size());
  result.fill(0xff);
  cuda::Program(0, {.launches = launches}).run({.image = image.data(), .output = result.data()}, nullptr);
  cuda::synchronize(0);
  Words output(output_words);
  result.download(output.data(), result.size());
  return output;
}

}  // namespace haloconv::emulator
