"""The problems that a call of the fused operator poses."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from ..._abi import InvalidArgumentError
from ..._arrays import dense_strides
from ..._problem import FULL_ALIGNMENT, NO_FUSIONS, Fusions, Problem, alignment, forward_problem
from .._layer import Layer, tf32_allowed, type_name
from .._placement import Placement, is_dense
from .composed import sum_type
from .options import Operands, Options

# A pass under both takes an H100 about 100 us at most. Handing a gradient back to PyTorch takes the host as long.
_SMALL_PRODUCTS, _SMALL_ELEMENTS = 2**35, 2**27


class FusedLayer(Layer):
    """A valid call. `plain` is the forward pass, with no fusion, on the joined input."""

    def __init__(self, operands: Operands, options: Options, math: str) -> None:
        x, w, bias, x2, scale, _, residual = operands
        dtype = "tf32" if x.dtype == torch.float32 and x.is_cuda and _rounds_to_tf32(w, options) else type_name(x.dtype)
        _check_operands(operands, options)
        geometry = options.stride, options.pad, options.dilation, options.transposed, options.output_pad, options.groups
        shape = joined_shape(x, x2, options)
        plain = forward_problem(shape, w.shape, None if bias is None else bias.shape, *geometry)
        self.plain = dataclasses.replace(plain, pad_end=options.pad_end, dtype=dtype, layout=layout_of(x, w), math=math)
        self.options = options
        fusions = Fusions(
            scaling=None if scale is None else ("channel", "sample")[scale.dim() - 1],
            join_channels=shape[1] - x.shape[1],
            join_depth=x2.shape[2] if x2 is not None and options.join == "depth" else 0,
            residual=residual is not None,
            **{name: getattr(options, name) for name in Fusions._fields if name in Options._fields},
        )
        self._describe(dataclasses.replace(self.plain, input=tuple(x.shape[2:]), fusions=fusions), x)
        if residual is not None and residual.shape != self.shapes["y"]:
            _refuse_shape("residual", residual, f"{self.shapes['y']}, as the output is")

    def dense_pass(self, pass_: str) -> Problem:
        """With only the fusions that the pass heeds, so that layers share plans."""
        if pass_ == "f":
            return self.problem
        if pass_ == "b" or (pass_ == "d" and self.options.only_joins()):
            return self.plain_pass(pass_)
        fusions = self.problem.fusions._replace(residual=False, activation=None, slope=0, moments=False)
        if pass_ == "d":
            fusions = fusions._replace(scaling=None, input_activation=None, input_slope=0)
        return dataclasses.replace(self.problem, pass_=pass_, bias=False, fusions=fusions)

    def lies_as(self, name: str, tensor: Tensor) -> bool:
        strides = tensor.stride()
        if strides == self.strides[name] and not tensor.data_ptr() % FULL_ALIGNMENT:
            return True
        return is_dense(self, name, Placement(strides, alignment(tensor.data_ptr())))

    def plain_pass(self, pass_: str) -> Problem:
        return dataclasses.replace(self.plain, pass_=pass_, bias=False)

    def has_leeway(self, pass_: str) -> bool:
        """Whether leaving it to PyTorch costs another pass over memory, or more host time than the pass takes."""
        if pass_ == "f":
            return self.plain.bias or self.problem.fusions._replace(moments=False) != NO_FUSIONS
        return self._is_small() or (pass_ == "w" and self.dense_pass("w").fusions != NO_FUSIONS)

    def _is_small(self) -> bool:
        p, y = self.plain, self.shapes["y"]
        products = p.n * math.prod(p.input if p.transposed else y[2:]) * math.prod(self.shapes["w"])
        return products < _SMALL_PRODUCTS and p.n * p.c * math.prod(p.input) + math.prod(y) < _SMALL_ELEMENTS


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


def _rounds_to_tf32(w: Tensor, options: Options) -> bool:
    # PyTorch's own depthwise kernels keep full precision.
    depthwise = options.groups > 1 and w.shape[1] == 1
    return torch._C._get_cudnn_enabled() and tf32_allowed() and not depthwise


def _check_operands(operands: Operands, options: Options) -> None:
    x, _, _, x2, scale, shift, _ = operands
    for name, tensor in operands._asdict().items():
        dtype = sum_type(x.dtype) if name in ("scale", "shift") else x.dtype
        if tensor is not None and (tensor.dtype, tensor.device) != (dtype, x.device):
            raise InvalidArgumentError(
                f"{'weight' if name == 'w' else name} is {tensor.dtype} on {tensor.device}, "
                f"but must be {dtype} on {x.device}, since x is {x.dtype} there"
            )
    if scale is not None and scale.shape not in (x.shape[1:2], x.shape[:2]):
        _refuse_shape("scale", scale, f"{tuple(x.shape[1:2])} or {tuple(x.shape[:2])}")
    if (scale is None) != (shift is None):
        raise InvalidArgumentError("the operator takes both a scale and a shift, or neither")
    if scale is not None and shift is not None and scale.shape != shift.shape:
        _refuse_shape("shift", shift, f"{tuple(scale.shape)}, as scale is")
    if x2 is not None:
        axis, wanted = join_axis(options), joined_shape(x, None, options)
        wanted[axis] = x2.shape[axis] if x2.dim() == x.dim() and x2.shape[axis] else "at least 1"
        if list(x2.shape) != wanted:
            _refuse_shape("x2", x2, f"({', '.join(map(str, wanted))}) to be joined along {options.join}")


def _refuse_shape(name: str, tensor: Tensor, rule: str) -> None:
    raise InvalidArgumentError(f"{name} has shape {tuple(tensor.shape)}, but must be {rule}")
