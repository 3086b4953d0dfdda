"""When a call of our own operators may go around PyTorch's dispatcher, which halves the host's time."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._abi import InvalidArgumentError
from ._private import dispatch_mode_count, is_tracing

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


def needs_dispatch(tensors: Iterable[Tensor | None]) -> bool:
    """Whether anything may want to see the operator."""
    for each in tensors:
        if each is not None and (type(each) not in PLAIN_TENSORS or each.is_neg() or each.is_meta):
            return True
    return bool(dispatch_mode_count() or is_tracing())


def check_devices(names: Sequence[str], arguments: Sequence[Any]) -> None:
    """One meta tensor among real ones sends a call to the function for shapes, which would compute nothing."""
    for name, tensor in zip(names, arguments, strict=False):
        if tensor is not None and tensor.device != arguments[0].device:
            raise InvalidArgumentError(f"{name} is on {tensor.device}, but x is on {arguments[0].device}")
