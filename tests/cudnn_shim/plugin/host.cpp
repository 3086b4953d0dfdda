// Opens a plug-in privately, as Python opens an extension.

#include <cstdio>

#include "platform/libraries.hpp"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  bool (*reaches_cudnn)() = nullptr;
  haloconv::platform::SharedLibrary(argv[1]).bind(reaches_cudnn, "reaches_cudnn");
  if (reaches_cudnn != nullptr && reaches_cudnn()) std::puts("cuDNN answered");
}
