"""Readers of convolutions, of what comes before them, and of norms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._problem import per_axis
from .. import _private
from .._operator.options import Options
from .specs import (
    LAST,
    Sizes,
    Spec,
    has_channels_last,
    is_autocast,
    layout_after,
    lies,
    pointwise_strides,
    preserved_strides,
    result,
    suggested_layout,
    widened_type,
)
from .steps import (
    READERS,
    Function,
    Norm,
    Operand,
    Step,
    axis_of,
    blank_like,
    is_image,
    is_number,
    joined,
    reads,
)

# Convolutions


@reads("conv1d conv2d conv3d")
def _conv(
    function: Function, input: Operand, weight: Operand, bias: Operand | None = None, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: int = 1,
) -> Step | None:  # fmt: skip
    rank = input.dim - 2
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    if padding == "same" and max(strides) == 1:
        totals = [(taps - 1) * step for taps, step in zip(weight.shape[2:], dilations, strict=True)]
        pad, pad_end = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    else:
        pad = pad_end = per_axis("padding", 0 if padding == "valid" else padding, rank)
    options = Options(strides, pad, pad_end, dilations, (0,) * rank, groups)
    return _any_conv(function, (input, weight, bias), options, (stride, padding, dilation, groups))


@reads("conv_transpose1d conv_transpose2d conv_transpose3d")
def _transposed_conv(
    function: Function, input: Operand, weight: Operand, bias: Operand | None = None, stride: Any = 1, padding: Any = 0,
    output_padding: Any = 0, groups: int = 1, dilation: Any = 1,
) -> Step | None:  # fmt: skip
    strides, pad, dilations, output_pad = (
        per_axis("size", value, input.dim - 2) for value in (stride, padding, dilation, output_padding)
    )
    options = Options(strides, pad, pad, dilations, output_pad, groups, transposed=True)
    return _any_conv(function, (input, weight, bias), options, (stride, padding, output_padding, groups, dilation))


def _any_conv(function: Function, inputs: Sequence[Any], options: Options, arguments: Sequence[Any]) -> Step | None:
    x, w, bias = inputs
    groups, rank = options.groups, int(function.__name__[-2])
    c, k = w.shape[0], w.shape[1] * groups
    c, k = (c, k) if options.transposed else (k, c)
    narrow = torch.get_autocast_dtype(x.device.type)
    dtype, *others = (narrow if is_autocast("conv2d", each) else each.dtype for each in inputs if each)
    sizes = []
    for axis, (size, taps) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        stride, extra = options.stride[axis], options.output_pad[axis]
        change = (taps - 1) * options.dilation[axis] + 1 - options.pad[axis] - options.pad_end[axis]
        if min(stride, options.dilation[axis]) < 1 or options.pad[axis] < 0 or not 0 <= extra < stride:
            return None
        sizes.append((size - 1) * stride + change + extra if options.transposed else (size - change) // stride + 1)
    fits = len(sizes) == rank and x.shape[1] == c and w.shape[0] % groups == 0 and (not bias or bias.shape == (k,))
    if not fits or min(sizes) < 1 or any(other != dtype for other in others) or type(groups) is not int:
        return None
    # PyTorch makes a line an image of one row, whose layout such a filter could decide.
    if rank == 1 and not (lies(w, "first") or _is_one_line_repeated(w)):
        return None
    y = result((x.shape[0], k, *sizes), _conv_layout(x, w, dtype, options), dtype, *inputs)
    return Step("conv", y, lambda *tensors: function(*tensors, *arguments), inputs, options)


def _is_one_line_repeated(w: Spec) -> bool:
    """As vocoders expand one low-pass filter over the channels."""
    return w.shape[1] == 1 < w.shape[2] and w.strides == (0, w.shape[2], 1)


def _conv_layout(x: Spec, w: Spec, dtype: torch.dtype, options: Options) -> str:
    if all(suggested_layout(each.shape, each.strides) == "first" for each in (x, w)):
        return "first"
    image, weight = (torch.empty_strided(each.shape, each.strides, dtype=dtype, device=x.device) for each in (x, w))
    geometry = options.stride, options.pad, options.dilation, options.transposed, options.output_pad, options.groups
    backend = _private.select_conv_backend(image, weight, None, *geometry)
    return "last" if _private.conv_memory_format(image, weight, backend) == LAST[x.dim] else "first"


# What comes before a convolution


@reads("pad")
def _pad(function: Function, input: Operand, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Any:
    x, rank = input, input.dim - 2
    amounts = [*pad, *[0] * 2 * rank]
    sides = tuple((amounts[2 * axis], amounts[2 * axis + 1]) for axis in reversed(range(rank)))
    spare = {"constant": math.inf, "replicate": math.inf, "circular": 0, "reflect": -1}[mode]
    is_whole = len(pad) % 2 == 0 and len(pad) <= 2 * x.dim if mode == "constant" else len(pad) == 2 * rank
    fits = all(max(side) <= size + spare for side, size in zip(sides, x.shape[2:], strict=True))
    if not (is_image(x) and is_whole and fits) or value or min(amounts) < 0 or any(amounts[2 * rank :]):
        return None
    if any(type(amount) is not int for amount in pad):
        return None
    shape = (*x.shape[:2], *(size + sum(side) for size, side in zip(x.shape[2:], sides, strict=True)))
    operator = {"reflect": f"reflection_pad{rank}d", "replicate": f"replication_pad{rank}d"}.get(mode)
    strides: Sizes | str
    if mode == "constant":
        strides = suggested_layout(x.shape, x.strides) if any(pad) else preserved_strides(x)
    else:
        strides = layout_after(x, lambda tiny: function(tiny, (1,) * 2 * rank, mode))
    y = result(shape, strides, widened_type(operator, x) if operator else x.dtype, x)
    detail = sides, "zeros" if mode == "constant" else mode
    return Step("pad", y, lambda x: function(x, pad, mode), (x,), detail)


READERS[_private.traced_pad] = _pad


@reads("cat concat concatenate")
def _cat(_: Function, tensors: Sequence[Operand], dim: int = 0) -> Step | None:
    axis, first = axis_of(dim, tensors[0].dim), tensors[0]
    if len({(each.shape[:axis], each.shape[axis + 1 :], each.dim) for each in tensors}) > 1:
        return None
    dtypes = {each.dtype for each in tensors}
    if len(dtypes) > 1 and torch.is_autocast_enabled("cpu"):
        return None
    shape = (*first.shape[:axis], sum(each.shape[axis] for each in tensors), *first.shape[axis + 1 :])
    layouts = {suggested_layout(each.shape, each.strides) for each in tensors}
    y = result(shape, min(layouts), functools.reduce(torch.promote_types, dtypes), *tensors)
    largest = max(range(len(tensors)), key=lambda index: tensors[index].shape[axis])
    return Step("cat", y, lambda *pieces: joined(pieces, axis, pieces[largest]), tensors, axis)


@reads("stack")
def _stack(_: Function, tensors: Sequence[Operand], dim: int = 0) -> Step | None:
    x, axis = tensors[0], axis_of(dim, tensors[0].dim + 1)
    if not 2 <= axis < x.dim or x.dim != 5 or any((each.shape, each.dtype) != (x.shape, x.dtype) for each in tensors):
        return None

    def run(*pieces: Tensor) -> Tensor:
        if not has_channels_last(pieces[0]):
            return torch.stack(pieces, axis)
        return torch.stack([piece.movedim(1, -1) for piece in pieces], axis - 1).movedim(-1, 1)

    # PyTorch joins the pieces along the axis, and then splits that in two.
    whole = _cat(torch.cat, tensors, axis).spec
    blank = blank_like(whole).unflatten(axis, (len(tensors), -1))
    return Step("stack", result(blank.shape, blank.stride(), x.dtype, *tensors), run, tensors)


@reads("interpolate")
def _interpolate(
    function: Function, input: Operand, size: Any = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: None = None, recompute_scale_factor: None = None, antialias: bool = False,
) -> Step | None:  # fmt: skip
    x, rank = input, input.dim - 2
    operator = {"nearest": f"upsample_nearest{rank}d", "nearest-exact": f"_upsample_nearest_exact{rank}d"}[mode]
    if align_corners is not None or recompute_scale_factor or antialias or (size is None) == (scale_factor is None):
        return None
    given = scale_factor if size is None else size
    given = given if isinstance(given, (list, tuple)) else [given] * rank
    if size is not None and any(type(each) is not int for each in given):
        return None
    factors = [each / (1 if size is None else before) for each, before in zip(given, x.shape[2:], strict=True)]
    # For other factors, PyTorch's rounding of 1 / factor decides which position is nearest.
    if not is_image(x) or any(factor not in (1, 2, 4, 8) for factor in factors):
        return None
    run = functools.partial(function, size=size, scale_factor=scale_factor, mode=mode)
    return _upsampling(x, map(int, factors), suggested_layout(x.shape, x.strides), widened_type(operator, x), run)


@reads("repeat_interleave")
def _repeat_interleave(function: Function, input: Operand, repeats: int, dim: int) -> Step | None:
    x, axis = input, axis_of(dim, input.dim)
    if not is_image(x) or axis < 2 or type(repeats) is not int or repeats < 1:
        return None
    factors = (repeats if each == axis else 1 for each in range(2, x.dim))
    return _upsampling(x, factors, "first", x.dtype, lambda x: function(x, repeats, dim))


def _upsampling(x: Operand, given: Any, layout: str, dtype: torch.dtype, run: Function) -> Step:
    factors = tuple(given)
    shape = (*x.shape[:2], *(size * factor for size, factor in zip(x.shape[2:], factors, strict=True)))
    return Step("upsample", result(shape, layout, dtype, x), run, (x,), factors)


@reads("pixel_shuffle")
def _pixel_shuffle(function: Function, input: Operand, upscale_factor: int) -> Step | None:
    (n, c, height, width), r = input.shape, upscale_factor
    if type(r) is not int or r < 1 or c % r**2:
        return None
    layout = layout_after(input, lambda tiny: function(tiny, 1))
    y = result((n, c // r**2, height * r, width * r), layout, input.dtype, input)
    return Step("shuffle", y, lambda x: function(x, r), (input,))


# Norms


@reads("instance_norm")
def _instance_norm(
    function: Function, input: Operand, running_mean: None = None, running_var: None = None, weight: Any = None,
    bias: Any = None, use_input_stats: bool = True, momentum: float = 0.1, eps: float = 1e-5,
) -> Step | None:  # fmt: skip
    if function is not F.instance_norm or running_mean or running_var or use_input_stats is not True:
        return None
    if math.prod(input.shape[2:]) == 1 or not is_number(momentum):
        return None

    def run(x: Tensor, weight: Any = None, bias: Any = None, *_: None) -> Any:
        return function(x, None, None, weight, bias, eps=eps)

    return _norm(Norm("instance", eps), (input, weight, bias), "first", run, mixes_types=True)


@reads("batch_norm")
def _batch_norm(
    function: Function, input: Operand, running_mean: Any, running_var: Any, weight: Any = None, bias: Any = None,
    training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
) -> Step | None:  # fmt: skip
    x, running = input, [each for each in (running_mean, running_var) if each]
    if function is not F.batch_norm or len(running) == 1 or any(each.requires_grad for each in running):
        return None
    has_statistics = math.prod(x.shape) > x.shape[1] if training else bool(running)
    layout = next((layout for layout in ("first", "last") if lies(x, layout)), None)
    if not has_statistics or not is_number(momentum) or type(training) is not bool or not layout:
        return None

    def run(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any) -> Any:
        return function(x, mean, variance, weight, bias, training, momentum, eps)

    if layout == "last" and x.dim == 3:
        return None
    norm = Norm("batch", eps, training=training, momentum=momentum)
    return _norm(norm, (x, weight, bias, running_mean, running_var), layout, run, mixes_types=True)


@reads("group_norm")
def _group_norm(
    function: Function, input: Operand, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Step | None:
    x = input
    if type(num_groups) is not int or num_groups < 1 or x.shape[1] % num_groups or math.prod(x.shape) == num_groups:
        return None

    def run(x: Tensor, weight: Any, bias: Any, *_: None) -> Any:
        return function(x, num_groups, weight, bias, eps)

    layout = layout_after(x, lambda tiny: function(tiny, 1))
    return _norm(Norm("group", eps, groups=num_groups), (x, weight, bias), layout, run, x.device.type == "cpu")


@reads("layer_norm")
def _layer_norm(
    function: Function, input: Operand, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Step | None:
    if tuple(normalized_shape) != input.shape[-1:]:
        return None

    def run(x: Tensor, weight: Any, bias: Any, *_: None) -> Any:
        return function(x, normalized_shape, weight, bias, eps)

    return _norm(Norm("layer", eps, input.dim - 1), (input, weight, bias), "first", run, input.device.type == "cpu")


@reads("rms_norm")
def _rms_norm(function: Function, input: Operand, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    x = input
    if tuple(normalized_shape) != x.shape[-1:]:
        return None
    strides = layout_after(x, lambda tiny: function(tiny, (2,)))
    norm = Norm("rms", torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps, x.dim - 1)
    return _norm(norm, (x, weight), strides, lambda x, weight, *_: function(x, normalized_shape, weight, eps))


@reads("normalize")
def _normalize(
    function: Function, input: Operand, p: float = 2, dim: int = 1, eps: float = 1e-12, out: None = None
) -> Step | None:
    axis = axis_of(dim, input.dim)
    if p != 2 or out or axis == 0:
        return None
    strides = pointwise_strides(input.shape, [input], with_number=True)
    return _norm(Norm("l2", eps, axis), (input,), strides, lambda x, *_: function(x, p, dim, eps))


def _norm(
    norm: Norm, given: Sequence[Any], strides: Sizes | str, run: Function, mixes_types: bool = False
) -> Step | None:
    inputs: tuple[Any, ...] = (*given, *[None] * (5 - len(given)))
    x, *vectors = inputs
    operator = "linalg_vector_norm" if norm.kind == "l2" else f"{norm.kind}_norm"
    dtypes = {widened_type(operator, each) for each in vectors if each}
    dtype = widened_type(operator, x)
    fits = dtypes <= {dtype} or (mixes_types and dtype.itemsize == 2 and dtypes == {torch.float32})
    if not (is_image(x) and fits and is_number(norm.eps) and norm.eps > 0):
        return None
    if any(each and each.shape != (x.shape[norm.axis],) for each in vectors):
        return None
    return Step("norm", result(x.shape, strides, dtype, *inputs), run, inputs, norm)


@reads("mean")
def _mean(function: Function, input: Operand, dim: Any, keepdim: bool) -> Step | None:
    axis = axis_of(dim, input.dim)
    y = result((*input.shape[:axis], 1, *input.shape[axis + 1 :]), "first", input.dtype, input)
    return Step("mean", y, lambda x: function(x, dim, True), (input,), axis) if keepdim is True else None
