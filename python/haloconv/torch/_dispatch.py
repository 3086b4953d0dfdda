"""When a call of our own operators may go around PyTorch's dispatcher, which halves the host's time."""

from collections.abc import Iterable

import torch
from torch import Tensor

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


def needs_dispatch(tensors: Iterable[Tensor | None]) -> bool:
    """Whether anything may want to see the operator."""
    for each in tensors:
        if each is not None and (type(each) not in PLAIN_TENSORS or each.is_neg() or each.is_meta):
            return True
    return bool(torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())
