"""The tensors of a running model, some of which are not computed yet."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .specs import Spec
from .steps import Step

_NOTHING: Callable[[], Any] = type(None)

# By the id of each live handle. An attribute would not do: subclasses such as MONAI's copy __dict__ to each result.
handled: dict[int, "Value"] = {}


class Handle:
    """What the model has in place of a pending or held tensor."""


def value_of(handle: object) -> "Value":
    return handled[id(handle)]


class Value:
    """A value is in one of three states, and only moves on to a later one.

    Pending: it has a step and inputs, but no tensor.
    Held: its tensor is computed, in any layout. The model has only a handle to it, so it cannot change unseen.
    Exposed: the model has the tensor itself, with the strides of `spec`.
    """

    __slots__ = (
        "__weakref__", "base", "depth", "fp8_scale", "handle", "inputs", "is_exposed", "is_shared", "kind",
        "module", "moments", "owner", "serial", "spec", "step", "tensor", "users", "version",
    )  # fmt: skip

    step: Step
    depth: int  # Of pending steps since the last convolution.
    serial: int
    module: Any  # That made the call.
    owner: Any  # The deferral that has made it.

    def __init__(self, spec: Spec, kind: str = "", tensor: Tensor | None = None, is_exposed: bool = False) -> None:
        self.spec, self.kind, self.tensor, self.is_exposed = spec, kind, tensor, is_exposed
        self.inputs: Sequence[Any] = ()
        self.users: list[weakref.ref[Value]] = []
        self.handle = _NOTHING  # A weak reference.
        self.base: Value | None = None  # Of which PyTorch's tensor would be a view.
        self.is_shared = False  # Its memory is also another value's, or a backward pass's, where PyTorch's is not.
        self.moments: Tensor | None = None
        self.fp8_scale: Callable[[], Tensor] | None = None  # Of a norm's result, whether or not that is in e4m3 yet.
        self.version: int | None = None

    def is_pending(self, *kinds: str) -> bool:
        return self.tensor is None and self.kind in kinds

    def readers(self) -> list["Value"]:
        """The values that may yet read it."""
        return [user for ref in self.users if (user := ref()) and (user.tensor is None or user.base is self)]

    def is_private(self) -> bool:
        """Whether its one user is all that can ever read it."""
        return self.handle() is None and not self.is_exposed and (len(self.users) == 1 or len(self.readers()) == 1)

    def can_be_skipped(self) -> bool:
        """Whether a cheap step may be done inside its user. If the value is needed after all, it is computed then.

        That tensor would not be on the path of the gradient, which the model could see.
        """
        return self.tensor is None and (not self.spec.requires_grad or self.handle() is None)

    def root(self) -> "Value":
        return self.base.root() if self.base else self

    def is_same(self, other: "Value") -> bool:
        """Each use of an exposed tensor makes a value of its own."""
        return self is other or (self.is_exposed and self.tensor is other.tensor)


_TAIL = frozenset(("activation", "add", "mul", "scale", "offset", "same", "cast", "permute"))


def tail_ending_at(value: Value, is_head: Callable[[Value], bool]) -> list[Value]:
    """The longest run of elementwise steps that ends at the value, and of which nothing else reads any result.

    It starts at a head if it can. Of two branches that are added, it takes the later, so that neither waits.
    """
    if value.kind not in _TAIL or is_head(value):
        return [value]
    inputs = value.inputs
    if len(inputs) == 2:
        inputs = [each for each in inputs if each.tensor is None and each.spec.shape == value.spec.shape]
        inputs.sort(key=lambda each: -each.serial)
    longest: list[Value] = []
    for each in inputs:
        if each.tensor is None and each.is_private() and (each.kind in _TAIL or is_head(each)):
            run = tail_ending_at(each, is_head)
            if is_head(run[0]):
                longest = run
                break
            longest = longest or run
    longest.append(value)
    return longest


def other_input(value: Value, known: Value) -> Value:
    return value.inputs[value.inputs[0] is known]  # type: ignore[no-any-return]


def is_residual(total: Value, known: Value) -> bool:
    """Whether `total` adds to `known` another tensor of the same shape and type."""
    if total.kind != "add":
        return False
    other, x = other_input(total, known), known.spec
    return (
        other is not known
        and (other.spec.shape, other.spec.dtype) == (x.shape, x.dtype)
        and total.spec.shape == x.shape
    )
