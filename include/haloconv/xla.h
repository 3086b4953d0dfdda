/* The custom call that haloconv.jax gives to XLA. Programs do not call these, and they may change in any release. */
#ifndef HALOCONV_XLA_H
#define HALOCONV_XLA_H

#include "haloconv/haloconv.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Handlers of XLA's FFI: each takes an XLA_FFI_CallFrame, and returns an XLA_FFI_Error or NULL. */
HALOCONV_API void* haloconv_xla_cpu(void* frame);
HALOCONV_API void* haloconv_xla_cuda(void* frame);

/* Compiles what a problem needs, and gives its bytes of workspace: -1 if it may be, and is better, left to XLA. */
HALOCONV_API haloconv_status haloconv_xla_prepare(const char* problem, int32_t device, int32_t may_pass_on,
                                                  int64_t* workspace_bytes);

#ifdef __cplusplus
}
#endif

#endif
