"""Keeps two things from Inductor, whose kernels for them are many times as slow.

It would scatter the gradient of `interpolate` with atomics, and divide by open sizes for each upsampled element.
"""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from . import _private
from ._operator.layer import DTYPES, dense_like, laid_out, layout_of
from ._switch import Settings, current_settings

_FEWEST_ELEMENTS = 1 << 18  # Of the result. With fewer, one more call costs the host as much.
_LINEAR = ("linear", "bilinear", "trilinear")
_SIGNATURE = inspect.signature(F.interpolate)

_library = torch.library.Library("haloconv", "FRAGMENT")
_SETTINGS = "float[]? factors, str mode, bool? align_corners"
_library.define(f"interpolate(Tensor x, SymInt[]? size, {_SETTINGS}) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
_library.define(
    f"interpolate_backward(Tensor y, SymInt[] shape, str layout, {_SETTINGS}) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.define(
    "upsample(Tensor x, int[] factors) -> Tensor", tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
)


def is_worth_taking(shape: Sequence[int], device: torch.device) -> bool:
    """Of a result, which the library's kernel would make only under `enable`."""
    settings = current_settings()
    return settings is not None and (settings.everything or _is_large(shape, device))


def _is_large(shape: Sequence[int | None], device: torch.device) -> bool:
    return device.type == "cuda" and math.prod(size or 0 for size in shape) >= _FEWEST_ELEMENTS


def upsample(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Nearest, for inference."""
    y: Tensor = torch.ops.haloconv.upsample.default(x, [*factors])
    return y


def take_gradient(node: Node, takes_cpu: bool) -> None:
    """Turns a call of `interpolate` in a graph of Dynamo's into our operator, where that gains."""
    y = node.meta.get("example_value")
    if node.target is not F.interpolate or not (isinstance(y, Tensor) and y.requires_grad and y.dtype in DTYPES):
        return
    is_large = _is_large(_private.traced_sizes(y.shape), y.device)
    if not (is_large or ((y.is_cuda or takes_cpu) and (current_settings() or Settings()).everything)):
        return
    given = _SIGNATURE.bind(*node.args, **node.kwargs).arguments
    mode, rank = given.get("mode", "nearest"), y.dim() - 2
    size, factors = (_per_axis(given.get(name), rank) for name in ("size", "scale_factor"))
    is_plain = not (given.get("antialias") or given.get("recompute_scale_factor"))
    are_numbers = all(map(_is_size, size or ())) and all(type(each) in (int, float) for each in factors or ())
    if is_plain and are_numbers and mode in ("nearest", "nearest-exact", *_LINEAR):
        node.target, node.kwargs = torch.ops.haloconv.interpolate.default, {}
        node.args = given["input"], size, factors and [*map(float, factors)], mode, given.get("align_corners")


def _per_axis(value: Any, rank: int) -> list[Any] | None:
    return None if value is None else [*value] if isinstance(value, (list, tuple)) else [value] * rank


def _is_size(each: Any) -> bool:
    return type(each.meta.get("example_value") if isinstance(each, Node) else each) in (int, torch.SymInt)


class _Interpolation(torch.autograd.Function):
    """The compiler sees through the forward pass, and fuses it as before."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, size: Sequence[int] | None, *settings: Any) -> Tensor:
        ctx.arguments = x.shape, layout_of(x, x), *settings
        return F.interpolate(x, size, *settings)

    @staticmethod
    def backward(ctx: Any, y: Tensor) -> tuple[Tensor | None, ...]:
        return torch.ops.haloconv.interpolate_backward.default(y, *ctx.arguments), None, None, None, None


def _backward(
    y: Tensor, shape: list[int], layout: str, factors: list[float] | None, mode: str, align_corners: bool | None
) -> Tensor:
    rank, is_linear = y.dim() - 2, mode in _LINEAR
    name = "_upsample_nearest_exact" if mode == "nearest-exact" else f"upsample_{mode}"
    operator = getattr(torch.ops.aten, f"{name}{rank}d_backward").default
    return laid_out(operator(y, y.shape[2:], shape, *[bool(align_corners)] * is_linear, *factors or ()), layout)


def _upsample(x: Tensor, factors: list[int]) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return laid_out(F.interpolate(x, scale_factor=[*map(float, factors)]), layout_of(x, x))


def _upsample_shapes(x: Tensor, factors: list[int]) -> Tensor:
    sizes = (size * factor for size, factor in zip(x.shape[2:], factors, strict=True))
    return dense_like(x, (*x.shape[:2], *sizes), layout_of(x, x))


_library.impl("upsample", _upsample, "CompositeExplicitAutograd")
_library.impl("upsample", torch.library.fallthrough_kernel, "Autograd")
_library.impl("upsample", _upsample_shapes, "Meta")
_library.impl("interpolate", lambda *arguments: _Interpolation.apply(*arguments), "Autograd")
_library.impl("interpolate_backward", _backward, "CompositeExplicitAutograd")
_library.impl("interpolate_backward", torch.library.fallthrough_kernel, "Autograd")
_library.impl("interpolate_backward", lambda y, shape, layout, *_: dense_like(y, shape, layout), "Meta")
