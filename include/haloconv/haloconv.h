/* haloconv: 1D, 2D and 3D convolution and its gradients, on NVIDIA GPUs and on the CPU.
 *
 * Describe a problem, make a plan, give it a workspace, run it. Every function may be called from any thread.
 * Structs carry their size so that later releases can append fields: start from the HALOCONV_*_INIT values. */
#ifndef HALOCONV_HALOCONV_H
#define HALOCONV_HALOCONV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef _WIN32
#define HALOCONV_API __attribute__((visibility("default")))
#elif defined(HALOCONV_BUILDS_DLL)
#define HALOCONV_API __declspec(dllexport)
#else
#define HALOCONV_API __declspec(dllimport)
#endif

typedef enum haloconv_status {
  HALOCONV_OK = 0,
  HALOCONV_INVALID_ARGUMENT = 1, /* The caller broke a rule. No output was touched. */
  HALOCONV_UNAVAILABLE = 2,      /* The machine lacks something: a GPU, a driver, NVRTC. */
  HALOCONV_OUT_OF_MEMORY = 3,
  HALOCONV_DEVICE_ERROR = 4, /* The driver reported a fault. */
  HALOCONV_INTERNAL_ERROR = 5,
  HALOCONV_INTERRUPTED = 6 /* From haloconv_plan_run_until. Outputs are partly written. */
} haloconv_status;

typedef enum haloconv_pass {
  HALOCONV_FORWARD = 0,         /* reads x, w and bias; writes y */
  HALOCONV_DATA_GRADIENT = 1,   /* reads y and w; writes x */
  HALOCONV_WEIGHT_GRADIENT = 2, /* reads x and y; writes w */
  HALOCONV_BIAS_GRADIENT = 3    /* reads y; writes bias */
} haloconv_pass;

/* 16-bit types accumulate in f32. tf32 is stored as f32, and lets products round their operands to 11 bits, unless the
 * environment has NVIDIA_TF32_OVERRIDE=0. */
typedef enum haloconv_dtype {
  HALOCONV_F16 = 0,
  HALOCONV_BF16 = 1,
  HALOCONV_TF32 = 2,
  HALOCONV_F32 = 3,
  HALOCONV_F64 = 4
} haloconv_dtype;

typedef enum haloconv_layout {
  HALOCONV_CHANNELS_FIRST = 0,
  HALOCONV_CHANNELS_LAST = 1,
  HALOCONV_STRIDED = 2 /* x_strides, w_strides, y_strides and x2_strides apply */
} haloconv_layout;

typedef enum haloconv_math {
  HALOCONV_MATH_STRICT = 0,
  HALOCONV_MATH_FAST = 1 /* allows algorithms that round differently */
} haloconv_math;

/* With fp8, x, x2 and w are e4m3 (PyTorch's float8_e4m3fn), and each sum is multiplied by x_scale and w_scale. */
typedef enum haloconv_fp8 {
  HALOCONV_NO_FP8 = 0,
  HALOCONV_FP8_BY_TENSOR = 1, /* w_scale is one number */
  HALOCONV_FP8_BY_CHANNEL = 2 /* w_scale has one for each of the k output channels */
} haloconv_fp8;

typedef enum haloconv_tensor { HALOCONV_X = 0, HALOCONV_W = 1, HALOCONV_Y = 2, HALOCONV_X2 = 3 } haloconv_tensor;

/* Each keeps a NaN. */
typedef enum haloconv_activation {
  HALOCONV_NO_ACTIVATION = 0,
  HALOCONV_RELU = 1,
  HALOCONV_LEAKY_RELU = 2,
  HALOCONV_SILU = 3,
  HALOCONV_GELU = 4,
  HALOCONV_GELU_TANH = 5
} haloconv_activation;

typedef enum haloconv_pad_mode {
  HALOCONV_PAD_UNSET = -1, /* for pad_mode_end: see HALOCONV_UNSET */
  HALOCONV_PAD_ZEROS = 0,
  HALOCONV_PAD_REPLICATE = 1,
  HALOCONV_PAD_REFLECT = 2,
  HALOCONV_PAD_CIRCULAR = 3
} haloconv_pad_mode;

/* The shape of `scale` and `shift`, which are dense and cover x's own channels. */
typedef enum haloconv_scaling {
  HALOCONV_NO_SCALING = 0,
  HALOCONV_SCALE_BY_CHANNEL = 1, /* (channels) */
  HALOCONV_SCALE_BY_SAMPLE = 2   /* (n, channels) */
} haloconv_scaling;

/* What HALOCONV_PROBLEM_INIT leaves in pad_end, the strides and the slopes, where zero would be a guess. A problem is
 * refused if one that matters is unset: the far side of an axis whose near side is padded, the strides of a tensor that
 * the pass touches under HALOCONV_STRIDED, or the slope of a leaky ReLU. */
#define HALOCONV_UNSET (-0x7fffffffffffffffLL - 1)

/* One pass of one layer. Axes are in PyTorch's order, whatever the layout in memory:
 *   x is (n, c, input...), y is (n, k, output...), bias is k adjacent values,
 *   w is (k, c / groups, filter...), or (c, k / groups, filter...) if transposed.
 * Spatial arrays use their first `rank` entries, and strides their first `rank + 2`. */
typedef struct haloconv_problem {
  size_t struct_size;
  int32_t pass;       /* haloconv_pass */
  int32_t dtype;      /* haloconv_dtype, of every tensor */
  int32_t layout;     /* haloconv_layout */
  int32_t math;       /* haloconv_math */
  int32_t rank;       /* 1, 2 or 3 spatial axes */
  int32_t transposed; /* 0 or 1 */
  int32_t bias;       /* 1 if the forward pass adds a bias */
  int32_t align;      /* images and filters start on multiples of this many bytes. Under 16, GPUs are slower. */
  int64_t n, c, k, groups;
  int64_t input[3], filter[3], stride[3], dilation[3];
  int64_t pad[3], pad_end[3];                       /* near and far side; negative values crop */
  int64_t output_pad[3];                            /* transposed layers only */
  int64_t x_strides[5], w_strides[5], y_strides[5]; /* in elements */

  /* Fusions, each off at zero. `input` is the size of x itself. They run in this order:
   *   x * scale + shift, input_activation, rounding, upsampling, the join with x2, padding, the convolution,
   *   alpha * sum + bias + residual, rounding, activation, rounding, moments.
   * The weight gradient reads x in the same way. The data gradient undoes padding, join and upsampling, and so is that
   * of x after its scale and activation. The steps after the convolution belong to the forward pass alone. */
  int32_t scaling;                      /* haloconv_scaling */
  int32_t input_activation, activation; /* haloconv_activation */
  double input_slope, slope;            /* of HALOCONV_LEAKY_RELU below zero; otherwise ignored */
  int64_t upsample[3];                  /* repeats each position so often; 0 reads as 1 */
  int64_t join_channels;                /* the last so many of the c channels come from x2 */
  int64_t join_depth;                   /* or so many positions of x2 lie in front along the first spatial axis */
  int32_t pad_mode[3], pad_mode_end[3]; /* haloconv_pad_mode, of the near and far side */
  int32_t residual;                     /* 1 to add a tensor of y's shape and strides; beta must then be 0 */
  int32_t moments;                      /* 1 to write (n, k, 2): the mean and biased variance of y as stored */
  int64_t x2_strides[5];
  int64_t fp8; /* haloconv_fp8. Only in the forward pass, on the CPU or from sm_89 on; dtype is then that of y. */
} haloconv_problem;

enum { HALOCONV_DEVICE_AUTO = -2, HALOCONV_DEVICE_CPU = -1 };

typedef struct haloconv_options {
  size_t struct_size;
  int32_t device;           /* a CUDA ordinal, HALOCONV_DEVICE_CPU, or _AUTO: a usable GPU, else the CPU */
  int32_t threads;          /* on the CPU; 0 means every core that the process may use */
  uint64_t workspace_limit; /* bytes */
  const char* config;       /* forces a kernel, as haloconv_plan_describe names it; NULL lets the library choose */
} haloconv_options;

/* In a gradient pass, x, w, y and bias stand for the tensor or its gradient, as haloconv_pass says.
 * The output becomes alpha * result + bias + beta * output. With beta 0 the output is not read. */
typedef struct haloconv_arguments {
  size_t struct_size;
  const void *x, *w, *y, *bias; /* the inputs; those that the pass does not read are ignored */
  void* output;
  double alpha, beta;
  void* workspace; /* 16-byte aligned, in the memory of the plan's device */
  uint64_t workspace_bytes;
  void* stream;              /* a CUstream or cudaStream_t; ignored on the CPU */
  const void* packed_filter; /* from haloconv_plan_pack_filter; replaces w */

  /* For fusions. scale, shift and moments are f32, or f64 in an f64 problem. */
  const void *x2, *scale, *shift, *residual;
  void *x2_gradient, *moments;    /* x2_gradient lies as x2 does, and obeys alpha and beta */
  const float *x_scale, *w_scale; /* for fp8, in the memory of the plan's device */
} haloconv_arguments;

/* For haloconv_find. */
typedef struct haloconv_search {
  size_t struct_size;
  int32_t most_candidates; /* tries only this many, the most promising; 0 means all */
  int32_t again;           /* 1 to time again what is already stored */
  double seconds;          /* starts no further candidate after this long; 0 means no limit */
  void* stream;            /* the caller's stream: if it is being captured, the search is refused */
} haloconv_search;

/* Only the library makes these, so later releases can append fields. */
typedef struct haloconv_candidate {
  const char* config; /* as haloconv_options takes it; the family alone if none of its kernels can serve */
  const char* reason; /* why it has no time; NULL if it has one */
  double microseconds;
  uint64_t workspace_bytes;
} haloconv_candidate;

/* clang-format off */
#define HALOCONV_THRICE_(value) value, value, value
#define HALOCONV_NO_STRIDES_ {HALOCONV_THRICE_(HALOCONV_UNSET), HALOCONV_UNSET, HALOCONV_UNSET}
#define HALOCONV_PROBLEM_INIT                                                                                 \
  {sizeof(haloconv_problem), HALOCONV_FORWARD, HALOCONV_F32, HALOCONV_CHANNELS_FIRST, HALOCONV_MATH_STRICT,   \
   0, 0, 0, 16, 1, 0, 0, 1, {0}, {0}, {1, 1, 1}, {1, 1, 1}, {0}, {HALOCONV_THRICE_(HALOCONV_UNSET)}, {0},     \
   HALOCONV_NO_STRIDES_, HALOCONV_NO_STRIDES_, HALOCONV_NO_STRIDES_, 0, 0, 0, HALOCONV_UNSET, HALOCONV_UNSET, \
   {0}, 0, 0, {0}, {HALOCONV_THRICE_(HALOCONV_PAD_UNSET)}, 0, 0, HALOCONV_NO_STRIDES_, 0}
#define HALOCONV_OPTIONS_INIT {sizeof(haloconv_options), HALOCONV_DEVICE_AUTO, 0, UINT64_MAX, NULL}
#define HALOCONV_ARGUMENTS_INIT                                                                               \
  {sizeof(haloconv_arguments), NULL, NULL, NULL, NULL, NULL, 1, 0, NULL, 0, NULL, NULL,                       \
   NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL}
#define HALOCONV_SEARCH_INIT {sizeof(haloconv_search), 0, 0, 0, NULL}
/* clang-format on */

typedef struct haloconv_plan haloconv_plan;

HALOCONV_API const char* haloconv_version(void);
/* The cause of this thread's latest failure. Valid until its next failure. */
HALOCONV_API const char* haloconv_last_error(void);

/* Reads a line such as "n=2 c=32 k=32 input=64x64x64 filter=3 pad=1 dtype=f16". It may name one pass at most. */
HALOCONV_API haloconv_status haloconv_problem_parse(const char* text, haloconv_problem* problem);
/* Writes rank + 2 sizes and strides. Either array may be NULL. With no join, x2 has no channels. */
HALOCONV_API haloconv_status haloconv_problem_shape(const haloconv_problem* problem, haloconv_tensor tensor,
                                                    int64_t* sizes, int64_t* strides);
/* What haloconv_plan_describe would say of the problem's plan, found without compiling anything.
 * `options` may be NULL. The text is valid until this thread's next call of this function. */
HALOCONV_API haloconv_status haloconv_problem_describe(const haloconv_problem* problem, const haloconv_options* options,
                                                       const char** description);

/* Chooses kernels, and compiles those that the cache lacks. `options` may be NULL. */
HALOCONV_API haloconv_status haloconv_plan_create(const haloconv_problem* problem, const haloconv_options* options,
                                                  haloconv_plan** plan);
HALOCONV_API void haloconv_plan_destroy(haloconv_plan* plan);
/* HALOCONV_DEVICE_CPU or a CUDA ordinal: where the tensors and the workspace must be. */
HALOCONV_API int32_t haloconv_plan_device(const haloconv_plan* plan);
HALOCONV_API uint64_t haloconv_plan_workspace_bytes(const haloconv_plan* plan);
/* A JSON object: problem, family, config, tensor_cores, workspace_bytes. It lives as long as the plan. */
HALOCONV_API const char* haloconv_plan_describe(const haloconv_plan* plan);
/* On a GPU this only queues work, in the stream's context: it never allocates, compiles or synchronises, so it can be
 * captured in a graph. The first run in another context than the one that made the plan loads its kernels there. */
HALOCONV_API haloconv_status haloconv_plan_run(const haloconv_plan* plan, const haloconv_arguments* arguments);
/* The same, but a run on the CPU ends early once another thread or a signal handler sets `*stop`. */
HALOCONV_API haloconv_status haloconv_plan_run_until(const haloconv_plan* plan, const haloconv_arguments* arguments,
                                                     const volatile int* stop);

/* For inference: arrange a filter once, then pass it as `packed_filter` to the same plan.
 * The size is 0 if the plan reads the filter as it is; keep passing w then. */
HALOCONV_API uint64_t haloconv_plan_packed_filter_bytes(const haloconv_plan* plan);
HALOCONV_API haloconv_status haloconv_plan_pack_filter(const haloconv_plan* plan, const void* w, void* packed,
                                                       uint64_t packed_bytes, void* stream);

/* Optional. Compiles, checks and times kernels for the problem, on tensors that it allocates and frees, and stores the
 * times: plans made afterwards, by any process, take the fastest. It synchronises the device.
 * `*candidates` becomes a list that ends with NULL: the fastest first, then those with no time. It is valid until this
 * thread's next call of this function. `options`, `search` and `candidates` may be NULL. */
HALOCONV_API haloconv_status haloconv_find(const haloconv_problem* problem, const haloconv_options* options,
                                           const haloconv_search* search, const haloconv_candidate* const** candidates);

/* The number of kernels that this process has compiled, as opposed to found in the cache. */
HALOCONV_API uint64_t haloconv_compile_count(void);

#ifdef __cplusplus
}
#endif

#endif
