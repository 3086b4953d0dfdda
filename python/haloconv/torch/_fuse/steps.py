"""Reads single calls, however they were spelled, and says what PyTorch would return for them.

A reader takes the function and its arguments, with an Operand for each tensor. It accepts only calls that cannot fail.
For all others it returns None or raises, and PyTorch then runs the call and raises its own error.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._problem import per_axis
from .. import _private
from .._operator.options import Options
from .specs import (
    FLOATS,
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

Function = Callable[..., Any]


@dataclass(eq=False, slots=True)
class Operand(Spec):
    place: int  # Among the call's tensors.


@dataclass(eq=False, slots=True)
class Step:
    kind: str
    spec: Spec
    run: Function  # The call as written, on `inputs`.
    inputs: Sequence[Operand | None]
    detail: Any = None
    in_place: bool = False


class Activation(NamedTuple):
    name: str
    slope: float = 0


class Norm(NamedTuple):
    """Its inputs are x, the weight, the bias, the running mean and the running variance."""

    kind: str
    eps: float
    axis: int = 1
    groups: int = 1
    training: bool = True
    momentum: float = 0.1


READERS: dict[Function, Function] = {}


def functions_named(names: str) -> list[Function]:
    found = (getattr(space, name, None) for name in names.split() for space in (torch, F, Tensor))
    return [each for each in found if callable(each)]


def reads(names: str) -> Callable[[Function], Function]:
    def register(reader: Function) -> Function:
        READERS.update(dict.fromkeys(functions_named(names), reader))
        return reader

    return register


def overwrites(function: Function) -> bool:
    return function.__name__.endswith("_") and not function.__name__.endswith("__")


def itself(x: Operand) -> Step:
    return Step("itself", x, lambda x: x, (x,))


def axis_of(dim: Any, rank: int) -> int:
    (dim,) = dim if isinstance(dim, (list, tuple)) else (dim,)
    return range(rank)[dim]  # type: ignore[no-any-return]


def _is_number(value: object) -> bool:
    """One that every type can hold."""
    return isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) <= 65504


def _is_image(x: Spec) -> bool:
    return 3 <= x.dim <= 5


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
    if rank == 1 and not lies(w, "first"):
        return None
    y = result((x.shape[0], k, *sizes), _conv_layout(x, w, dtype, options), dtype, *inputs)
    return Step("conv", y, lambda *tensors: function(*tensors, *arguments), inputs, options)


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
    if not (_is_image(x) and is_whole and fits) or value or min(amounts) < 0 or any(amounts[2 * rank :]):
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


def joined(pieces: Sequence[Tensor], axis: int, like: Tensor) -> Tensor:
    """One piece with its channels first would make PyTorch lay the whole result out so."""
    if has_channels_last(like):
        pieces = [piece.to(memory_format=LAST[like.dim()]) for piece in pieces]
    return torch.cat(list(pieces), axis)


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
    blank = _blank(whole).unflatten(axis, (len(tensors), -1))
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
    if not _is_image(x) or any(factor not in (1, 2, 4, 8) for factor in factors):
        return None
    run = functools.partial(function, size=size, scale_factor=scale_factor, mode=mode)
    return _upsampling(x, map(int, factors), suggested_layout(x.shape, x.strides), widened_type(operator, x), run)


@reads("repeat_interleave")
def _repeat_interleave(function: Function, input: Operand, repeats: int, dim: int) -> Step | None:
    x, axis = input, axis_of(dim, input.dim)
    if not _is_image(x) or axis < 2 or type(repeats) is not int or repeats < 1:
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
    if math.prod(input.shape[2:]) == 1 or not _is_number(momentum):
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
    if not has_statistics or not _is_number(momentum) or type(training) is not bool or not layout:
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
    if not (_is_image(x) and fits and _is_number(norm.eps) and norm.eps > 0):
        return None
    if any(each and each.shape != (x.shape[norm.axis],) for each in vectors):
        return None
    return Step("norm", result(x.shape, strides, dtype, *inputs), run, inputs, norm)


@reads("mean")
def _mean(function: Function, input: Operand, dim: Any, keepdim: bool) -> Step | None:
    axis = axis_of(dim, input.dim)
    y = result((*input.shape[:axis], 1, *input.shape[axis + 1 :]), "first", input.dtype, input)
    return Step("mean", y, lambda x: function(x, dim, True), (input,), axis) if keepdim is True else None


# Elementwise calls


def _unary(
    kind: str, x: Operand, run: Function, detail: Any = None, in_place: bool = False, operator: str = ""
) -> Step:
    strides = x.strides if in_place else pointwise_strides(x.shape, [x], kind in ("scale", "offset", "same"))
    dtype = widened_type(operator, x) if operator else x.dtype
    return Step(kind, result(x.shape, strides, dtype, x), run, (x,), detail, in_place)


@reads("relu relu_ silu")
def _relu_or_silu(function: Function, input: Operand, **keywords: bool) -> Step | None:
    if keywords.keys() - {"inplace"} or (keywords and function not in (F.relu, F.silu)):
        return None
    activation, in_place = Activation(function.__name__.rstrip("_")), overwrites(function) or any(keywords.values())
    return _unary("activation", input, functools.partial(function, **keywords), activation, in_place)


@reads("leaky_relu leaky_relu_")
def _leaky_relu(function: Function, input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Step | None:
    in_place = overwrites(function) or bool(inplace)
    run = functools.partial(F.leaky_relu, negative_slope=negative_slope, inplace=in_place)
    fits = _is_number(negative_slope) and 0 <= negative_slope <= 1
    return _unary("activation", input, run, Activation("leaky_relu", float(negative_slope)), in_place) if fits else None


@reads("gelu")
def _gelu(function: Function, input: Operand, *, approximate: str = "none") -> Step:
    activation = Activation({"none": "gelu", "tanh": "gelu_tanh"}[approximate])
    return _unary("activation", input, functools.partial(function, approximate=approximate), activation)


def silu_like(product: Step) -> Step:
    """For x * sigmoid(x)."""
    return Step("activation", product.spec, F.silu, (), Activation("silu"))


@reads("sigmoid sqrt rsqrt")
def _named_function(function: Function, input: Operand) -> Step:
    return _unary(function.__name__, input, function, operator=function.__name__)


@reads(
    "tanh sin cos exp neg abs clamp clamp_ clip hardtanh hardtanh_ relu6 hardswish hardsigmoid elu selu mish softplus"
)
def _elementwise(function: Function, input: Operand, *arguments: Any, **keywords: Any) -> Step | None:
    """These are never fused, but keep the layout that the library has chosen."""
    if any(isinstance(each, Operand) for each in (*arguments, *keywords.values())):
        return None

    def run(x: Tensor) -> Any:
        return function(x, *arguments, **keywords)

    tried = run(tiny := torch.zeros(1, dtype=input.dtype, device=input.device))
    strides = input.strides if tried is tiny else pointwise_strides(input.shape, [input])
    return Step("elementwise", result(input.shape, strides, tried.dtype, input), run, (input,), in_place=tried is tiny)


@reads("square pow __pow__")
def _square(function: Function, input: Operand, *exponent: float) -> Step | None:
    if exponent != (() if function.__name__ == "square" else (2,)):
        return None
    return _unary("square", input, torch.square, operator="pow.Tensor_Scalar")


@reads("add add_ sub mul mul_ multiply div div_ divide true_divide")
def _binary(function: Function, input: Any, other: Any) -> Step | None:
    kind, in_place = function.__name__.removeprefix("true_")[:3], overwrites(function)
    if not isinstance(input, Operand) and kind in ("add", "mul") and not in_place:
        input, other = other, input
    if not isinstance(other, Operand):
        if not _is_number(other) or kind == "sub":
            return None
        number = 1 / other if kind == "div" else other
        kind = "same" if number == (kind != "add") else "offset" if kind == "add" else "scale"
        return _unary(kind, input, lambda x: function(x, other), number, in_place)
    if not (input.dim and other.dim):
        return None
    shape, dtype = broadcast_shape(input, other), torch.promote_types(input.dtype, other.dtype)
    if in_place:
        y = result(shape, input.strides, input.dtype, input, other)
        return Step(kind, y, function, (input, other), in_place=True) if shape == input.shape else None
    return Step(
        kind, result(shape, pointwise_strides(shape, [input, other]), dtype, input, other), function, (input, other)
    )


def broadcast_shape(a: Spec, b: Spec) -> Sizes:
    sizes = list(zip((1,) * (b.dim - a.dim) + tuple(a.shape), (1,) * (a.dim - b.dim) + tuple(b.shape), strict=True))
    if any(x != y and 1 not in (x, y) for x, y in sizes):
        raise ValueError("the shapes do not broadcast")
    return tuple(map(max, sizes))


# Copies, and calls that may return their input


@reads("dropout dropout1d dropout2d dropout3d")
def _dropout(function: Function, input: Operand, p: float, training: bool = True, inplace: bool = False) -> Any:
    fits = function is F.dropout or function.__name__ == f"dropout{input.dim - 2}d"
    return itself(input) if fits and 0 <= p <= 1 and not (training and p) else None


@reads("to type type_as float half bfloat16 double")
def _cast(function: Function, input: Operand, *given: Any, non_blocking: bool = False, **named: Any) -> Step | None:
    name, targets = function.__name__, [*given, *named.values()]
    dtype = input.dtype if name in ("to", "type", "type_as") else getattr(torch, name)
    kinds = {"to": (torch.dtype, torch.device, Operand), "type": (torch.dtype,), "type_as": (Operand,)}.get(name, ())
    if named.keys() - {"dtype", "device"} or (kinds and not targets) or len(set(map(type, targets))) < len(targets):
        return None
    for target in targets:
        if type(target) not in kinds or (type(target) is torch.device and target != input.device):
            return None
        dtype = target.dtype if isinstance(target, Operand) else target if isinstance(target, torch.dtype) else dtype
    if dtype == input.dtype:
        return itself(input)
    y = result(input.shape, preserved_strides(input), dtype, input)
    return Step("cast", y, lambda x: x.to(dtype), (input,)) if dtype in FLOATS else None


@reads("clone")
def _clone(function: Function, input: Operand) -> Step:
    return Step("clone", result(input.shape, preserved_strides(input), input.dtype, input), function, (input,))


@reads("contiguous")
def _contiguous(_: Function, input: Operand, *, memory_format: Any = torch.contiguous_format) -> Step:
    layout = {torch.contiguous_format: "first", LAST.get(input.dim): "last"}[memory_format]
    if lies(input, layout):
        return itself(input)
    y = result(input.shape, layout, input.dtype, input)
    return Step("same", y, lambda x: x.contiguous(memory_format=memory_format), (input,))


# Views. They are tried on a tensor that has strides but no memory.


def _blank(x: Spec) -> Tensor:
    return torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device="meta")


def _view(x: Operand, blank: Tensor, run: Function, detail: Any = None) -> Step:
    if blank.dtype != x.dtype or 0 in blank.shape:
        raise ValueError("it is not a view of some elements as they are")
    return Step("view", result(blank.shape, blank.stride(), x.dtype, x), run, (x,), detail)


def _is_basic(argument: Any) -> bool:
    """Whether it indexes with no copy."""
    parts = argument if type(argument) is tuple else (argument,)
    return all(type(part) in (int, slice) or part is None or part is ... for part in parts)


@reads("__getitem__")
def _index(function: Function, input: Operand, index: Any) -> Step | None:
    return _view(input, _blank(input)[index], lambda x: x[index], index) if _is_basic(index) else None


@reads("squeeze unsqueeze narrow select")
def _slice(function: Function, input: Operand, *arguments: Any, **keywords: Any) -> Step:
    def run(x: Tensor) -> Any:
        return function(x, *arguments, **keywords)

    return _view(input, run(_blank(input)), run)


@reads("permute transpose movedim moveaxis swapaxes")
def _permute(function: Function, input: Operand, *arguments: Any, **keywords: Any) -> Step:
    axes = torch.empty_strided((1,) * input.dim, tuple(range(input.dim)), device="meta")
    order = function(axes, *arguments, **keywords).stride()
    step = _view(input, _blank(input).permute(order), lambda x: x.permute(order), order)
    step.kind = "permute"
    return step


@reads("split chunk unbind")
def _split(function: Function, input: Operand, *arguments: Any, **keywords: Any) -> tuple[Step, ...] | None:
    def part(index: int) -> Function:
        return lambda x: function(x, *arguments, **keywords)[index]

    blanks = function(_blank(input), *arguments, **keywords)
    if input.requires_grad or len(blanks) > 8:  # Each part splits the input again.
        return None
    return tuple(_view(input, blank, part(index)) for index, blank in enumerate(blanks))


@reads("view reshape flatten unflatten")
def _reshape(function: Function, input: Operand, *arguments: Any, **keywords: Any) -> Step | None:
    """Whether the real tensor can be viewed so depends on its layout, which may not be the one that PyTorch's has."""
    dense = torch.empty(input.shape, dtype=input.dtype, device="meta")
    shaped = function(dense, *arguments, **keywords)
    if shaped is dense:
        return itself(input)

    def run(x: Tensor) -> Any:
        return (Tensor.reshape if function is Tensor.view else function)(x, *arguments, **keywords)

    try:
        return _view(input, _blank(input).view(shaped.shape).view(shaped.dtype), run)
    except RuntimeError:
        y = result(shaped.shape, "first", input.dtype, input)
        return None if function is Tensor.view else Step("reshape", y, run, (input,))
