#include "support/pass.hpp"

#include <algorithm>
#include <map>

#include "cuda/gpu.hpp"
#include "cuda/program.hpp"
#include "emulator/emulator.hpp"

namespace haloconv::testing {
namespace {

void run_on_gpu(const Pass& pass, const cuda::Recipe& recipe, GuardedBytes& workspace) {
  std::map<GuardedBytes*, cuda::DeviceMemory> copies;
  const Locate locate = [&](GuardedBytes& bytes) {
    const std::span<std::byte> whole = bytes.with_guards();
    cuda::DeviceMemory& copy = copies.try_emplace(&bytes, 0, whole.size()).first->second;
    copy.upload(whole.data(), whole.size());
    return static_cast<std::byte*>(copy.data()) + (bytes.data() - whole.data());
  };
  cuda::Program(0, recipe).launch_all(pass.operands(locate, locate(workspace)), nullptr);
  cuda::synchronize(0);
  for (const auto& [bytes, copy] : copies) copy.download(bytes->with_guards().data(), copy.size());
}

void run_once(const Pass& pass, const Target& target, std::uint64_t seed) {
  const Locate on_host = [](GuardedBytes& bytes) { return bytes.data(); };
  if (target.kind == Target::Kind::cpu) {
    // The second run has another number of threads.
    const core::Cpu cpu{core::this_cpu().vectors, 1 + static_cast<int>(seed % 2)};
    GuardedBytes workspace("workspace", pass.cpu_workspace(cpu), 16);
    pass.on_cpu(cpu, on_host, workspace.data());
    return workspace.check_guards();
  }
  const cuda::Recipe recipe = pass.recipe(target.kind == Target::Kind::gpu ? cuda::gpus()[0] : target.emulated);
  GuardedBytes workspace("workspace", recipe.scratch_bytes, 16);
  if (target.kind == Target::Kind::gpu) {
    run_on_gpu(pass, recipe, workspace);
    return workspace.check_guards();
  }
  std::vector<emulator::Region> regions{{"workspace", workspace.data(), workspace.size(), true}};
  for (const GuardedBytes* bytes : pass.written) regions.push_back({bytes->name(), bytes->data(), bytes->size(), true});
  for (const GuardedBytes* bytes : pass.read) regions.push_back({bytes->name(), bytes->data(), bytes->size(), false});
  emulator::run({target.emulated, seed}, recipe.launches, pass.operands(on_host, workspace.data()), regions);
}

std::vector<std::vector<std::byte>> contents(const std::vector<GuardedBytes*>& buffers) {
  std::vector<std::vector<std::byte>> result;
  result.reserve(buffers.size());
  for (const GuardedBytes* bytes : buffers) result.emplace_back(bytes->data(), bytes->data() + bytes->size());
  return result;
}

}  // namespace

int cases_to_draw(int usual) {
  const char* asked = std::getenv("HALOCONV_TEST_COPIES");
  return asked != nullptr ? std::atoi(asked) : usual;
}

void run_twice(Pass pass, const Target& target, std::uint64_t seed) {
  std::erase_if(pass.read, [&](GuardedBytes* bytes) { return std::ranges::count(pass.written, bytes) > 0; });
  const auto inputs = contents(pass.read), before = contents(pass.written);
  run_once(pass, target, seed);
  const auto first = contents(pass.written);
  for (std::size_t i = 0; i < before.size(); ++i) std::ranges::copy(before[i], pass.written[i]->data());
  run_once(pass, target, seed + 1);
  if (contents(pass.written) != first) throw std::runtime_error("two runs gave different bits");
  if (contents(pass.read) != inputs) throw std::runtime_error("an input was written");
  for (const GuardedBytes* bytes : pass.written) bytes->check_guards();
}

}  // namespace haloconv::testing
