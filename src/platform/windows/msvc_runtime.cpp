// MSVC's exceptions pass through MinGW's frames with no destructor run, and MinGW's are unknown to MSVC's handlers.
// So each kind stops at the boundary, and goes on as the other.
#include <array>
#include <memory>
#include <stdexcept>

#include "platform/cpp_library.hpp"
#include "platform/libraries.hpp"
#include "platform/windows/win32.hpp"

namespace haloconv::platform {
namespace {

constexpr DWORD kMsvcException = 0xe06d7363;

// MSVC's std::exception_ptr, which may be moved as bytes.
using ExceptionPointer = std::array<void*, 2>;

// Any library that MSVC built has loaded these.
struct Runtime {
  void (*copy)(ExceptionPointer*, ULONG_PTR object, ULONG_PTR type);
  void (*share)(ExceptionPointer*, const ExceptionPointer*);
  void (*release)(ExceptionPointer*);
  void (*rethrow)(const ExceptionPointer*);
  void (*throw_runtime_error)(const char*);
  void (*destroy_thrown)(EXCEPTION_RECORD*, BOOLEAN is_final);
  void (*free)(void*);

  Runtime() {
    SharedLibrary standard("msvcp140.dll");
    standard.bind(copy, "?__ExceptionPtrCopyException@@YAXPEAXPEBX1@Z");
    standard.bind(share, "?__ExceptionPtrCopy@@YAXPEAXPEBX@Z");
    standard.bind(release, "?__ExceptionPtrDestroy@@YAXPEAX@Z");
    standard.bind(rethrow, "?__ExceptionPtrRethrow@@YAXPEBX@Z");
    standard.bind(throw_runtime_error, "?_Xruntime_error@std@@YAXPEBD@Z");
    SharedLibrary("vcruntime140.dll").bind(destroy_thrown, "__DestructExceptionObject");
    SharedLibrary("ucrtbase.dll").bind(free, "free");
  }
};

const Runtime& runtime() {
  static const Runtime functions;
  return functions;
}

struct TheirException : std::exception {
  explicit TheirException(const ExceptionPointer& pointer)
      : held(new ExceptionPointer(pointer), [](ExceptionPointer* owned) {
          runtime().release(owned);
          delete owned;
        }) {}
  const char* what() const noexcept override { return "the call raised an error"; }

  std::shared_ptr<ExceptionPointer> held;
};

struct Crossing {
  Work work;
  bool catches;  // Otherwise `exception` is on its way out, and is released as it leaves.
  ExceptionPointer exception{};
};

// Where the frame below keeps its argument: past the 32 bytes that a callee may use.
constexpr int kCrossingSlot = 4;

}  // namespace

// A frame with a handler of its own, for which GCC has no syntax. It returns whether it caught an exception.
extern "C" bool haloconv_cross(Crossing* crossing);
asm(R"(
  .text
  .seh_proc haloconv_cross
haloconv_cross:
  sub $40, %rsp
  .seh_stackalloc 40
  .seh_endprologue
  .seh_handler haloconv_on_exception, @except, @unwind
  mov %rcx, 32(%rsp)
  call haloconv_work
  nop
  add $40, %rsp
  ret
  .seh_endproc
)");

extern "C" [[gnu::used]] bool haloconv_work(Crossing* crossing) {
  crossing->work();
  return false;
}

extern "C" [[gnu::used]] EXCEPTION_DISPOSITION haloconv_on_exception(EXCEPTION_RECORD* record, Crossing** frame,
                                                                     CONTEXT* /*context*/,
                                                                     DISPATCHER_CONTEXT* dispatcher) {
  Crossing& crossing = *frame[kCrossingSlot];
  const bool is_unwinding = (record->ExceptionFlags & EXCEPTION_UNWINDING) != 0;
  if (is_unwinding && !crossing.catches) runtime().release(&crossing.exception);
  if (is_unwinding || !crossing.catches || record->ExceptionCode != kMsvcException) return ExceptionContinueSearch;
  // As MSVC's own __except does: the thrown object lies in the frames that are about to go.
  runtime().copy(&crossing.exception, record->ExceptionInformation[1], record->ExceptionInformation[2]);
  runtime().destroy_thrown(record, TRUE);
  CONTEXT scratch;
  RtlUnwindEx(frame, reinterpret_cast<void*>(dispatcher->ControlPc), record, reinterpret_cast<void*>(true), &scratch,
              dispatcher->HistoryTable);
  return ExceptionContinueSearch;
}

void call_out(Work work) {
  Crossing crossing{work, true};
  if (haloconv_cross(&crossing)) throw TheirException(crossing.exception);
}

void call_in(Work work) {
  ExceptionPointer* theirs = nullptr;
  const auto rethrow = [&] { runtime().rethrow(theirs); };
  Crossing crossing{rethrow, false};
  std::array<char, 1024> message{};
  try {
    return work();
  } catch (const TheirException& error) {
    runtime().share(theirs = &crossing.exception, error.held.get());
  } catch (const std::exception& error) {
    std::string_view(error.what()).copy(message.data(), message.size() - 1);
  }
  if (theirs != nullptr) haloconv_cross(&crossing);
  runtime().throw_runtime_error(message.data());
}

void delete_theirs(void* memory) { runtime().free(memory); }

}  // namespace haloconv::platform
