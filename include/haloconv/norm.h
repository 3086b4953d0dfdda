/* The normalisations that surround a convolution, each fused with what follows it:
 *
 *   y = activation(normalise(x) * factor * weight + bias + residual)
 *
 * It is computed in f32 (f64 for f64) and rounded once. The conventions are those of haloconv.h. */
#ifndef HALOCONV_NORM_H
#define HALOCONV_NORM_H

#include "haloconv/haloconv.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The first four are (x - mean) / sqrt(variance + eps), and have statistics of the shape given. */
typedef enum haloconv_norm_kind {
  HALOCONV_NORM_INSTANCE = 0, /* (n, c, 2) */
  HALOCONV_NORM_GROUP = 1,    /* (n, groups, 2) */
  HALOCONV_NORM_BATCH = 2,    /* (c, 2) */
  HALOCONV_NORM_RUNNING = 3,  /* (c, 2): batch norm in inference, from running_mean and running_variance */
  HALOCONV_NORM_RMS = 4,      /* x / sqrt(mean(x^2) + eps), over the channels of each pixel */
  HALOCONV_NORM_L2 = 5,       /* x / max(sqrt(sum(x^2)), eps), likewise */
  HALOCONV_NORM_SCALE = 6,    /* x itself */
  HALOCONV_NORM_LAYER = 7     /* As RMS, of x less its mean over the channels of each pixel */
} haloconv_norm_kind;

/* Bits of haloconv_norm_problem.gradients. */
enum {
  HALOCONV_NORM_X_GRADIENT = 1,
  HALOCONV_NORM_WEIGHT_GRADIENT = 2,
  HALOCONV_NORM_BIAS_GRADIENT = 4,
  HALOCONV_NORM_RESIDUAL_GRADIENT = 8,
  /* x's gradient summed to the shape of the bias, which is the bias gradient of a convolution that made x. It costs no
   * pass over memory. Not for RMS or L2. */
  HALOCONV_NORM_X_GRADIENT_SUM = 16
};

/* One pass of one norm. x, y, the residual and their gradients are (n, c, size...), whatever the layout in memory.
 * `size` uses its first `rank` entries, and strides their first `rank + 2`. Flags are 0 or 1. */
typedef struct haloconv_norm_problem {
  size_t struct_size;
  int32_t kind;              /* haloconv_norm_kind */
  int32_t gradients;         /* 0 for the forward pass; otherwise those that the backward pass writes */
  int32_t dtype;             /* haloconv_dtype */
  int32_t layout;            /* haloconv_layout */
  int32_t rank;              /* 0 to 3 spatial axes */
  int32_t align;             /* the tensors start on multiples of this many bytes. Under 16, GPU kernels are slower. */
  int32_t activation;        /* haloconv_activation */
  int32_t weight, bias;      /* whether there is one */
  int32_t residual;          /* likewise */
  int32_t per_sample;        /* whether weight and bias are (n, c), and not (c) */
  int32_t narrow_parameters; /* whether they, their gradients and the running statistics are in dtype, and not f32 */
  int32_t moments;           /* whether the forward pass is given x's, and so need not measure it */
  int32_t updates_running;   /* whether the forward pass of a batch norm updates the running statistics */
  int64_t n, c, groups, size[3];
  double eps, factor, slope;
  /* In elements. In the backward pass, y_strides are those of y's gradient. They start as HALOCONV_UNSET. */
  int64_t x_strides[5], y_strides[5], residual_strides[5], x_gradient_strides[5], residual_gradient_strides[5];
} haloconv_norm_problem;

/* Pointers that the problem does not use are ignored. Nothing that is written may overlap another buffer, except that
 * y may be x or the residual, with the same strides. */
typedef struct haloconv_norm_arguments {
  size_t struct_size;
  const void *x, *weight, *bias, *residual; /* the backward pass reads them too */
  void* statistics; /* mean and biased variance in f32 (f64 for f64): the forward pass writes, the backward reads */
  void* workspace;  /* 16-byte aligned, in the memory of the plan's device */
  uint64_t workspace_bytes;
  void* stream;
  /* The forward pass. */
  void* y;
  const void* moments;                   /* (n, c, 2), like the statistics, as a convolution's `moments` writes them */
  void *running_mean, *running_variance; /* (c) */
  double momentum; /* running = (1 - momentum) * running + momentum * new, where the new variance is unbiased */
  /* The backward pass. */
  const void* y_gradient;
  void *x_gradient, *weight_gradient, *bias_gradient, *residual_gradient, *x_gradient_sum;
} haloconv_norm_arguments;

/* clang-format off */
#define HALOCONV_NORM_PROBLEM_INIT                                                                                    \
  {sizeof(haloconv_norm_problem), HALOCONV_NORM_INSTANCE, 0, HALOCONV_F32, HALOCONV_CHANNELS_FIRST, 0, 16, 0, 0, 0,   \
   0, 0, 0, 0, 0, 1, 0, 1, {0}, 1e-5, 1, 0.01, HALOCONV_NO_STRIDES_, HALOCONV_NO_STRIDES_, HALOCONV_NO_STRIDES_,     \
   HALOCONV_NO_STRIDES_, HALOCONV_NO_STRIDES_}
#define HALOCONV_NORM_ARGUMENTS_INIT                                                                                  \
  {sizeof(haloconv_norm_arguments), NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, 0.1, NULL,   \
   NULL, NULL, NULL, NULL, NULL}
/* clang-format on */

typedef struct haloconv_norm_plan haloconv_norm_plan;

/* Compiles the kernels that the cache lacks. `options` may be NULL; its `config` must be. */
HALOCONV_API haloconv_status haloconv_norm_plan_create(const haloconv_norm_problem* problem,
                                                       const haloconv_options* options, haloconv_norm_plan** plan);
HALOCONV_API void haloconv_norm_plan_destroy(haloconv_norm_plan* plan);
HALOCONV_API int32_t haloconv_norm_plan_device(const haloconv_norm_plan* plan);
HALOCONV_API uint64_t haloconv_norm_plan_workspace_bytes(const haloconv_norm_plan* plan);
/* On a GPU this only queues work: it never allocates, compiles or synchronises, so it can be captured in a graph. */
HALOCONV_API haloconv_status haloconv_norm_plan_run(const haloconv_norm_plan* plan,
                                                    const haloconv_norm_arguments* arguments);

#ifdef __cplusplus
}
#endif

#endif
