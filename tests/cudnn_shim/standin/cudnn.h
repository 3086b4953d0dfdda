#pragma once

#include <cstddef>

#include "cudnn_shim/cudnn.hpp"

// As much of cuDNN as trial.cpp needs, for machines without it. Its convolutions compute nothing.
using cudnnHandle_t = void*;
using cudnnTensorDescriptor_t = void*;
using cudnnFilterDescriptor_t = void*;
using cudnnConvolutionDescriptor_t = void*;
using cudnnActivationDescriptor_t = void*;

enum cudnnDataType_t { CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE, CUDNN_DATA_HALF, CUDNN_DATA_INT8, CUDNN_DATA_BFLOAT16 = 9 };
enum cudnnMathType_t {
  CUDNN_DEFAULT_MATH,
  CUDNN_TENSOR_OP_MATH,
  CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION,
  CUDNN_FMA_MATH
};
enum cudnnActivationMode_t { CUDNN_ACTIVATION_RELU = 1, CUDNN_ACTIVATION_TANH, CUDNN_ACTIVATION_IDENTITY = 5 };
enum { CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC };
enum { CUDNN_CONVOLUTION, CUDNN_CROSS_CORRELATION };
enum { CUDNN_NOT_PROPAGATE_NAN, CUDNN_PROPAGATE_NAN };
using cudnnConvolutionFwdAlgo_t = int;
using cudnnConvolutionBwdDataAlgo_t = int;
using cudnnConvolutionBwdFilterAlgo_t = int;

extern "C" {

#define HALOCONV_DECLARE(name, Result, parameters) Result name parameters;
HALOCONV_CUDNN_FUNCTIONS(HALOCONV_DECLARE)
#undef HALOCONV_DECLARE

int cudnnCreate(void**);
int cudnnDestroy(void*);
int cudnnSetStream(void*, void*);
int cudnnCreateTensorDescriptor(void**);
int cudnnCreateFilterDescriptor(void**);
int cudnnCreateConvolutionDescriptor(void**);
int cudnnCreateActivationDescriptor(void**);
int cudnnDestroyTensorDescriptor(void*);
int cudnnDestroyFilterDescriptor(void*);
int cudnnDestroyConvolutionDescriptor(void*);
int cudnnDestroyActivationDescriptor(void*);
int cudnnSetTensorNdDescriptor(void*, int, int, const int*, const int*);
int cudnnSetFilterNdDescriptor(void*, int, int, int, const int*);
int cudnnSetConvolutionNdDescriptor(void*, int, const int*, const int*, const int*, int, int);
int cudnnSetConvolutionGroupCount(void*, int);
int cudnnSetConvolutionMathType(void*, int);
int cudnnSetActivationDescriptor(void*, int, int, double);

// What each of its convolutions returns, plus the algorithm that it was given.
inline constexpr int kRanInCudnn = 7000;
}
