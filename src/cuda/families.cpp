#include <array>

#include "cuda/family.hpp"

namespace haloconv::cuda {

// Each is defined in the file of its name under families/.
extern const Family kBias;
extern const Family kGemm;
extern const Family kGeneral;
extern const Family kGrouped;
extern const Family kHalo;
extern const Family kHaloWgrad;
extern const Family kMma;
extern const Family kMmaWgrad;

std::span<const Family* const> families() {
  static constexpr std::array kInOrder{
      &kBias, &kGrouped, &kHalo, &kHaloWgrad, &kMma, &kMmaWgrad, &kGemm, &kGeneral,
  };
  return kInOrder;
}

}  // namespace haloconv::cuda
