#pragma once

#include "core/integers.hpp"

// Far above real files. docs/program.md lists them.
namespace haloconv::formats {

inline constexpr core::Index kMostTextBytes = core::Index{1} << 30;  // Of all the files that one argument brings.
inline constexpr core::Index kMostLineBytes = 1 << 20;
inline constexpr core::Index kMostValueBytes = 4096;
inline constexpr core::Index kMostLayers = 200'000;
inline constexpr int kMostLinesAboveHeader = 100;
inline constexpr int kMostBatchFiles = 1000;
inline constexpr int kMostBatchDepth = 16;
inline constexpr int kMostJsonDepth = 32;
inline constexpr core::Index kMostNpyHeaderBytes = 1 << 20;

}  // namespace haloconv::formats
