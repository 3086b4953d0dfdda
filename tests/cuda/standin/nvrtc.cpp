// An NVRTC whose "binary" is its version, its options, its headers' names and its source, as text.
#include <algorithm>
#include <cstring>

#include "cuda/standin/state.hpp"
#include "platform/libraries.hpp"

namespace {

constexpr int kCompilationFailed = 6;
// ULDC.64 UR11, c[0x0][0x410]
constexpr std::string_view kOddWideLoad{"\xb9\x7a\x0b\0\0\x04\x01\0\0\x0a\0\0\0\xe4\x0f\0", 16};

haloconv::standin::NvrtcState state;

struct Program {
  std::string source, headers, binary, log;
};
Program& program_of(void* handle) { return *static_cast<Program*>(handle); }

int major_version() {
  const std::string file = haloconv::platform::file_of(major_version);
  return std::stoi(file.substr(file.rfind('.') + 1));
}

std::vector<int> archs() {
  if (major_version() >= 13) return {75, 80, 86, 89, 90, 100, 120};
  return {50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 101};
}

int put(char* to, const std::string& text) {
  std::copy(text.begin(), text.end(), to);
  return 0;
}
template <class T>
int give(T* result, std::size_t value) {
  *result = static_cast<T>(value);
  return 0;
}

}  // namespace

extern "C" {

haloconv::standin::NvrtcState* standin_nvrtc_state() { return &state; }

int nvrtcVersion(int* major, int* minor) {
  *major = major_version();
  return give(minor, *major == 12 ? 8 : 0);
}
const char* nvrtcGetErrorString(int) { return "NVRTC_ERROR_STANDIN"; }
int nvrtcGetNumSupportedArchs(int* count) { return give(count, archs().size()); }
int nvrtcGetSupportedArchs(int* list) {
  for (const int arch : archs()) *list++ = arch;
  return 0;
}

int nvrtcCreateProgram(void** handle, const char* source, const char*, int count, const char**, const char** names) {
  auto* program = new Program{source};
  for (int index = 0; index < count; ++index) program->headers.append(names[index]).append(" ");
  *handle = program;
  return 0;
}
int nvrtcDestroyProgram(void** handle) {
  delete &program_of(*handle);
  return 0;
}

int nvrtcCompileProgram(void* handle, int count, const char** options) {
  Program& program = program_of(handle);
  ++state.compiles;
  if (state.during_compile != nullptr) state.during_compile(program.source.c_str());
  if (program.source.find("#error") != std::string::npos) {
    program.log = "kernel.cu: error: #error directive";
    return kCompilationFailed;
  }
  program.binary = program.source.find("#miscompile") != std::string::npos ? kOddWideLoad : "";
  program.binary += "nvrtc" + std::to_string(major_version()) + " ";
  for (int index = 0; index < count; ++index) program.binary.append(options[index]).append(" ");
  program.binary += program.headers + program.source;
  return 0;
}

int nvrtcAddNameExpression(void*, const char*) { return 0; }
int nvrtcGetLoweredName(void*, const char* expression, const char** name) {
  *name = expression;
  return 0;
}
int nvrtcGetProgramLogSize(void* handle, std::size_t* size) { return give(size, program_of(handle).log.size()); }
int nvrtcGetProgramLog(void* handle, char* log) { return put(log, program_of(handle).log); }
int nvrtcGetPTXSize(void* /*handle*/, std::size_t* size) { return give(size, 0); }
int nvrtcGetPTX(void* /*handle*/, char* ptx) { return put(ptx, ""); }
int nvrtcGetCUBINSize(void* handle, std::size_t* size) { return give(size, program_of(handle).binary.size()); }
int nvrtcGetCUBIN(void* handle, char* cubin) { return put(cubin, program_of(handle).binary); }

}  // extern "C"
