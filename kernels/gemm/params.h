#pragma once

namespace haloconv::kernels::gemm {

constexpr int kTermsAtOnce = 8;

}  // namespace haloconv::kernels::gemm
