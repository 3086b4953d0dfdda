"""The shapes of the fused operator's results, and whether it is worth calling."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _abi
from ..._arrays import dense_strides
from ..._problem import sizes_text
from .. import _native
from .._private import suggest_memory_format
from .options import Operands, Options

DTYPES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64"}


def reason_to_leave(operands: Operands, options: Options, with_norm: bool = False) -> str:
    """Why PyTorch's separate calls should run this chain; empty if the operator should. No tensor's values are read.

    `with_norm` asks instead why its loader should not also apply a norm, or its data gradient make any sums.
    """
    x, w, bias, x2, _, _, residual = operands
    if x.dtype not in DTYPES or not (x.is_cuda or x.is_cpu):
        return f"haloconv has no kernels for {x.dtype} on {x.device}"
    if any(t is not None and (t.dtype, t.device) != (x.dtype, x.device) for t in (w, bias, x2, residual)):
        return "its tensors differ in type or device"
    words = [
        f"n={x.shape[0]} c={joined_shape(x, x2, options)[1]} k={output_shape(x, w, x2, options)[1]}",
        f"input={sizes_text(x.shape[2:])} filter={sizes_text(w.shape[2:])} dtype={DTYPES[x.dtype]}",
        f"layout={layout_of(x, w)} bias={int(bias is not None)} residual={int(residual is not None)}",
        "" if x2 is None else f"join_{options.join}={x2.shape[join_axis(options)]}",
        "scaling=sample" * with_norm,
        options._replace(join=None, bias_cancels=False).text(),
    ]
    return reason_against(" ".join(words), x.device, w.requires_grad and torch.is_grad_enabled())


def reason_against(line: str, device: torch.device, trains: bool) -> str:
    """Of a problem's line. In fp8 it must be faster than without."""
    ordinal, reason = device.index if device.type == "cuda" else _abi.CPU, ctypes.c_char_p()
    if _native.library().haloconv_torch_reason_not_to_fuse(line.encode(), ordinal, trains, reason):
        return _abi.last_error()
    return (reason.value or b"").decode()


def layout_of(x: Tensor, w: Tensor) -> str:
    """Of the results. It depends on strides alone, so that torch.compile predicts it."""
    if x.dim() == 3:
        return "first"
    channels_adjacent = x.shape[1] > 1 and x.stride(1) == 1 and x.stride(-1) > 1
    suggested = any(suggest_memory_format(tensor) != torch.contiguous_format for tensor in (x, w))
    return "last" if channels_adjacent or suggested else "first"


def dense_like(tensor: Tensor, shape: Sequence[Any], layout: str) -> Tensor:
    return tensor.new_empty_strided(shape, dense_strides(tuple(shape), layout))


def laid_out(tensor: Tensor, layout: str) -> Tensor:
    """With exactly the strides that compiled graphs expect, also along axes of size 1."""
    strides = dense_strides(tensor.shape, layout)
    if all(
        size == 1 or ours == theirs for size, ours, theirs in zip(tensor.shape, strides, tensor.stride(), strict=True)
    ):
        return tensor.as_strided(tensor.shape, strides)
    return dense_like(tensor, tensor.shape, layout).copy_(tensor)


def joined_shape(x: Tensor, x2: Tensor | None, options: Options) -> list[Any]:
    shape = list(x.shape)
    for axis, factor in enumerate(options.upsample, 2):
        shape[axis] *= factor
    if x2 is not None:
        shape[join_axis(options)] += x2.shape[join_axis(options)]
    return shape


def join_axis(options: Options) -> int:
    return 1 if options.join == "channels" else 2


def output_shape(x: Tensor, w: Tensor, x2: Tensor | None, options: Options) -> list[Any]:
    """In Python, since torch.compile's sizes may be symbols."""
    shape = [x.shape[0], w.shape[1] * options.groups if options.transposed else w.shape[0]]
    for axis, size in enumerate(joined_shape(x, x2, options)[2:]):
        reach, stride = (w.shape[axis + 2] - 1) * options.dilation[axis] + 1, options.stride[axis]
        padding = options.pad[axis] + options.pad_end[axis]
        if options.transposed:
            shape.append((size - 1) * stride + reach + options.output_pad[axis] - padding)
        else:
            shape.append((size + padding - reach) // stride + 1)
    return shape
