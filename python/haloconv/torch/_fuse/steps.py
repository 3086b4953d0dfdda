"""Reads single calls, however they were spelled, and says what PyTorch would return for them.

A reader takes the function and its arguments, with an Operand for each tensor. It accepts only calls that cannot fail.
For all others it returns None or raises, and PyTorch then runs the call and raises its own error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .specs import (
    LAST,
    Spec,
    has_channels_last,
)

Function = Callable[..., Any]


@dataclass(eq=False, slots=True)
class Operand(Spec):
    place: int  # Among the call's tensors.


@dataclass(eq=False, slots=True)
class Step:
    kind: str
    spec: Spec
    run: Function  # The call as written, on `inputs`.
    inputs: Sequence[Operand | None]
    detail: Any = None
    in_place: bool = False


class Activation(NamedTuple):
    name: str
    slope: float = 0


class Norm(NamedTuple):
    """Its inputs are x, the weight, the bias, the running mean and the running variance."""

    kind: str
    eps: float
    axis: int = 1
    groups: int = 1
    training: bool = True
    momentum: float = 0.1


READERS: dict[Function, Function] = {}


def functions_named(names: str) -> list[Function]:
    found = (getattr(space, name, None) for name in names.split() for space in (torch, F, Tensor))
    return [each for each in found if callable(each)]


def reads(names: str) -> Callable[[Function], Function]:
    def register(reader: Function) -> Function:
        READERS.update(dict.fromkeys(functions_named(names), reader))
        return reader

    return register


def overwrites(function: Function) -> bool:
    return function.__name__.endswith("_") and not function.__name__.endswith("__")


def itself(x: Operand) -> Step:
    return Step("itself", x, lambda x: x, (x,))


def axis_of(dim: Any, rank: int) -> int:
    (dim,) = dim if isinstance(dim, (list, tuple)) else (dim,)
    return range(rank)[dim]  # type: ignore[no-any-return]


def is_number(value: object) -> bool:
    """One that every type can hold."""
    return isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) <= 65504


def is_image(x: Spec) -> bool:
    return 3 <= x.dim <= 5


def joined(pieces: Sequence[Tensor], axis: int, like: Tensor) -> Tensor:
    """One piece with its channels first would make PyTorch lay the whole result out so."""
    if has_channels_last(like):
        pieces = [piece.to(memory_format=LAST[like.dim()]) for piece in pieces]
    return torch.cat(list(pieces), axis)


def silu_like(product: Step) -> Step:
    """For x * sigmoid(x)."""
    return Step("activation", product.spec, F.silu, (), Activation("silu"))


def blank_like(x: Spec) -> Tensor:
    return torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device="meta")
