#pragma once

namespace haloconv::cuda {

// The files under kernels/, ended by a null name. cmake/embed_kernels.cmake writes the definition, which is
// compiled after every edit of a kernel; so this header includes nothing.
struct EmbeddedFile {
  const char* name;
  const char* text;
};
extern const EmbeddedFile kEmbeddedFiles[];

}  // namespace haloconv::cuda
