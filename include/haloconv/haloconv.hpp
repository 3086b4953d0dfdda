// The C interface for C++11 and later: structs that start at their defaults, a plan that frees itself, and exceptions.
#ifndef HALOCONV_HALOCONV_HPP
#define HALOCONV_HALOCONV_HPP

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "haloconv/haloconv.h"

namespace haloconv {

class Error : public std::runtime_error {
 public:
  Error(haloconv_status status, const char* message) : std::runtime_error(message), status_(status) {}
  haloconv_status status() const noexcept { return status_; }

 private:
  haloconv_status status_;
};

namespace detail {
inline void check(haloconv_status status) {
  if (status != HALOCONV_OK) throw Error(status, haloconv_last_error());
}
}  // namespace detail

struct Problem : haloconv_problem {
  Problem() : haloconv_problem(HALOCONV_PROBLEM_INIT) {}
  // From a line such as "n=2 c=32 k=32 input=64x64x64 filter=3 pad=1 dtype=f16".
  explicit Problem(const std::string& text) : Problem() { detail::check(haloconv_problem_parse(text.c_str(), this)); }

  std::vector<std::int64_t> sizes(haloconv_tensor tensor) const {
    std::int64_t values[5];
    detail::check(haloconv_problem_shape(this, tensor, values, nullptr));
    return {values, values + 2 + rank};
  }

  std::vector<std::int64_t> strides(haloconv_tensor tensor) const {
    std::int64_t values[5];
    detail::check(haloconv_problem_shape(this, tensor, nullptr, values));
    return {values, values + 2 + rank};
  }

  // How many elements a buffer needs to hold the tensor, with any gaps that its strides leave.
  std::size_t span(haloconv_tensor tensor) const {
    const std::vector<std::int64_t> size = sizes(tensor), stride = strides(tensor);
    std::int64_t last = 0;
    for (std::size_t axis = 0; axis < size.size(); ++axis) last += (size[axis] - 1) * stride[axis];
    return size[0] == 0 || size[1] == 0 ? 0 : static_cast<std::size_t>(last + 1);
  }
};

struct Options : haloconv_options {
  Options() : haloconv_options(HALOCONV_OPTIONS_INIT) {}
};

struct Arguments : haloconv_arguments {
  Arguments() : haloconv_arguments(HALOCONV_ARGUMENTS_INIT) {}
};

struct Search : haloconv_search {
  Search() : haloconv_search(HALOCONV_SEARCH_INIT) {}
};

struct Candidate {
  std::string config;
  std::string reason;  // Why it has no time; empty if it has one.
  double microseconds;
  std::uint64_t workspace_bytes;
};

// The fastest first. Plans made afterwards take it.
inline std::vector<Candidate> find(const haloconv_problem& problem, const haloconv_options& options = Options(),
                                   const haloconv_search& search = Search()) {
  const haloconv_candidate* const* list = nullptr;
  detail::check(haloconv_find(&problem, &options, &search, &list));
  std::vector<Candidate> candidates;
  for (; *list != nullptr; ++list) {
    const haloconv_candidate& each = **list;
    candidates.push_back(
        {each.config, each.reason != nullptr ? each.reason : "", each.microseconds, each.workspace_bytes});
  }
  return candidates;
}

// Movable, and safe to run from several threads at once if each brings its own workspace.
class Plan {
 public:
  explicit Plan(const haloconv_problem& problem, const haloconv_options& options = Options()) {
    haloconv_plan* plan = nullptr;
    detail::check(haloconv_plan_create(&problem, &options, &plan));
    handle_.reset(plan);
  }

  int device() const { return haloconv_plan_device(get()); }
  std::uint64_t workspace_bytes() const { return haloconv_plan_workspace_bytes(get()); }
  std::string describe() const { return haloconv_plan_describe(get()); }
  void run(const haloconv_arguments& arguments) const { detail::check(haloconv_plan_run(get(), &arguments)); }

  std::uint64_t packed_filter_bytes() const { return haloconv_plan_packed_filter_bytes(get()); }
  void pack_filter(const void* w, void* packed, std::uint64_t packed_bytes, void* stream = nullptr) const {
    detail::check(haloconv_plan_pack_filter(get(), w, packed, packed_bytes, stream));
  }

  const haloconv_plan* get() const noexcept { return handle_.get(); }

 private:
  struct Destroy {
    void operator()(haloconv_plan* plan) const noexcept { haloconv_plan_destroy(plan); }
  };
  std::unique_ptr<haloconv_plan, Destroy> handle_;
};

}  // namespace haloconv

#endif
