#pragma once

#include <windows.h>

#include <string>
#include <string_view>
#include <vector>

namespace haloconv::platform {

inline std::wstring widen(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  const int size = static_cast<int>(text.size());
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

// With WC_ERR_INVALID_CHARS, half of a surrogate pair leaves it empty.
inline std::string narrow(std::wstring_view wide, DWORD flags = 0) {
  std::string text(3 * wide.size(), '\0');
  text.resize(WideCharToMultiByte(CP_UTF8, flags, wide.data(), static_cast<int>(wide.size()), text.data(),
                                  static_cast<int>(text.size()), nullptr, nullptr));
  return text;
}

std::vector<HMODULE> loaded_modules();

}  // namespace haloconv::platform
