"""The stand-ins that are written in Python, since PyTorch's stable C interface cannot pass a Scalar."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _private

Kernel = Callable[..., Tensor]

_library = torch.library.Library("haloconv", "FRAGMENT")
# It gives None if PyTorch is to pad.
_library.define("constant_pad(Tensor x, int[] amounts, float value) -> Tensor")
_library.impl("constant_pad", torch.library.fallthrough_kernel, "Autograd")
_pad = torch.ops.haloconv.constant_pad.default

# Whether each one's gradient takes its layout from x, and not from the gradient that it is given.
_ACTIVATIONS = {"threshold": True, "leaky_relu": True, "silu": False, "gelu": False}
_LEAST_ELEMENTS = 2**20  # As in src/torch/copy.cpp.


class StandIns:
    """In force until `remove`. With `everything`, they also take CPU tensors and small ones."""

    def __init__(self, everything: bool) -> None:
        self._kernels, self._everything = torch.library.Library("aten", "IMPL"), everything
        self._override("constant_pad_nd", _constant_pad)

    def add_activation_gradients(self) -> None:
        """Python costs each call microseconds, so these wait until a model needs them."""
        least = 0 if self._everything else _LEAST_ELEMENTS
        for name, follows_x in _ACTIVATIONS.items():
            into = getattr(torch.ops.aten, f"{name}_backward").grad_input
            self._override(f"{name}_backward", functools.partial(_in_one_layout, least, follows_x, into))

    def remove(self) -> None:
        _private.unregister(self._kernels)

    def _override(self, name: str, stand_in: Kernel) -> None:
        for key in ("CUDA", "CPU") if self._everything else ("CUDA",):
            keys = _private.DispatchKeySet(getattr(_private.DispatchKey, key))
            original = functools.partial(torch.library.get_kernel(f"aten::{name}", key).call_boxed, keys)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                self._kernels.impl(name, functools.partial(stand_in, original), key)


def _constant_pad(original: Kernel, x: Tensor, amounts: list[int], value: complex = 0) -> Tensor:
    padded: Tensor | None = None if isinstance(value, complex) else _pad(x, amounts, value)
    return original(x, amounts, value) if padded is None else padded


def _in_one_layout(
    least: int, follows_x: bool, into: Kernel, original: Kernel, dy: Tensor, x: Tensor, *rest: Any, **named: Any
) -> Tensor:
    """On two layouts, PyTorch's kernel takes several times as long as a change of layout and the same kernel on one."""
    if dy.stride() != x.stride() and x.numel() >= least and _have_both_layouts(dy, x):
        dy, x = (torch.empty_like(x).copy_(dy), x) if follows_x else (dy, torch.empty_like(dy).copy_(x))
        return into(dy, x, *rest, **named, grad_input=dy if follows_x else x)  # The copy, so no more memory is taken.
    return original(dy, x, *rest, **named)


def _have_both_layouts(a: Tensor, b: Tensor) -> bool:
    first, last = (a, b) if a.is_contiguous() else (b, a)
    is_alike = (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device) and a.dim() in (4, 5)
    return is_alike and first.is_contiguous() and not last.is_contiguous() and last.movedim(1, -1).is_contiguous()


for _function in (_constant_pad, _in_one_layout):
    _private.hide_from_dynamo(_function)
