#include "sweep/base/arrays.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "core/error.hpp"
#include "formats/npy.hpp"

namespace haloconv::sweep {
namespace {

// Unlike read_file, it leaves alone data that starts as gzip does.
std::string read_bytes(const std::string& path) {
  std::ostringstream bytes;
  if (!(bytes << std::ifstream(path, std::ios::binary).rdbuf())) core::refuse("cannot read {}, or it is empty", path);
  return std::move(bytes).str();
}

}  // namespace

std::string read_array(const std::string& path, Scalar scalar) {
  if (!path.ends_with(".npy")) return read_bytes(path);
  const formats::NpyArray array = formats::read_npy(path);
  const core::Index count = std::ssize(array.data) / array.item_bytes;
  if (count == 0) core::refuse("{} has no elements", path);
  if (array.kind == 'f' && !is_real(scalar)) {
    core::refuse("{} holds {}, but the kernel takes {}", path, array.type_name(), name_of(scalar));
  }
  const bool is_same = array.item_bytes == size_of(scalar) && (array.kind == 'f') == is_real(scalar) &&
                       scalar != Scalar::bf16 && !array.big_endian;
  if (is_same && !array.fortran_order) return array.data;
  std::string bytes;
  for (core::Index index = 0; index < count; ++index) {
    core::Index at = array.fortran_order ? 0 : index;
    for (core::Index axis = std::ssize(array.shape) - 1, rest = index; array.fortran_order && axis >= 0; --axis) {
      at = at * array.shape[axis] + rest % array.shape[axis];
      rest /= array.shape[axis];
    }
    const std::string element =
        is_same ? array.data.substr(at * array.item_bytes, array.item_bytes) : encode(scalar, array.at(at));
    if (!is_same && !is_real(scalar) && decode(scalar, element.data()) != array.at(at)) {
      core::refuse("{} holds {}, which does not fit in {}", path, array.at(at), name_of(scalar));
    }
    bytes += element;
  }
  return bytes;
}

}  // namespace haloconv::sweep
