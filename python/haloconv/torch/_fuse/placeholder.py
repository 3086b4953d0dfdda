"""The handle that a running model gets. It turns into the tensor itself, in place, when that is exposed."""

import functools
import math
import weakref
from typing import Any

import torch
from torch import Tensor

from ..._abi import Error
from .. import _private
from .calls import replaced
from .specs import Spec
from .values import Handle, handled, value_of

# These read nothing that a placeholder lacks.
_PROPERTIES = "shape dtype device ndim layout requires_grad is_cuda is_cpu is_meta is_sparse is_nested"
_METHODS = "size dim numel stride is_contiguous is_floating_point is_complex element_size __len__"
HARMLESS = frozenset(
    [getattr(Tensor, name).__get__ for name in _PROPERTIES.split()]
    + [getattr(Tensor, name) for name in _METHODS.split()]
    + [torch.is_floating_point, torch.is_complex, torch.numel]
)


class Placeholder(Tensor, Handle):
    """It has the sizes, strides and type of PyTorch's tensor, and no memory."""

    real_class: type[Tensor] = Tensor

    # Models ask for these all the time, and PyTorch's way to an override takes microseconds.
    shape = property(lambda self: handled[id(self)].spec.shape)
    dtype = property(lambda self: handled[id(self)].spec.dtype)
    device = property(lambda self: handled[id(self)].spec.device)
    ndim = property(lambda self: handled[id(self)].spec.dim)

    def dim(self) -> int:
        return value_of(self).spec.dim

    def numel(self) -> int:
        return math.prod(value_of(self).spec.shape)

    def size(self, dim: Any = None) -> Any:
        shape = value_of(self).spec.shape
        if dim is None:
            return shape
        return shape[dim] if type(dim) is int and -len(shape) <= dim < len(shape) else Tensor.size(self, dim)

    def as_subclass(self, cls: Any) -> Any:
        """A subclass's __torch_function__ calls this on each result, of which it then has the only reference."""
        if not _private.is_subclass_function_disabled():
            return _exposed(self).as_subclass(cls)
        self.__class__ = placeholder_class(cls)
        return self

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        """For calls that the model's own thread does not make while the model runs."""
        if function in HARMLESS:
            with _private.DisableSubclassFunctions():
                return function(*arguments, **keywords or {})
        arguments, keywords = replaced((arguments, keywords or {}), _exposed)
        return function(*arguments, **keywords)

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:  # type: ignore[override]
        """For C++ code that was handed a placeholder. Autograd has already taken that for a leaf."""

        def checked(tensor: Tensor) -> Tensor:
            if isinstance(tensor, Placeholder) and value_of(tensor).spec.requires_grad:
                raise Error(f"C++ code called {operator} on a result that fuse had deferred: do not fuse this model")
            return _exposed(tensor)

        arguments, keywords = replaced((arguments, keywords or {}), checked)
        return operator(*arguments, **keywords)


def _exposed(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Placeholder):
        return tensor
    value = value_of(tensor)
    return value.owner.expose_from_outside(value)  # type: ignore[no-any-return]


@functools.cache
def placeholder_class(real_class: type[Tensor]) -> type[Placeholder]:
    if real_class is Tensor:
        return Placeholder
    return type(real_class.__name__, (Placeholder, real_class), {"real_class": real_class})


def new_placeholder(x: Spec) -> Placeholder:
    placeholder: Placeholder = _private.make_wrapper_subclass(
        Placeholder, x.shape, x.strides, None, None, x.dtype, torch.strided, x.device, False, x.requires_grad
    )
    _private.forbid_data_pointer(placeholder)
    return placeholder


def turn_into(placeholder: Placeholder, tensor: Tensor) -> Tensor:
    """Every reference to the placeholder then refers to the tensor. `tensor` is left as a placeholder for it."""
    _private.swap_tensors(placeholder, tensor)
    handled[id(tensor)] = handled.pop(id(placeholder))
    placeholder.__class__, tensor.__class__ = placeholder.real_class, Placeholder  # type: ignore[assignment]
    weakref.finalize(tensor, handled.pop, id(tensor))
    return placeholder
