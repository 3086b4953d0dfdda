#include "platform/files.hpp"

#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <memory>

#include "platform/windows/win32.hpp"

// After windows.h, which they need.
#include <aclapi.h>
#include <sddl.h>

namespace haloconv::platform {
namespace {

namespace fs = std::filesystem;

constexpr int kBinaryAndOwn = _O_BINARY | _O_NOINHERIT;

using Local = std::unique_ptr<void, decltype(&LocalFree)>;

std::error_code last_error() {
  const DWORD code = GetLastError();
  if (code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND) return {ENOENT, std::generic_category()};
  const bool is_denied = code == ERROR_ACCESS_DENIED || code == ERROR_SHARING_VIOLATION;
  return {is_denied ? EACCES : EINVAL, std::generic_category()};
}

bool is_this_user(PSID who) {
  alignas(TOKEN_USER) std::array<char, sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE> user{};
  DWORD size = 0;
  const auto token = std::bit_cast<HANDLE>(std::intptr_t{-4});  // GetCurrentProcessToken, which MinGW lacks.
  return GetTokenInformation(token, TokenUser, user.data(), user.size(), &size) != 0 &&
         EqualSid(who, reinterpret_cast<TOKEN_USER*>(user.data())->User.Sid) != 0;
}

bool is_trusted(PSID who) {
  // The system, administrators, and two names for the owner, who is judged apart.
  constexpr std::array<std::wstring_view, 4> kTrusted{L"S-1-5-18", L"S-1-5-32-544", L"S-1-3-0", L"S-1-3-4"};
  wchar_t* name = nullptr;
  if (ConvertSidToStringSidW(who, &name) == 0) return false;
  const Local owned(name, LocalFree);
  // Services, such as the installer that owns Program Files, are S-1-5-80.
  return std::ranges::count(kTrusted, name) > 0 || std::wstring_view(name).starts_with(L"S-1-5-80-") ||
         is_this_user(who);
}

bool others_can_write(HANDLE file) {
  constexpr ACCESS_MASK kWriting =
      FILE_WRITE_DATA | FILE_APPEND_DATA | FILE_DELETE_CHILD | WRITE_DAC | WRITE_OWNER | GENERIC_WRITE | GENERIC_ALL;
  PSID owner = nullptr;
  PACL list = nullptr;
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  GetSecurityInfo(file, SE_FILE_OBJECT, OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION, &owner, nullptr, &list,
                  nullptr, &descriptor);
  const Local owned(descriptor, LocalFree);
  if (owner == nullptr || list == nullptr || !is_trusted(owner)) return true;
  void* entry = nullptr;
  for (DWORD i = 0; GetAce(list, i, &entry) != 0; ++i) {
    auto& grant = *static_cast<ACCESS_ALLOWED_ACE*>(entry);
    const bool applies =
        grant.Header.AceType == ACCESS_ALLOWED_ACE_TYPE && (grant.Header.AceFlags & INHERIT_ONLY_ACE) == 0;
    if (applies && (grant.Mask & kWriting) != 0 && !is_trusted(&grant.SidStart)) return true;
  }
  return false;
}

std::optional<FileStatus> status_of_handle(HANDLE file) {
  if (const DWORD kind = GetFileType(file); kind != FILE_TYPE_DISK) {
    return FileStatus{.type = kind == FILE_TYPE_CHAR ? fs::file_type::character : fs::file_type::unknown,
                      .identity = {0, std::bit_cast<std::uint64_t>(file)}};
  }
  BY_HANDLE_FILE_INFORMATION facts{};
  if (GetFileInformationByHandle(file, &facts) == 0) {
    errno = last_error().value();
    return std::nullopt;
  }
  const auto join = [](std::uint64_t high, std::uint64_t low) { return high << 32 | low; };
  const bool is_folder = (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
  return FileStatus{
      .type = is_folder ? fs::file_type::directory : fs::file_type::regular,
      .identity = {facts.dwVolumeSerialNumber, join(facts.nFileIndexHigh, facts.nFileIndexLow)},
      .bytes = join(facts.nFileSizeHigh, facts.nFileSizeLow),
      .permissions = fs::perms::owner_all | (others_can_write(file) ? fs::perms::others_write : fs::perms::none)};
}

}  // namespace

fs::path to_path(std::string_view text) { return widen(text); }

std::string to_text(const fs::path& path) {
  std::string text = narrow(path.native());
  std::ranges::replace(text, '\\', '/');
  return text;
}

std::optional<FileStatus> status_of(const std::string& path) {
  HANDLE file = CreateFileW(widen(path).c_str(), READ_CONTROL | FILE_READ_ATTRIBUTES,
                            FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr, OPEN_EXISTING,
                            FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (file == INVALID_HANDLE_VALUE) {
    errno = last_error().value();
    return std::nullopt;
  }
  const std::unique_ptr<void, decltype(&CloseHandle)> owned(file, CloseHandle);
  return status_of_handle(file);
}

std::optional<FileStatus> status_of(int descriptor) {
  return status_of_handle(std::bit_cast<HANDLE>(_get_osfhandle(descriptor)));
}

int open_to_read(const std::string& path) { return _wopen(widen(path).c_str(), _O_RDONLY | kBinaryAndOwn); }

int open_to_append(const std::string& path) {
  return _wopen(widen(path).c_str(), _O_WRONLY | _O_APPEND | kBinaryAndOwn);
}

// A new file has the access list of its folder.
int create_file(const std::string& path, fs::perms) {
  return _wopen(widen(path).c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | kBinaryAndOwn, _S_IREAD | _S_IWRITE);
}

void set_permissions(int, fs::perms) {}

bool flush_to_disk(int descriptor) { return _commit(descriptor) == 0; }

bool may_write(const std::string& path) {
  const std::optional<FileStatus> status = status_of(path);
  // The read-only attribute means nothing on a folder or a device.
  return status && (!status->is_regular() || _waccess(widen(path).c_str(), W_OK) == 0);
}

bool exceeds_size_limit(std::uint64_t) { return false; }

std::error_code make_folders(const std::string& folder) {
  std::error_code error;
  fs::create_directories(to_path(folder), error);
  return error;
}

// Windows refuses while a reader or a virus scanner has either file open, which does not last.
std::error_code rename_over(const std::string& from, const std::string& to) {
  for (DWORD pause_ms = 1; MoveFileExW(widen(from).c_str(), widen(to).c_str(), MOVEFILE_REPLACE_EXISTING) == 0;
       pause_ms *= 2) {
    if (const std::error_code error = last_error(); error != std::errc::permission_denied || pause_ms > 512)
      return error;
    Sleep(pause_ms);
  }
  return {};
}

std::uint64_t thread_number() { return GetCurrentThreadId(); }

}  // namespace haloconv::platform
