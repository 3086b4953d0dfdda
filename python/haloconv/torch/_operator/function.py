"""haloconv.torch.conv, which checks its arguments and calls the operator."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from ..._abi import InvalidArgumentError
from ..._plans import CACHE_ENTRIES
from ..._problem import check_choice, pad_modes, per_axis, slope_of, whole_number
from .operators import conv_operator
from .options import Options

PerAxis = int | Sequence[int]


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    output_padding: PerAxis = 0,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    input_activation: str | None = None,
    input_slope: float = 0.01,
    upsample: PerAxis = 1,
    x2: Tensor | None = None,
    join: Literal["channels", "depth"] = "channels",
    padding_end: PerAxis | None = None,
    pad_mode: str | Sequence[str] = "zeros",
    pad_mode_end: str | Sequence[str] | None = None,
    residual: Tensor | None = None,
    activation: str | None = None,
    slope: float = 0.01,
    moments: bool = False,
) -> Any:
    """A convolution in one to three dimensions, with the steps around it, in the order of the arguments.

    Args:
        scale: With `shift`, makes x into x * scale + shift. (channels,) or (batch, channels), in float32, or in
            float64 if x is. Either may be left out.
        input_activation: "relu", "leaky_relu" with its `input_slope`, "silu", "gelu" or "gelu_tanh".
        upsample: Repeats each position so often.
        x2: Lies after x along channels, or in front of it along the first spatial axis, as `join` says.
        padding_end: Of the far side, if that differs from `padding`. Likewise `pad_mode_end`.
        pad_mode: "zeros", "replicate", "reflect" or "circular"; or one for each spatial axis.
        residual: Added to the convolution and its bias.
        activation: Applied to that sum.
        moments: Return (y, moments): each sample's and channel's mean and biased variance, for `norm`. Their shape is
            (batch, channels, 2), and no gradient flows through them.
    """
    tensors = {"x": x, "weight": weight, "bias": bias, "x2": x2, "scale": scale, "shift": shift, "residual": residual}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) and (tensor is not None or name in ("x", "weight")):
            raise InvalidArgumentError(f"{name} is a {type(tensor).__name__}, but must be a tensor")
    if scale is None and shift is not None:
        scale = torch.ones_like(shift)
    if shift is None and scale is not None:
        shift = torch.zeros_like(scale)
    arguments = (
        x.dim(), weight.dim(), stride, padding, padding_end, dilation, output_padding, groups, transposed,
        input_activation, input_slope, upsample, None if x2 is None else join, pad_mode, pad_mode_end,
        activation, slope, moments,
    )  # fmt: skip
    if torch.compiler.is_compiling():
        text = _traced_text(*map(_constant, arguments))
    else:
        try:
            text = _remembered_text(*arguments)
        except TypeError:  # A list is no key.
            text = _text(*arguments)
    results = conv_operator(x, weight, bias, x2, scale, shift, residual, text)
    return results if moments else results[0]


def _constant(value: Any) -> Any:
    """Makes torch.compile specialise on numbers that it took for symbols."""
    if isinstance(value, (list, tuple)):
        return tuple(_constant(item) for item in value)
    return torch.fx.experimental.symbolic_shapes.guard_scalar(value) if isinstance(value, (int, float)) else value


def _text(
    axes: int, filter_axes: int, stride: PerAxis, padding: PerAxis, padding_end: PerAxis | None, dilation: PerAxis,
    output_padding: PerAxis, groups: int, transposed: bool, input_activation: str | None, input_slope: float,
    upsample: PerAxis, join: str | None, pad_mode: str | Sequence[str], pad_mode_end: str | Sequence[str] | None,
    activation: str | None, slope: float, moments: bool,
) -> str:  # fmt: skip
    if axes not in (3, 4, 5):
        raise InvalidArgumentError(f"x has {axes} axes, but must have a batch, channels and one to three spatial axes")
    if filter_axes != axes:
        raise InvalidArgumentError(f"weight has {filter_axes} axes, but must have {axes}, as x has")
    if join is not None:
        check_choice("join", join, ("channels", "depth"))
    rank = axes - 2
    sizes = {
        name: per_axis(name, value, rank)
        for name, value in (
            ("stride", stride),
            ("padding", padding),
            ("padding_end", padding if padding_end is None else padding_end),
            ("dilation", dilation),
            ("output_padding", output_padding),
            ("upsample", upsample),
        )
    }
    for name, values in (*sizes.items(), ("groups", (whole_number("groups", groups),))):
        if min(values) < (least := 0 if "padding" in name else 1):
            raise InvalidArgumentError(f"{name} has {min(values)}, but must be at least {least}")
    if transposed and sizes["padding"] != sizes["padding_end"]:
        raise InvalidArgumentError(f"padding_end is {padding_end}, but must equal padding in a transposed layer")
    factors = sizes["upsample"]
    options = Options(
        stride=sizes["stride"],
        pad=sizes["padding"],
        pad_end=sizes["padding_end"],
        dilation=sizes["dilation"],
        output_pad=sizes["output_padding"],
        groups=whole_number("groups", groups),
        transposed=bool(transposed),
        input_activation=input_activation,
        input_slope=slope_of("input_activation", input_activation, input_slope),
        upsample=() if set(factors) == {1} else factors,
        join=join,
        pad_mode=pad_modes("pad_mode", pad_mode, rank),
        pad_mode_end=pad_modes("pad_mode_end", pad_mode if pad_mode_end is None else pad_mode_end, rank),
        activation=activation,
        slope=slope_of("activation", activation, slope),
        moments=bool(moments),
    )
    return options.text()


_remembered_text = functools.lru_cache(CACHE_ENTRIES, typed=True)(_text)


def _traced_text(*arguments: Any) -> str:
    return _text(*arguments)


# What torch.compiler.assume_constant_result does, without the second that it takes to import the compiler.
_traced_text._dynamo_marked_constant = True  # type: ignore[attr-defined]
