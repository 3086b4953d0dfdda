"""When a call of our own operators may go around PyTorch's dispatcher, which halves the host's time."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._abi import InvalidArgumentError
from ._private import below_autograd, dispatch_mode_count, frame_being_compiled, is_tracing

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


class Operator(NamedTuple):
    default: Any
    bare: Any  # The same, unseen by autograd and autocast, so that it runs no Python.


def define(library: torch.library.Library, schema: str, shapes: Callable[..., Any], tags: Sequence[Any]) -> Operator:
    name, _, rest = schema.partition("(")
    names = name, f"{name}_bare"
    for each in names:
        library.define(f"{each}({rest}", tags=tags)
        library.impl(each, shapes, "Meta")
    library.impl(names[1], torch.library.fallthrough_kernel, "Autograd")
    return Operator(*(getattr(torch.ops.haloconv, each).default for each in names))


def without_autograd(operator: Operator, *arguments: Any) -> Any:
    """Any trace but torch.compile's may be differentiated later, so it must show the operator that has a derivative."""
    if not dispatch_mode_count() or frame_being_compiled() is not None:
        return operator.bare(*arguments)
    with below_autograd():
        return operator.default(*arguments)
