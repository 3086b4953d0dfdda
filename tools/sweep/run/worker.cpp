#include "sweep/run/worker.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "cuda/nvrtc.hpp"
#include "sweep/run/process.hpp"
#include "sweep/run/wire.hpp"
#include "sweep/source/reader.hpp"

namespace haloconv::sweep {
namespace {

namespace fs = std::filesystem;

// The headers that came with this NVRTC, or else a toolkit's.
std::vector<std::string> include_options(const cuda::Target& target) {
  const fs::path home = fs::path(cuda::nvrtc(target).path).parent_path().parent_path();
  std::vector<fs::path> roots = {home, home.parent_path() / "cuda_runtime", home.parent_path() / "curand"};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = std::getenv(variable)) roots.emplace_back(root);
  }
  roots.emplace_back("/usr/local/cuda");
  std::vector<std::string> options;
  for (const fs::path& root : roots) {
    for (const fs::path& folder : {root / "include", root / "include" / "cccl"}) {
      std::error_code ignored;
      if (fs::is_directory(folder, ignored)) options.push_back("-I" + folder.string());
    }
  }
  return options;
}

std::string first_error_in(std::string_view log) {
  const std::size_t error = std::min(log.find("error"), log.find("fatal"));
  const std::size_t start = (error == std::string_view::npos ? log.find('\n') : log.rfind('\n', error)) + 1;
  return std::string(log.substr(start, std::min<std::size_t>(log.find('\n', start) - start, 300)));
}

// A few macros can make a compiler ask for any amount. The sanitizers reserve far more than this for themselves.
void limit_memory() {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  constexpr rlim_t kMostBytes = rlim_t{4} << 30;
  const rlimit limit{kMostBytes, kMostBytes};
  setrlimit(RLIMIT_DATA, &limit);
#endif
}

}  // namespace

Binary compile_with_nvrtc(const Compilation& compilation) {
  const cuda::Target target{compilation.arch, compilation.driver_version};
  std::vector<std::string> options = compilation.options;
  if (std::ranges::none_of(options, [](auto& option) { return option.find("-std") < 2; }))
    options.emplace_back("--std=c++17");
  options.insert(options.end(), {"--device-as-default-execution-space", "--disable-warnings"});
  for (std::string& option : include_options(target)) options.push_back(std::move(option));
  constexpr int kFirstWithPrecompiledHeaders = 12080;
  if (!compilation.header_folder.empty() && cuda::nvrtc(target).version >= kFirstWithPrecompiledHeaders)
    options.insert(options.end(), {"--pch", "--pch-messages=false", "--pch-dir=" + compilation.header_folder});
  try {
    cuda::Binary binary = cuda::compile(compilation.source, {}, options, target, compilation.names, true);
    return {"", std::move(binary.cubin), std::move(binary.ptx), compilation.names, std::move(binary.symbols)};
  } catch (const core::Error& error) {
    if (error.failure() == core::Failure::unavailable) throw;
    const std::string message = first_error_in(error.what());
    return {message.empty() ? "NVRTC gave no reason" : message};
  }
}

void serve(const std::function<Binary(const Compilation&)>& compile,
           const std::function<std::unique_ptr<Device>(int ordinal)>& open) {
  std::unique_ptr<Device> device;
  std::unique_ptr<Bench> bench;
  answer_requests([&](std::string_view message) -> std::string {
    Unpacker request(message);
    switch (request.next<Request>()) {
      case Request::read: limit_memory(); return pack(read_source(request.next<Reading>()));
      case Request::compile: {
        const auto compilation = request.next<Compilation>();
        remove_if_orphaned(compilation.header_folder);
        return pack(compile(compilation));
      }
      case Request::open:
        device = open(request.next<int>());
        bench = std::make_unique<Bench>(*device);
        return pack(device->facts());
      case Request::prepare: {
        const auto tolerance = request.next<Tolerance>();
        bench->prepare(request.next<std::vector<Buffer>>(), tolerance);
        break;
      }
      case Request::load: bench->load(request.next<Binary>()); break;
      case Request::attempt: {
        const auto is_reference = request.next<bool>();
        const auto repeats = request.next<int>();
        return pack(bench->attempt(request.next<Launch>(), is_reference, repeats));
      }
    }
    return {};
  });
}

}  // namespace haloconv::sweep
