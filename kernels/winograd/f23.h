#pragma once

namespace haloconv::kernels {

constexpr int kWinogradTerms = 4;

}  // namespace haloconv::kernels
