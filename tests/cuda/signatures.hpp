#pragma once

#include <cstddef>
#include <type_traits>

// Compares our declaration of one of NVIDIA's functions with theirs.
namespace haloconv::signatures {

template <class T, class = void>
constexpr std::size_t kBytesAt = 0;
template <class T>
constexpr std::size_t kBytesAt<T*, std::enable_if_t<!std::is_void_v<T>, decltype(void(sizeof(T)))>> = sizeof(T);

// The same width, and the same width behind a pointer unless ours is opaque.
template <class Ours, class Theirs>
constexpr bool kPassedAlike = sizeof(Ours) == sizeof(Theirs) &&
                              (kBytesAt<Ours> == kBytesAt<Theirs> || std::is_void_v<std::remove_pointer_t<Ours>>);

template <class Ours, class Theirs>
constexpr bool kAgree = false;
template <class OurResult, class... Ours, class TheirResult, class... Theirs>
constexpr bool kAgree<OurResult(Ours...), TheirResult(Theirs...)> = kPassedAlike<OurResult, TheirResult> &&
                                                                    (kPassedAlike<Ours, Theirs> && ...);

}  // namespace haloconv::signatures
