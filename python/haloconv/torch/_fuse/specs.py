"""What PyTorch says of a tensor apart from its elements, and its rules for the strides and types of results."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._arrays import dense_strides
from .. import _private

Sizes = tuple[int, ...]
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
CACHE_ENTRIES = 2**14


@dataclass(eq=False, slots=True)
class Spec:
    """Hashed by identity, which is quick. `spec` gives equal ones the same object."""

    shape: torch.Size
    strides: Sizes
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool

    @property
    def dim(self) -> int:
        return len(self.shape)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@functools.lru_cache(CACHE_ENTRIES)
def spec(shape: Sizes, strides: Sizes, dtype: torch.dtype, device: torch.device, requires_grad: bool) -> Spec:
    return Spec(torch.Size(shape), strides, dtype, device, requires_grad)


def spec_of(tensor: Tensor) -> Spec:
    return spec(tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.requires_grad)


def result(shape: Sequence[int], strides: Sizes | str, dtype: torch.dtype, *inputs: Spec | None) -> Spec:
    """`strides` may be "first" or "last", for where the channels lie."""
    given = [each for each in inputs if each is not None]
    if isinstance(strides, str):
        strides = dense_strides(tuple(shape), strides)
    requires_grad = torch.is_grad_enabled() and any(each.requires_grad for each in given)
    return spec(tuple(shape), strides, dtype, given[0].device, requires_grad)


def are_equivalent(shape: Sequence[int], a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether two sets of strides differ only along axes of size 1."""
    return a == b or all(size == 1 or x == y for size, x, y in zip(shape, a, b, strict=True))


def lies(x: Spec, layout: str) -> bool:
    return are_equivalent(x.shape, x.strides, dense_strides(x.shape, layout))


def is_dense(x: Spec) -> bool:
    return are_equivalent(x.shape, x.strides, _strides_in(x.shape, sorted(range(x.dim), key=x.strides.__getitem__)))


def suggested_layout(shape: Sequence[int], strides: Sequence[int]) -> str:
    """PyTorch's suggest_memory_format."""
    if len(shape) not in LAST or strides[1] == 0:
        return "first"
    least = strides[1]
    for axis in (1, *range(len(shape) - 1, 1, -1), 0):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return "first"
        least = strides[axis] * shape[axis]
    return "last"


def layout_after(x: Spec, function: Callable[[Tensor], Tensor]) -> str:
    """Of an operator that keeps channels last on some devices and versions. It is tried on a tiny tensor."""
    if suggested_layout(x.shape, x.strides) == "first":
        return "first"
    tiny = torch.zeros((2,) * x.dim, dtype=x.dtype, device=x.device).movedim(-1, 1)
    return "first" if function(tiny).is_contiguous() else "last"


def pointwise_strides(shape: Sequence[int], inputs: Sequence[Spec], with_number: bool = False) -> Sizes:
    """As TensorIterator chooses them: the first input that can tell two axes apart says which is the inner one."""
    if not with_number and all(x.shape == tuple(shape) for x in inputs):
        for layout in ("first", "last") if len(shape) == 4 else ("first",):
            if all(lies(x, layout) for x in inputs):
                return dense_strides(tuple(shape), layout)
        if is_dense(inputs[0]) and all(x.strides == inputs[0].strides for x in inputs):
            return inputs[0].strides
    return _sorted_strides(shape, inputs)


def preserved_strides(x: Spec) -> Sizes:
    """Of a copy."""
    return x.strides if is_dense(x) else _sorted_strides(x.shape, [x])


def _sorted_strides(shape: Sequence[int], inputs: Sequence[Spec]) -> Sizes:
    rank = len(shape)
    broadcast = [
        [0] * (rank - x.dim) + [x.strides[axis] * (x.shape[axis] == shape[axis]) for axis in range(-x.dim, 0)]
        for x in inputs
    ]

    def compare(a: int, b: int) -> int:
        for strides in broadcast:
            if strides[a] and strides[b] and (strides[a] != strides[b] or shape[a] > shape[b]):
                return -1 if strides[a] < strides[b] else 1
        return 0

    order = list(reversed(range(rank)))
    for start in range(1, rank):
        moving = start
        for other in reversed(range(start)):
            outcome = compare(order[other], order[moving])
            if outcome < 0:
                break
            if outcome > 0:
                order[other], order[moving], moving = order[moving], order[other], other
    return _strides_in(shape, order)


def _strides_in(shape: Sequence[int], inner_to_outer: Sequence[int]) -> Sizes:
    strides, step = [0] * len(shape), 1
    for axis in inner_to_outer:
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def is_autocast(operator: str, x: Spec) -> bool:
    """Whether autocast is on, and has a rule for this ATen operator that touches x."""
    kind = x.device.type
    is_on = x.dtype != torch.float64 and torch.is_autocast_enabled(kind)
    return is_on and _private.has_kernel(f"aten::{operator}", f"Autocast{kind.upper()}")


def widened_type(operator: str, x: Spec) -> torch.dtype:
    """Of an operator that autocast may run in float32."""
    return torch.float32 if is_autocast(operator, x) else x.dtype


def is_widening(narrow: torch.dtype, wide: torch.dtype) -> bool:
    return wide == torch.float32 and narrow.itemsize == 2


def has_channels_last(tensor: Tensor) -> bool:
    return tensor.dim() in LAST and tensor.stride(1) == 1 and tensor.size(1) > 1
