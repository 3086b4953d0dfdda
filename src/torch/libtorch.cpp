#include "torch/libtorch.hpp"

#include "core/error.hpp"
#include "core/text.hpp"

namespace haloconv::torch {
namespace {

platform::CppLibrary module;
LibTorch functions;

template <class Pointer>
bool find(Pointer& pointer, const char* name) {
  pointer = reinterpret_cast<Pointer>(module.find(name));
  return pointer != nullptr;
}

template <class Pointer>
void require(Pointer& pointer, const char* name) {
  if (!find(pointer, name)) fail_without(name);
}

void find_flags(LibTorch& found) {
  const void* (*global_context)() = nullptr;
  require(global_context, "_ZN2at13globalContextEv");
  found.context = global_context();
  require(found.allows_tf32, "_ZNK2at7Context14allowTF32CuDNNESt8optionalINS_9Float32OpEE");
  require(found.benchmarks_cudnn, "_ZNK2at7Context14benchmarkCuDNNEv");
  require(found.wants_deterministic_cudnn, "_ZNK2at7Context18deterministicCuDNNEv");
  require(found.wants_deterministic_algorithms, "_ZNK2at7Context23deterministicAlgorithmsEv");
  require(found.enables_cudnn, "_ZNK2at7Context16userEnabledCuDNNEv");
  require(found.enables_mkldnn, "_ZNK2at7Context17userEnabledMkldnnEv");
}

}  // namespace

void connect(const char* module_path, int cudnn_backend, int cudnn_transposed_backend) {
  module = platform::CppLibrary(module_path);
  if (!module.is_loaded()) core::fail(core::Failure::unavailable, "{} is not loaded", core::quote(module_path));
  LibTorch found{.cudnn_backend = at::native::ConvBackend{cudnn_backend},
                 .cudnn_transposed_backend = at::native::ConvBackend{cudnn_transposed_backend}};
#define HALOCONV_REQUIRE(name, ...) require(found.name, #name);
  HALOCONV_STABLE_FUNCTIONS(HALOCONV_REQUIRE)
#undef HALOCONV_REQUIRE
  find(found.aoti_torch_get_current_cuda_stream, "aoti_torch_get_current_cuda_stream");
  find(found.torch_delete_stable_ivalue, "torch_delete_stable_ivalue");
  find(found.has_names, "_ZN2at4impl9has_namesEPKN3c1010TensorImplE");
  require(found.has_python_dispatch, "_ZN2at4impl19tensor_has_dispatchERKNS_6TensorE");
  require(found.is_in_dispatch_mode, "_ZN3c104impl21dispatch_mode_enabledEv");
  require(found.is_neg, "_ZN2at6native6is_negERKNS_6TensorE");
  require(found.requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv");
  require(found.is_grad_enabled, "_ZN3c108GradMode10is_enabledEv");
  require(found.get_warning_handler, "_ZN3c1012WarningUtils19get_warning_handlerEv");
  require(found.set_warning_handler, "_ZN3c1012WarningUtils19set_warning_handlerEPNS_14WarningHandlerE");
  require(found.memory_format_of, "_ZN2at6native32_determine_backend_memory_formatERKNS_6TensorES3_NS0_11ConvBackendE");
  find_flags(found);
  functions = found;
}

const LibTorch& libtorch() { return functions; }

void check(std::int32_t status) {
  if (status != 0) core::fail(core::Failure::internal, "a function of PyTorch's stable interface failed");
}

void* find_function(std::string_view path, const char* signature, const char* nested_signature) {
  std::string name = "_ZN2at";
  int depth = 0;
  for (const std::string_view part : core::split(path, ':')) {
    if (part.empty()) continue;
    name += fmt::format("{}{}", part.size(), part);
    ++depth;
  }
  // Of N2at9SignatureIJ...EEE, the middle.
  std::string_view parameters = depth == 2 ? signature : nested_signature;
  parameters.remove_prefix(parameters.find("IJ") + 2);
  parameters.remove_suffix(3);
  return module.find(fmt::format("{}E{}", name, parameters));
}

void fail_without(std::string_view name) { core::fail(core::Failure::unavailable, "this PyTorch lacks {}", name); }

Flags Flags::current() {
  const void* const context = functions.context;
  return {functions.benchmarks_cudnn(context),
          functions.wants_deterministic_cudnn(context) || functions.wants_deterministic_algorithms(context),
          functions.enables_cudnn(context), functions.allows_tf32(context, at::Float32Op::conv)};
}

}  // namespace haloconv::torch
