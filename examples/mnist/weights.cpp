#include "weights.hpp"

#include <zlib.h>

#include "bad_input.hpp"
#include "sixteen_bits.hpp"

namespace mnist {
namespace {

constexpr std::string_view kMagic = "HC-LENET";
constexpr std::uint32_t kVersion = 1;

void append(std::string& bytes, std::uint32_t value, int size) {
  for (int i = 0; i < size; ++i) bytes.push_back(static_cast<char>(value >> 8 * i));
}

std::uint32_t take(std::string_view& bytes, std::size_t size) {
  if (bytes.size() < size) refuse("the weights are cut short");
  std::uint32_t value = 0;
  for (std::size_t i = 0; i < size; ++i) value |= std::uint32_t{static_cast<unsigned char>(bytes[i])} << 8 * i;
  bytes.remove_prefix(size);
  return value;
}

std::uint32_t checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

template <class AllWeights, class Visit>
void for_each_value(AllWeights& weights, Visit visit) {
  for (auto& layer : weights) {
    for (auto& value : layer.filter) visit(value);
    for (auto& value : layer.bias) visit(value);
  }
}

}  // namespace

Weights zero_weights() {
  Weights weights;
  for (std::size_t i = 0; i < kLayers.size(); ++i) {
    weights[i].bias.resize(kLayers[i].out_channels);
    weights[i].filter.resize(weights[i].bias.size() * kLayers[i].inputs_per_output());
  }
  return weights;
}

std::string format_weights(const Weights& weights) {
  std::string bytes(kMagic);
  append(bytes, kVersion, 4);
  for_each_value(weights, [&](float value) { append(bytes, to_f16(value), 2); });
  append(bytes, checksum(bytes), 4);
  return bytes;
}

Weights parse_weights(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) refuse("it is not a file of weights, which starts with {}", kMagic);
  std::string_view rest = bytes.substr(kMagic.size());
  if (const std::uint32_t version = take(rest, 4); version != kVersion) {
    refuse("its version is {}, but this program reads version {}", version, kVersion);
  }
  Weights weights = zero_weights();
  for_each_value(weights, [&](float& value) {
    value = from_f16(take(rest, 2));
    if (!std::isfinite(value)) refuse("a weight is {}, but all must be finite", value);
  });
  const std::uint32_t stored = take(rest, 4);
  if (!rest.empty() || stored != checksum(bytes.substr(0, bytes.size() - 4))) {
    refuse("the weights are damaged: their checksum does not agree");
  }
  return weights;
}

}  // namespace mnist
