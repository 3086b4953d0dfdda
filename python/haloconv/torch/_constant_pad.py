"""The one stand-in that is written in Python: PyTorch's stable C interface cannot pass the value, a Scalar."""

import warnings

import torch
from torch import Tensor

from . import _private

_library = torch.library.Library("haloconv", "FRAGMENT")
# It gives None if PyTorch is to pad.
_library.define("constant_pad(Tensor x, int[] amounts, float value) -> Tensor")
_library.impl("constant_pad", torch.library.fallthrough_kernel, "Autograd")
_pad = torch.ops.haloconv.constant_pad.default


def override_constant_pad(on_cpu: bool) -> torch.library.Library:
    """In force until the result is destroyed."""
    kernels = torch.library.Library("aten", "IMPL")
    for key in ("CUDA", "CPU") if on_cpu else ("CUDA",):
        _override(kernels, key)
    return kernels


def _override(kernels: torch.library.Library, key: str) -> None:
    original = torch.library.get_kernel("aten::constant_pad_nd", key)
    keys = _private.DispatchKeySet(getattr(_private.DispatchKey, key))

    def constant_pad(x: Tensor, amounts: list[int], value: complex = 0) -> Tensor:
        padded: Tensor | None = None if isinstance(value, complex) else _pad(x, amounts, value)
        return original.call_boxed(keys, x, amounts, value) if padded is None else padded

    _private.hide_from_dynamo(constant_pad)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        kernels.impl("constant_pad_nd", constant_pad, key)
