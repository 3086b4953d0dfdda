#include "platform/system.hpp"

#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <thread>

#include "platform/libraries.hpp"
#include "platform/windows/win32.hpp"

// After windows.h, which it needs.
#include <shellapi.h>

namespace haloconv::platform {

// Not getenv, which sees only what this library's own C runtime has set.
std::optional<std::string> environment(const char* name) {
  const std::wstring key = widen(name);
  const DWORD size = GetEnvironmentVariableW(key.c_str(), nullptr, 0);
  if (size == 0) return std::nullopt;
  std::wstring value(size, L'\0');
  value.resize(GetEnvironmentVariableW(key.c_str(), value.data(), size));
  return narrow(value);
}

std::string cache_home() { return environment("LOCALAPPDATA").value_or(""); }

std::vector<const char*> cache_home_variables() { return {"LOCALAPPDATA"}; }

int usable_cores() {
  DWORD_PTR allowed = 0, present = 0;
  const bool is_bound = GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) != 0 && allowed != present;
  return std::max(1,
                  is_bound ? std::popcount(allowed) : static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)));
}

double memory_bytes() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  if (GlobalMemoryStatusEx(&status) == 0) return std::numeric_limits<double>::infinity();
  return static_cast<double>(status.ullTotalPageFile);
}

// A job's limit fails an allocation, and kills nothing.
double container_memory_bytes() { return std::numeric_limits<double>::infinity(); }

bool has_nvidia_card() { return SharedLibrary(driver_file()).is_open(); }

bool is_terminal(std::FILE* stream) {
  const auto console = std::bit_cast<HANDLE>(_get_osfhandle(_fileno(stream)));
  DWORD mode = 0;
  return GetConsoleMode(console, &mode) != 0 && SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

void call_in_forked_child(void (*)()) {}  // Nothing forks.

void start_helper_thread(std::function<void()> work) {
  // The thread outlives FreeLibrary, so its code must stay.
  HMODULE own = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<const wchar_t*>(&start_helper_thread), &own);
  std::thread(std::move(work)).detach();
}

std::optional<std::string> to_utf8(std::string_view bytes, std::string_view encoding) {
  if (bytes.empty()) return std::string();
  const int size = static_cast<int>(bytes.size());
  std::wstring wide(bytes.size(), L'\0');
  if (encoding.starts_with("UTF-16")) {
    if (size % 2 != 0) return std::nullopt;
    wide.resize(size / 2);
    std::memcpy(wide.data(), bytes.data(), bytes.size());
    if (encoding == "UTF-16BE" || bytes.starts_with("\xfe\xff"))
      std::ranges::transform(wide, wide.begin(), _byteswap_ushort);
  } else {
    const UINT page = encoding == "CP1252" ? 1252 : CP_UTF8;
    wide.resize(MultiByteToWideChar(page, MB_ERR_INVALID_CHARS, bytes.data(), size, wide.data(), size));
  }
  std::string text = narrow(wide, WC_ERR_INVALID_CHARS);
  return text.empty() ? std::nullopt : std::optional(std::move(text));
}

std::vector<std::string> start_program(int, char**) {
  for (std::FILE* stream : {stdin, stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
  // The console outlives the program.
  static const UINT page = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8) != 0) std::atexit([] { SetConsoleOutputCP(page); });

  // Those of `main` have lost what the system's code page lacks.
  int count = 0;
  wchar_t** const words = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(narrow(words[i]));
  LocalFree(static_cast<void*>(words));
  return arguments;
}

}  // namespace haloconv::platform
