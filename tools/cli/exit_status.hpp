#pragma once

namespace haloconv::cli {

enum ExitStatus { kDone = 0, kFailed = 1, kBadInput = 2, kMachineLacks = 3 };

}  // namespace haloconv::cli
