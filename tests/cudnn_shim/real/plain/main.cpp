// An ordinary cuDNN program, which knows nothing of the shim. It checks many small calls; or, given `large`, checks
// and times layers of 64 channels.

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>

#include "cudnn_shim/trial.hpp"

namespace haloconv::cudnn_test {
namespace {

constexpr int kSkipped = 77;

void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

struct Algorithm {
  int number = -1;
  std::size_t workspace_bytes = 0;
};

// cuDNN's first suggestion that is exact on these values: the first few of each pass are the direct algorithms.
template <class Result, class Ask>
Algorithm suggestion(int direct_algorithms, Ask ask) {
  Result results[16];
  int count = 0;
  ask(16, &count, results);
  for (int i = 0; i < count; ++i) {
    if (results[i].status == CUDNN_STATUS_SUCCESS && results[i].algo < direct_algorithms)
      return {results[i].algo, results[i].memory};
  }
  return {};
}

Algorithm algorithm_for(cudnnHandle_t handle, const Trial& t) {
  switch (t.spec.call) {
    case 'f':
      return suggestion<cudnnConvolutionFwdAlgoPerf_t>(3, [&](auto... rest) {
        cudnnGetConvolutionForwardAlgorithm_v7(handle, t.x_desc, t.w_desc, t.convolution, t.y_desc, rest...);
      });
    case 'd':
      return suggestion<cudnnConvolutionBwdDataAlgoPerf_t>(2, [&](auto... rest) {
        cudnnGetConvolutionBackwardDataAlgorithm_v7(handle, t.w_desc, t.y_desc, t.convolution, t.x_desc, rest...);
      });
    case 'w':
      return suggestion<cudnnConvolutionBwdFilterAlgoPerf_t>(2, [&](auto... rest) {
        cudnnGetConvolutionBackwardFilterAlgorithm_v7(handle, t.x_desc, t.y_desc, t.convolution, t.w_desc, rest...);
      });
    default:
      Algorithm fused{CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM};
      cudnnGetConvolutionForwardWorkspaceSize(handle, t.x_desc, t.w_desc, t.convolution, t.y_desc,
                                              CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, &fused.workspace_bytes);
      return fused;
  }
}

class Program {
 public:
  Program() {
    if (cudnnCreate(&handle_) != CUDNN_STATUS_SUCCESS) throw std::runtime_error("cudnnCreate failed");
    require(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    require(cudaEventCreate(&start_));
    require(cudaEventCreate(&stop_));
    cudnnSetStream(handle_, stream_);
  }

  void check(const Case& spec, bool large) {
    const Trial trial(spec);
    const Algorithm algorithm = algorithm_for(handle_, trial);
    const std::shared_ptr<void> workspace = device_allocate(algorithm.workspace_bytes);
    const auto call = [&] { return trial.call(handle_, algorithm.number, workspace.get(), algorithm.workspace_bytes); };
    require(cudaDeviceSynchronize());
    const int status = spec.flip && spec.beta != 0 ? replayed(call) : call();
    require(cudaStreamSynchronize(stream_));
    if (status != 0) {
      // cuDNN lacks some layouts and types, and calls a few of them bad parameters.
      const int kind = status / 1000 * 1000;
      ++(kind == CUDNN_STATUS_NOT_SUPPORTED || kind == CUDNN_STATUS_BAD_PARAM ? refused_ : wrong_);
      fmt::print("{}: status {}\n", to_text(spec), status);
      return;
    }
    // cuDNN rounds more than once where it scales, or adds partial sums, in the tensor's type.
    const double allowed = spec.type == CUDNN_DATA_BFLOAT16 ? 0x1p-6 : spec.type == CUDNN_DATA_HALF ? 0x1p-9 : 0x1p-13;
    const double error = trial.error(large && spec.call == 'w' ? 6 : 300);
    ++(error <= allowed ? right_ : wrong_);
    if (large || !(error <= allowed)) {
      fmt::print("{}: error {:.1e}{}, {:.1f} us\n", to_text(spec), error, error <= allowed ? "" : " WRONG",
                 median_us(call));
    }
  }

  int finish() const {
    fmt::print("{} right, {} wrong, {} refused\n", right_, wrong_, refused_);
    return wrong_ == 0 && right_ > 0 ? 0 : 1;
  }

 private:
  // Makes the call under graph capture, which also shows that it keeps to the handle's stream.
  template <class Call>
  int replayed(Call call) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    require(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    const int status = call();
    require(cudaStreamEndCapture(stream_, &graph));
    require(cudaGraphInstantiate(&executable, graph, 0));
    require(cudaGraphLaunch(executable, stream_));
    require(cudaStreamSynchronize(stream_));
    require(cudaGraphExecDestroy(executable));
    require(cudaGraphDestroy(graph));
    return status;
  }

  // Of five rounds of four calls back to back.
  template <class Call>
  double median_us(Call call) {
    float milliseconds[5];
    for (float& time : milliseconds) {
      require(cudaEventRecord(start_, stream_));
      for (int repeat = 0; repeat < 4; ++repeat) call();
      require(cudaEventRecord(stop_, stream_));
      require(cudaEventSynchronize(stop_));
      require(cudaEventElapsedTime(&time, start_, stop_));
    }
    std::ranges::sort(milliseconds);
    return milliseconds[2] * 1e3 / 4;
  }

  cudnnHandle_t handle_ = nullptr;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t start_ = nullptr, stop_ = nullptr;
  int right_ = 0, wrong_ = 0, refused_ = 0;
};

int run(const std::vector<std::string_view>& words) {
  if (int gpus = 0; cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    fmt::print("skipped: there is no GPU\n");
    return kSkipped;
  }
  Program program;
  if (std::ranges::count(words, "large") == 0) {
    for (const cudnnDataType_t type : {CUDNN_DATA_FLOAT, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_DOUBLE}) {
      for (const Case& spec : small_cases(type)) program.check(spec, false);
    }
    return program.finish();
  }
  for (Case spec : {Case{.x{1, 64, 128, 128, 128}, .w{64, 64, 3, 3, 3}}, Case{.x{8, 64, 128, 128}, .w{64, 64, 3, 3}}}) {
    for (const cudnnDataType_t type : {CUDNN_DATA_FLOAT, CUDNN_DATA_HALF}) {
      spec.type = type;
      spec.math = CUDNN_TENSOR_OP_MATH;
      for (const char call : {'f', 'd', 'w', 'a'}) {
        spec.call = call;
        program.check(spec, true);
      }
    }
  }
  return program.finish();
}

}  // namespace

std::shared_ptr<void> device_allocate(std::size_t bytes) {
  void* data = nullptr;
  require(cudaMalloc(&data, bytes));
  return {data, cudaFree};
}

void device_copy(void* to, const void* from, std::size_t bytes) {
  require(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

}  // namespace haloconv::cudnn_test

int main(int argc, char** argv) {
  try {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    return haloconv::cudnn_test::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
