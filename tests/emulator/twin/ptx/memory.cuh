#pragma once

#include "ptx/threads.cuh"

namespace haloconv::kernels::ptx {

namespace detail {

template <class T>
T read(const void* from) {
  static_assert(sizeof(T) == 1 || sizeof(T) == 2 || sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}
template <class T>
void write(void* to, const T& value) {
  static_assert(sizeof(T) == 1 || sizeof(T) == 2 || sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
  __builtin_memcpy(to, &value, sizeof value);
}

}  // namespace detail

template <class To, class From>
To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

template <class T>
T load_input(const void* from) {
  return detail::read<T>(emulator::read_global(from, sizeof(T), true));
}
template <int Bytes>
Vector<u32, (Bytes + 3) / 4> load_input_if(bool wanted, const void* from) {
  Vector<u32, (Bytes + 3) / 4> words{};
  if (wanted) __builtin_memcpy(&words, emulator::read_global(from, Bytes, true), Bytes);
  return words;
}
template <class T>
T load_global(const void* from) {
  return detail::read<T>(emulator::read_global(from, sizeof(T), false));
}
inline void prefetch_if(bool wanted, const void* from) {
  if (wanted) load_input<u8>(from);
}
template <class T>
T load_common(const void* from) {
  return load_global<T>(from);
}
template <class T>
void store_global(void* to, const T& value) {
  detail::write(emulator::write_global(to, sizeof(T)), value);
}
template <class T>
void store_global_if(bool wanted, void* to, const T& value) {
  if (wanted) store_global(to, value);
}

using emulator::shared_base;
template <class T>
T load_shared(u32 from) {
  return detail::read<T>(emulator::read_shared(from, sizeof(T)));
}
template <class T>
void store_shared(u32 to, const T& value) {
  detail::write(emulator::write_shared(to, sizeof(T)), value);
}

template <int Bytes, bool ThroughL1 = (Bytes < 16)>
void copy_async(u32 to, const void* from, bool wanted) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
  emulator::copy_async(to, from, Bytes, wanted);
}
using emulator::commit_copies;
template <int Pending>
void wait_for_copies() {
  static_assert(Pending >= 0);
  emulator::wait_for_copies(Pending);
}

}  // namespace haloconv::kernels::ptx
