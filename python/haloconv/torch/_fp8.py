"""math="fp8": which convolutions take it, the scales of their operands, and the operators that tracers see."""

import functools
import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from .._plans import CACHE_ENTRIES
from .._problem import sizes_text
from . import _norm
from ._dispatch import needs_dispatch
from ._norm_composed import Settings
from ._operator import operators
from ._operator.layer import DTYPES, reason_against
from ._operator.options import Operands, Options
from ._switch import current_settings

E4M3 = torch.float8_e4m3fn
_LARGEST = 448.0
_LARGEST_DEVIATIONS = 128  # Of a norm's result. What lies further out saturates.
_TINY = 1e-30  # A scale is never zero.
_FEWEST_CHANNELS = 96  # Narrow layers are bound by memory, and lie at a model's ends, where errors are not damped.
_FEWEST_PRODUCTS = 192 * 27  # For each element of x, to repay a pass that only rounds it.


scales_seen: ContextVar[dict[Any, Tensor] | None] = ContextVar("scales_seen", default=None)  # By module, for `compare`.


def is_wanted() -> bool:
    settings = current_settings()
    return settings is not None and settings.math == "fp8"


@functools.lru_cache(CACHE_ENTRIES)
def suits(x: Sequence[int], w: Sequence[int], options: Options, dtype: torch.dtype, device: torch.device) -> bool:
    """Of a plain convolution's shapes. The CPU decides as a GPU would for a large layer."""
    is_wide = options.groups == 1 and min(w[:2]) >= _FEWEST_CHANNELS and w[1] % 16 == 0
    if not is_wide or options.transposed or dtype == torch.float64 or math.prod(w[2:]) == 1:
        return False
    line = f"n={x[0]} c={x[1]} k={w[0]} input={sizes_text(x[2:])} filter={sizes_text(w[2:])} {options.text()}"
    return not reason_against(f"{line} dtype={DTYPES[dtype]} layout=last fp8=channel", device, False)


def repays_rounding(w: Sequence[int]) -> bool:
    return w[0] * math.prod(w[2:]) >= _FEWEST_PRODUCTS


def _peak(tensor: Tensor) -> Tensor:
    peak: Tensor = vector_norm(tensor.detach(), math.inf, dtype=None if tensor.dtype.itemsize > 2 else torch.float32)
    return peak


def scale_after_norm(device: torch.device, weight: Tensor | None, bias: Tensor | None, deviation: float) -> Tensor:
    """It needs no look at the data: before its weight and bias, a norm's result has that deviation."""
    share = _LARGEST_DEVIATIONS / _LARGEST
    gain = torch.ones((), dtype=torch.float32, device=device) if weight is None else _peak(weight)
    scale = torch.rsub(gain, _TINY, alpha=-deviation * share)
    return (scale if bias is None else scale.add(_peak(bias), alpha=share)).float()


def norm(x: Tensor, kind: str, weight: Tensor | None, bias: Tensor | None, *, y_scale: Tensor, **given: Any) -> Tensor:
    """What `haloconv.torch.norm` gives, divided by y_scale and in e4m3."""
    kind = "running" if kind == "batch" and not given["training"] else kind
    settings = Settings(kind, 1, 0, None, 0, 1)._replace(**{key: given[key] for key in Settings._fields & given.keys()})
    statistics = map(given.get, ("moments", "running_mean", "running_var"))
    y: Tensor = _norm_e4m3(x, weight, bias, y_scale, *statistics, *settings)[0]
    return y


def conv(operands: Operands, x_scale: Tensor, options: str, caller: Any = None) -> Any:
    """The fused convolution. x is in e4m3 already, or is rounded here with x2, whose values may be of any size."""
    x, w, bias, x2, _, _, residual = operands
    if x2 is not None:
        x_scale = torch.fmax(x_scale, _peak(x2) / _LARGEST)
        x2 = norm(x2, "scale", None, None, y_scale=x_scale)
    x = x if x.dtype == E4M3 else norm(x, "scale", None, None, y_scale=x_scale)
    if (seen := scales_seen.get()) is not None:
        seen.setdefault(caller.module(), x_scale)
    tensors = x, w, bias, x2, residual, x_scale
    return (_conv_fp8 if needs_dispatch(tensors) else _with_rounded_weight)(*tensors, options)


def _with_rounded_weight(x: Tensor, w: Tensor, *rest: Any) -> Any:
    """On every call, since nothing tells of a change through `.data`.

    Each filter is divided by its length, which takes one pass. e4m3 has range enough for that.
    """
    bias, x2, residual, x_scale, options = rest
    order = (0, *range(2, w.dim()), 1) if w.stride(1) == 1 else tuple(range(w.dim()))
    in_memory = w.detach().permute(order)
    filters = in_memory.reshape(w.shape[0], -1)
    rounded = _norm_e4m3(filters, *[None] * 6, "l2", 1, _TINY, None, 0, _LARGEST)[0]
    rounded = rounded.view(in_memory.shape).permute([order.index(axis) for axis in range(w.dim())])
    w_scale = vector_norm(filters, dim=1, dtype=torch.float32) / _LARGEST
    return _conv_e4m3(x, rounded, bias, x2, residual, x_scale, w_scale, f"{options} dtype={DTYPES[w.dtype]}")


def _norm_shapes(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x, dtype=E4M3), _norm.forward_shapes(x, *rest)[1]


def _conv_shapes(x: Tensor, w: Tensor, bias: Tensor | None, x2: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor]:
    wide = x.new_empty_strided(x.shape, x.stride(), dtype=w.dtype)
    return operators.forward_shapes(wide, w, bias, x2, None, None, rest[0], rest[-1])


_library = torch.library.Library("haloconv", "FRAGMENT")


def _define(name: str, arguments: str, shapes: Any = None) -> Any:
    _library.define(f"{name}({arguments}) -> (Tensor, Tensor)", tags=_norm.TAGS)
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    if shapes:
        _library.impl(name, shapes, "Meta")
    return getattr(torch.ops.haloconv, name).default


_OPERANDS = "Tensor x, Tensor w, Tensor? bias, Tensor? x2, Tensor? residual, Tensor x_scale"
_NORM = "Tensor x, Tensor? weight, Tensor? bias, Tensor? y_scale, Tensor? moments, Tensor? mean, Tensor? var"
_norm_e4m3 = _define("norm_e4m3", f"{_NORM}, {_norm.SETTINGS}", _norm_shapes)
_conv_e4m3 = _define("conv_e4m3", f"{_OPERANDS}, Tensor w_scale, str options")
_conv_fp8 = _define("conv_fp8", f"{_OPERANDS}, str options", _conv_shapes)
_library.impl("conv_fp8", _with_rounded_weight, "CompositeExplicitAutograd")
