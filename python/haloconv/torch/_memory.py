"""New tensors and the current stream, at little cost to the host: a training step asks for hundreds of each."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from .._arrays import dense_strides
from .._problem import Sizes

Blank = tuple[Sizes, Sizes, torch.dtype]  # A new tensor's shape, strides and type.


def contiguous(shape: Sequence[int], dtype: torch.dtype) -> Blank:
    return tuple(shape), dense_strides(tuple(shape), "first"), dtype


def workspace_of(size: int) -> Blank:
    """PyTorch's allocator reuses a tensor only for later work on the same stream, so this may be dropped at once."""
    return (size,), (1,), torch.uint8


def addresses_of(tensors: Iterable[Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


class Memory:
    """Of the CPU, or of one GPU."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._gpu = device, device.index if device.type == "cuda" else None
        # What compiled graphs call. It skips the dispatcher, so it knows only the current GPU, and does not fill the
        # tensor with NaN as PyTorch's deterministic mode would.
        self._allocate = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)

    def new(self, blank: Blank) -> Tensor:
        is_current = self._gpu is None or self._gpu == torch._C._cuda_getDevice()
        if self._allocate and is_current and not torch._C._get_deterministic_algorithms():
            tensor: Tensor = self._allocate(*blank)
            return tensor
        return torch.empty_strided(blank[0], blank[1], dtype=blank[2], device=self._device)

    def stream(self) -> int:
        return 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
