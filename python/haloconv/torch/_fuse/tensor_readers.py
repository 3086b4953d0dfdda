"""Readers of elementwise calls, copies and views."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .specs import (
    FLOATS,
    LAST,
    Sizes,
    Spec,
    lies,
    pointwise_strides,
    preserved_strides,
    result,
    widened_type,
)
from .steps import (
    Activation,
    Function,
    Operand,
    Step,
    blank_like,
    is_number,
    itself,
    overwrites,
    reads,
)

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
    fits = is_number(negative_slope) and 0 <= negative_slope <= 1
    return _unary("activation", input, run, Activation("leaky_relu", float(negative_slope)), in_place) if fits else None


@reads("gelu")
def _gelu(function: Function, input: Operand, *, approximate: str = "none") -> Step:
    activation = Activation({"none": "gelu", "tanh": "gelu_tanh"}[approximate])
    return _unary("activation", input, functools.partial(function, approximate=approximate), activation)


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
        if not is_number(other) or kind == "sub":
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


def scaling(x: Spec, factor: Any) -> Step:
    operand = Operand(x.shape, x.strides, x.dtype, x.device, x.requires_grad, 0)
    return _unary("scale", operand, lambda x: x * factor, factor)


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
    return _view(input, blank_like(input)[index], lambda x: x[index], index) if _is_basic(index) else None


@reads("squeeze unsqueeze narrow select")
def _slice(function: Function, input: Operand, *arguments: Any, **keywords: Any) -> Step:
    def run(x: Tensor) -> Any:
        return function(x, *arguments, **keywords)

    return _view(input, run(blank_like(input)), run)


@reads("permute transpose movedim moveaxis swapaxes")
def _permute(function: Function, input: Operand, *arguments: Any, **keywords: Any) -> Step:
    axes = torch.empty_strided((1,) * input.dim, tuple(range(input.dim)), device="meta")
    order = function(axes, *arguments, **keywords).stride()
    step = _view(input, blank_like(input).permute(order), lambda x: x.permute(order), order)
    step.kind = "permute"
    return step


@reads("split chunk unbind")
def _split(function: Function, input: Operand, *arguments: Any, **keywords: Any) -> tuple[Step, ...] | None:
    def part(index: int) -> Function:
        return lambda x: function(x, *arguments, **keywords)[index]

    blanks = function(blank_like(input), *arguments, **keywords)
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
        return _view(input, blank_like(input).view(shaped.shape).view(shaped.dtype), run)
    except RuntimeError:
        y = result(shaped.shape, "first", input.dtype, input)
        return None if function is Tensor.view else Step("reshape", y, run, (input,))
