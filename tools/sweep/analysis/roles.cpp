#include "sweep/analysis/roles.hpp"

#include <algorithm>
#include <cctype>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

// "numRows_2" gives "num" and "rows".
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  bool follows_lower = false;
  for (const unsigned char c : name) {
    const bool is_letter = std::isalpha(c) != 0;
    if (!words.back().empty() && (!is_letter || (follows_lower && std::isupper(c) != 0))) words.emplace_back();
    if (is_letter) words.back() += static_cast<char>(std::tolower(c));
    follows_lower = std::islower(c) != 0;
  }
  return words;
}

}  // namespace

Role role_of(const Input& input, std::int64_t side, bool is_two_dimensional) {
  const std::vector<std::string> words = words_of(input.name);
  // An axis or a matrix is often named by a last letter, as in INCX and lda.
  const auto has = [&](std::string_view list) {
    return std::ranges::any_of(words, [&](std::string_view word) {
      return is_one_of(word, list) || (word.size() > 2 && word.find_last_of("abchswxyz") == word.size() - 1 &&
                                       is_one_of(word.substr(0, word.size() - 1), list));
    });
  };
  const Scalar scalar = input.scalar;
  const auto length = static_cast<double>(side);
  if (is_real(scalar)) return {has("eps epsilon tol tolerance tiny min") ? 0x1p-10 : has("max") ? 0.75 : 0.5};
  if (input.is_enum) return {0};
  if (size_of(scalar) == 1) return {1};
  if (has("log lg bits")) return {2};
  if (has("num count total nthreads") && !has("batch batches channel group iter iteration iterations"))
    return {length, true};
  if (has("off offset pad padding start begin first base shift lo low lower origin")) return {0};
  if (has("pitch")) return {8 * length};  // It is often in bytes.
  if (has("ld")) return {length};
  if (has("stride step")) return {is_two_dimensional && !has("conv pool") ? length : 1, is_two_dimensional};
  if (has("inc incr dilation sample flag mode forward train is use has do type op seed idx index id level")) return {1};
  if (has("radius ksize kernel filter window mask pool factor scale val value alpha beta") && !has("filters"))
    return {3};
  if (has("batch batches channel depth group iter iteration iterations nz c")) return {4, true};
  return {length, true};
}

}  // namespace haloconv::sweep
