#include "formats/npy.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "formats/files.hpp"
#include "formats/limits.hpp"
#include "formats/text.hpp"

namespace haloconv::formats {
namespace {

using core::Index;

constexpr std::string_view kMagic = "\x93NUMPY";

std::uint64_t unsigned_from(const char* bytes, int count, bool big_endian) {
  std::uint64_t bits = 0;
  for (int i = 0; i < count; ++i) bits = bits << 8 | static_cast<unsigned char>(bytes[big_endian ? i : count - 1 - i]);
  return bits;
}

// The header is a Python dictionary, which is parsed and never evaluated.
class HeaderScanner {
 public:
  explicit HeaderScanner(std::string_view text) : rest_(text) {}

  bool take(std::string_view token) {
    rest_ = core::trim(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) core::refuse("the header is damaged: expected {} at {}", token, core::quote(rest_));
  }

  std::string_view string() {
    const std::string_view mark = take("\"") ? "\"" : "'";
    if (mark == "'") expect(mark);
    const std::string_view text = take_first(rest_.find(mark));
    expect(mark);
    return text;
  }

  bool boolean() {
    if (take("True")) return true;
    expect("False");
    return false;
  }

  // Calls `item` for each entry before `close`. A comma may follow the last.
  template <class Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

  Index size() {
    const Index value = core::parse_integer("an axis of the shape", take_first(rest_.find_first_of(",)L")));
    if (value < 0) core::refuse("an axis of the shape is {}: it must not be negative", value);
    take("L");  // From Python 2.
    return value;
  }

 private:
  std::string_view take_first(std::size_t count) {
    const std::string_view part = rest_.substr(0, count);
    rest_.remove_prefix(part.size());
    return part;
  }

  std::string_view rest_;
};

void read_type(HeaderScanner& scanner, NpyArray& array) {
  constexpr std::string_view kRule = "it must be float16, float32, float64, an integer or bool";
  if (scanner.take("[")) core::refuse("the element type is a structure: {}", kRule);
  const std::string_view descr = scanner.string();
  const bool has_order = descr.find_first_of("<>|=") == 0;
  const std::string_view code = descr.substr(has_order ? 1 : 0);
  const auto known = core::split("f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 b1", ' ');
  if (std::count(known.begin(), known.end(), code) == 0) {
    core::refuse("the element type is {}: {}", core::quote(descr), kRule);
  }
  array.kind = code[0];
  array.item_bytes = code[1] - '0';
  array.big_endian = descr[0] == '>';
}

NpyArray parse_header(std::string_view text) {
  NpyArray array;
  HeaderScanner scanner(text);
  std::set<std::string_view> keys;
  scanner.list("{", "}", [&] {
    const std::string_view key = scanner.string();
    if (!keys.insert(key).second) core::refuse("the header has {} twice", core::quote(key));
    scanner.expect(":");
    if (key == "descr") {
      read_type(scanner, array);
    } else if (key == "fortran_order") {
      array.fortran_order = scanner.boolean();
    } else if (key == "shape") {
      scanner.list("(", ")", [&] { array.shape.push_back(scanner.size()); });
    } else {
      core::refuse("the header has the unknown key {}", core::quote(key));
    }
  });
  if (keys.size() != 3) core::refuse("the header must have descr, fortran_order and shape");
  constexpr std::size_t kMostAxes = 64;  // NumPy's own limit.
  if (array.shape.size() > kMostAxes)
    core::refuse("the shape has {} axes: the limit is {}", array.shape.size(), kMostAxes);
  return array;
}

std::string read_header(std::istream& stream) {
  const auto read = [&](Index count) {
    std::string bytes;
    if (!read_bytes(stream, count, bytes)) core::refuse("it is truncated within its header");
    return bytes;
  };
  std::string magic;
  read_bytes(stream, kMagic.size(), magic);
  if (magic.empty()) core::refuse("it is empty, and not a .npy file");
  if (magic.starts_with("PK"))
    core::refuse("it is an archive such as .npz, not a .npy file: save one array with numpy.save");
  if (!kMagic.starts_with(magic)) core::refuse("it is not a .npy file: it starts with {}", core::quote(magic));
  const std::string version = read(2);
  const int major = static_cast<unsigned char>(version[0]), minor = static_cast<unsigned char>(version[1]);
  if (major < 1 || major > 3 || minor != 0)
    core::refuse("its .npy version is {}.{}: it must be 1.0, 2.0 or 3.0", major, minor);
  const int length_bytes = major == 1 ? 2 : 4;
  const auto length = static_cast<Index>(unsigned_from(read(length_bytes).data(), length_bytes, false));
  if (length > kMostNpyHeaderBytes) {
    core::refuse("its header has {} bytes: the limit is {}", length, core::readable_bytes(kMostNpyHeaderBytes));
  }
  return read(length);
}

Index data_bytes(const NpyArray& array) {
  Index bytes = array.item_bytes;
  for (const Index size : array.shape) {
    if (__builtin_mul_overflow(bytes, std::max<Index>(size, 1), &bytes)) {
      core::refuse("the shape is {}: its size overflows 64 bits", shape_text(array.shape));
    }
  }
  return std::count(array.shape.begin(), array.shape.end(), 0) > 0 ? 0 : bytes;
}

}  // namespace

double NpyArray::at(Index offset) const {
  const std::uint64_t bits = unsigned_from(data.data() + offset * item_bytes, item_bytes, big_endian);
  const int unused_bits = 64 - 8 * item_bytes;
  if (kind == 'b') return bits != 0 ? 1 : 0;
  if (kind == 'u') return static_cast<double>(bits);
  if (kind == 'i') return static_cast<double>(static_cast<std::int64_t>(bits << unused_bits) >> unused_bits);
  if (item_bytes == 2) return core::f16_to_float(static_cast<std::uint16_t>(bits));
  return item_bytes == 4 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits)) : std::bit_cast<double>(bits);
}

std::string NpyArray::type_name() const {
  if (kind == 'b') return "bool";
  return fmt::format("{}{}", kind == 'f' ? "float" : kind == 'i' ? "int" : "uint", 8 * item_bytes);
}

NpyArray read_npy(std::istream& stream) {
  NpyArray array = parse_header(read_header(stream));
  const Index bytes = data_bytes(array);
  if (!read_bytes(stream, bytes, array.data)) {
    core::refuse("it is truncated: {} of shape {} needs {} bytes of data, and there are {}", array.type_name(),
                 shape_text(array.shape), bytes, array.data.size());
  }
  return array;
}

NpyArray read_npy(const std::string& path) {
  std::ifstream stream = open_for_reading(path);
  return locate_errors([&] { return read_npy(stream); }, [&] { return path; });
}

std::string npy_header(std::span<const Index> shape, Index item_bytes) {
  constexpr Index kPrefixBytes = 10, kAlignment = 64;
  const std::string dictionary =
      fmt::format("{{'descr': '<f{}', 'fortran_order': False, 'shape': {}, }}", item_bytes, shape_text(shape));
  const Index length = core::round_up(kPrefixBytes + std::ssize(dictionary) + 1, kAlignment) - kPrefixBytes;
  std::string header(kMagic);
  header += {1, 0, static_cast<char>(length & 0xff), static_cast<char>(length >> 8)};
  return header + fmt::format("{:<{}}\n", dictionary, length - 1);
}

std::string shape_text(std::span<const Index> shape) {
  std::string text;
  for (const Index size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return fmt::format("({}{})", text, shape.size() == 1 ? "," : "");
}

}  // namespace haloconv::formats
