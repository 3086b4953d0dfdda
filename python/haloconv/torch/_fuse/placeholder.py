"""The handle that a running model gets. It turns into the tensor itself, in place, when that is exposed."""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._abi import Error
from .. import _private
from .calls import Handle, replaced
from .values import Value

# These read nothing that a placeholder lacks.
_PROPERTIES = "shape dtype device ndim layout requires_grad is_cuda is_cpu is_meta is_sparse is_nested"
_METHODS = "size dim numel stride is_contiguous is_floating_point is_complex element_size __len__"
HARMLESS = frozenset(
    [getattr(Tensor, name).__get__ for name in _PROPERTIES.split()]
    + [getattr(Tensor, name) for name in _METHODS.split()]
    + [torch.is_floating_point, torch.is_complex, torch.numel]
)


class _State:
    """It is kept beside a placeholder, since subclasses such as MONAI's copy a tensor's __dict__ to each result."""

    __slots__ = ("expose", "owner", "value")

    def __init__(self, owner: Tensor, value: Value, expose: Callable[[Value], Tensor]) -> None:
        self.value, self.expose = value, expose
        self.owner = weakref.ref(owner, functools.partial(_states.pop, id(owner)))
        _states[id(owner)] = self


_states: dict[int, _State] = {}


class Placeholder(Tensor, Handle):
    """It has the sizes, strides and type of PyTorch's tensor, and no memory."""

    real_class: type[Tensor] = Tensor

    @property
    def haloconv_value(self) -> Value:
        return _states[id(self)].value

    @haloconv_value.setter
    def haloconv_value(self, value: Value) -> None:
        _states[id(self)].value = value

    # Models ask for these all the time, and PyTorch's way to an override takes microseconds.
    shape = property(lambda self: _states[id(self)].value.spec.shape)
    dtype = property(lambda self: _states[id(self)].value.spec.dtype)
    device = property(lambda self: _states[id(self)].value.spec.device)
    ndim = property(lambda self: _states[id(self)].value.spec.dim)

    def dim(self) -> int:
        return self.haloconv_value.spec.dim

    def numel(self) -> int:
        return math.prod(self.haloconv_value.spec.shape)

    def size(self, dim: Any = None) -> Any:
        shape = self.haloconv_value.spec.shape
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
            if isinstance(tensor, Placeholder) and tensor.haloconv_value.spec.requires_grad:
                raise Error(f"C++ code called {operator} on a result that fuse had deferred: do not fuse this model")
            return _exposed(tensor)

        arguments, keywords = replaced((arguments, keywords or {}), checked)
        return operator(*arguments, **keywords)


def _exposed(tensor: Tensor) -> Tensor:
    return _states[id(tensor)].expose(tensor.haloconv_value) if isinstance(tensor, Placeholder) else tensor


@functools.cache
def placeholder_class(real_class: type[Tensor]) -> type[Placeholder]:
    if real_class is Tensor:
        return Placeholder
    return type(real_class.__name__, (Placeholder, real_class), {"real_class": real_class})


def new_placeholder(value: Value, expose: Callable[[Value], Tensor]) -> Placeholder:
    x = value.spec
    placeholder: Placeholder = _private.make_wrapper_subclass(
        Placeholder, x.shape, x.strides, None, None, x.dtype, torch.strided, x.device, False, x.requires_grad
    )
    _private.forbid_data_pointer(placeholder)
    _State(placeholder, value, expose)
    return placeholder


def turn_into(placeholder: Placeholder, tensor: Tensor) -> Tensor:
    """Every reference to the placeholder then refers to the tensor. `tensor` is left as a placeholder for it."""
    _private.swap_tensors(placeholder, tensor)
    state = _states.pop(id(placeholder))
    placeholder.__class__, tensor.__class__ = placeholder.real_class, Placeholder  # type: ignore[assignment]
    _State(tensor, state.value, state.expose)
    return placeholder
