#include "cuda/rates.hpp"

#include <algorithm>
#include <string_view>

namespace haloconv::cuda {
namespace {

// Of the published bandwidth, what a plain copy reaches on an H100.
constexpr double kShareOfBandwidth = 1650.0 * 1755 / 3350e3;

struct Cores {
  int arch;
  double tensor_f16, f32, f64;
};

constexpr Cores kCores[] = {
    {52, 0, 256, 8},       {60, 0, 128, 64},    {61, 0, 256, 8},     {70, 1024, 128, 64}, {72, 1024, 128, 4},
    {80, 2048, 128, 64},   {86, 1024, 256, 4},  {87, 2048, 256, 4},  {89, 1024, 256, 4},  {90, 4096, 256, 128},
    {100, 8192, 256, 128}, {103, 8192, 256, 4}, {120, 1024, 256, 4},
};

struct Card {
  int arch;
  std::string_view name;  // A part of it.
  int multiprocessors;
  double megahertz, gigabytes_per_second;
  double share_of_tensor_rate = 1;
};

// The first of each architecture is the typical one. Where several match, the last counts.
constexpr Card kCards[] = {
    {52, "M40", 24, 1114, 288},       {53, "TX1", 2, 998, 25.6},         {60, "P100", 56, 1480, 732},
    {61, "1080 Ti", 28, 1582, 484},   {62, "TX2", 2, 1300, 59.7},        {70, "V100", 80, 1530, 900},
    {72, "Xavier", 8, 1377, 137},     {75, "T4", 40, 1590, 320},         {75, "2060", 30, 1680, 336},
    {75, "2070", 36, 1620, 448},      {75, "2080", 46, 1710, 448},       {75, "2080 Ti", 68, 1545, 616},
    {80, "A100", 108, 1410, 2039},    {80, "40GB", 108, 1410, 1555},     {80, "A30", 56, 1440, 933},
    {86, "3090", 82, 1695, 936},      {86, "3060", 28, 1777, 360},       {86, "3070", 46, 1725, 448},
    {86, "3080", 68, 1710, 760},      {86, "A10", 72, 1695, 600},        {86, "A10G", 80, 1710, 600, 0.5},
    {86, "A40", 84, 1740, 696},       {86, "A5000", 64, 1695, 768},      {86, "A6000", 84, 1800, 768},
    {87, "Orin", 16, 1300, 205},      {89, "4090", 128, 2520, 1008},     {89, "4060", 24, 2460, 272},
    {89, "4060 Ti", 34, 2535, 288},   {89, "4070", 46, 2475, 504},       {89, "4080", 76, 2505, 717},
    {89, "L4", 58, 2040, 300},        {89, "L40", 142, 2490, 864, 0.5},  {89, "L40S", 142, 2520, 864},
    {89, "6000 Ada", 142, 2505, 960}, {90, "H100", 132, 1755, 3350},  // The clock that it holds under load.
    {90, "PCIe", 114, 1755, 2000},    {90, "H20", 78, 1755, 4000, 0.25}, {90, "H200", 132, 1755, 4800},
    {100, "B200", 148, 1830, 8000},   {110, "Thor", 20, 1570, 273},      {120, "5090", 170, 2407, 1792},
    {120, "5070", 48, 2512, 672},     {120, "5080", 84, 2617, 960},      {121, "GB10", 48, 2400, 273},
};

// The first entry of the latest architecture that is not after this one.
template <class Entry, std::size_t kCount>
const Entry& entry_for(const Entry (&entries)[kCount], int arch) {
  const Entry* found = entries;
  for (const Entry& entry : entries) found = entry.arch <= arch && entry.arch > found->arch ? &entry : found;
  return *found;
}

}  // namespace

double Rates::tensor_flops(core::DType type) const {
  if (type == core::DType::f32 || type == core::DType::f64) return ordinary_flops(type);
  return std::max(tensor_f16 * 2 / static_cast<double>(size_of(type)), ordinary_f32);
}

Rates rates_of(const core::Gpu& gpu) {
  const auto is_named = [&](std::string_view part) { return gpu.name.find(part) != std::string::npos; };
  const Card* card = &entry_for(kCards, gpu.arch);
  for (const Card& each : kCards) {
    if (each.arch == gpu.arch && each.multiprocessors == gpu.multiprocessors && is_named(each.name)) card = &each;
  }
  const Cores& cores = entry_for(kCores, gpu.arch);
  const double bytes_per_microsecond =
      1e3 * kShareOfBandwidth * card->gigabytes_per_second * gpu.multiprocessors / card->multiprocessors;
  // A GeForce card's tensor cores run at half their rate with f32 sums.
  const double share = is_named("GeForce") ? 0.5 : card->share_of_tensor_rate;
  return {card->megahertz, bytes_per_microsecond / card->megahertz, share * cores.tensor_f16, cores.f32, cores.f64};
}

}  // namespace haloconv::cuda
