#pragma once

#include <string>
#include <vector>

// Calls between this library and one whose interface is C++. On Windows that one is built by MSVC, and this one by
// MinGW: they pass arguments alike, but differ in their names, their exceptions and their heaps.
namespace haloconv::platform {

// One that is already loaded, with those that it brings along.
class CppLibrary {
 public:
  CppLibrary() = default;
  explicit CppLibrary(const std::string& path);

  bool is_loaded() const { return !modules_.empty(); }
  // By its C name, or its C++ name as GCC mangles it. Null if no function has that name and those parameters.
  void* find(const std::string& symbol) const;

 private:
  std::vector<void*> modules_;
};

// Refers to a function object.
class Work {
 public:
  template <class Function>
  Work(const Function& function)  // NOLINT(google-explicit-constructor)
      : function_(&function), call_([](const void* erased) { (*static_cast<const Function*>(erased))(); }) {}
  void operator()() const { call_(function_); }

 private:
  const void* function_;
  void (*call_)(const void*);
};

// Around a call into the other library, in which nothing of ours needs destroying. What that throws arrives as a
// std::exception.
void call_out(Work work);
// Around a call from the other library. What call_out let in goes back to it as it was thrown.
void call_in(Work work);

// Frees what the other library made with `new`.
void delete_theirs(void* memory);

}  // namespace haloconv::platform
