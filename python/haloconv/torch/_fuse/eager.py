"""Defers the calls of a model whose Python runs as it is."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._abi import Error
from .. import _private
from .calls import KNOWN, ONLY_READS, Interceptor, tensors_in
from .placeholder import HARMLESS, Placeholder, new_placeholder, turn_into
from .specs import Spec, are_equivalent, spec_of
from .values import Value, value_of

TOO_SMALL = "its input is so small that fusing would cost the host more than it saves"
_PLAIN = frozenset((Tensor, torch.nn.Parameter, Placeholder))


class _Context(NamedTuple):
    """What a call's meaning depends on besides its arguments. PyTorch does not say when any of this changes."""

    modes: tuple[bool, bool, torch.dtype | None, torch.dtype | None]  # Gradients, inference, and autocast twice.
    saved_tensor_hooks: object
    stream: int
    is_transformed: bool


def _context() -> tuple[Any, ...]:
    cuda = cpu = None
    if _private.is_any_autocast_enabled():
        cuda = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None
        cpu = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    return (
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), cuda, cpu),
        _private.saved_tensor_hooks(True),
        _private.current_stream(),
        _private.is_transformed(),
    )


class _Thread(threading.local):
    scope: "Scope | None" = None


_thread = _Thread()


def listening_scope() -> "Scope | None":
    scope = _thread.scope
    return scope if scope is not None and scope.is_listening else None


class Scope(TorchFunctionMode, Interceptor):
    """One call of a fused model. It sees each call into PyTorch that this thread makes."""

    def __init__(self) -> None:
        Interceptor.__init__(self)
        self.is_listening = False
        self._home = self._seen = _Context(*_context())
        self.modes = self._home.modes
        self._stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None
        self._modes_left: int | None = None  # How many others were on PyTorch's stack, while this one is off it.

    def run(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        outer, _thread.scope = _thread.scope, self
        try:
            with self:
                self.is_listening = True
                returned = function(*arguments, **keywords)
        except BaseException:
            self.is_listening = False
            with contextlib.suppress(Exception):  # As where a checkpoint has stopped its second run early.
                self._expose_all()
            raise
        else:
            self.is_listening = False
            self._close(returned)
            return returned
        finally:
            _thread.scope = outer

    def run_unwatched(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        """Its calls cost what they do unfused. No step is pending meanwhile, and placeholders expose themselves."""
        modes = _private.function_modes()
        # A checkpoint's second run must save the same tensors, even if the library is off by then.
        if modes[-1:] != [self] or self._home.saved_tensor_hooks:
            return function(*arguments, **keywords)
        self.found.append((self.module, TOO_SMALL))
        with self._at_home():
            self.before_any_call([each for each in (*arguments, *keywords.values()) if isinstance(each, Tensor)])
            self.compute_all()
        self.__exit__(None, None, None)
        self._modes_left = len(modes) - 1
        try:
            return function(*arguments, **keywords)
        finally:
            self.watch_again(always=True)

    def is_unwatched(self) -> bool:
        return self._modes_left is not None

    def watch_again(self, always: bool = False) -> None:
        """A mode that the model has entered since must stay on top, or leaving it would remove this one."""
        if self._modes_left is not None and (always or self._modes_left == len(_private.function_modes())):
            self._modes_left = None
            self.__enter__()

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if torch.compiler.is_dynamo_compiling() or function in HARMLESS or not self.is_listening:
            return function(*arguments, **keywords)
        self.is_listening = False
        try:
            if _context() != self._seen:
                self._follow_context()
            if function in KNOWN and self._seen is self._home:
                if _PLAIN.issuperset(types) or _private.is_subclass_function_disabled():
                    returned = self.call(function, arguments, keywords)
                else:
                    returned = self._through_subclass(function, types, arguments, keywords)
                if returned is ONLY_READS:
                    return function(*arguments, **keywords)
                if returned is not NotImplemented:
                    return returned
            self.before_any_call((*arguments, *keywords.values()))
            return function(*arguments, **keywords)
        finally:
            self.is_listening = True

    def _through_subclass(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        """A subclass that only adds to PyTorch's results does so to the placeholder. Its inner call comes back here."""
        classes = {getattr(each, "real_class", each) for each in types} - _PLAIN
        if len(classes) > 1 or not _has_plain_memory(subclass := classes.pop()):
            return self._declined(function, "it is given a subclass of Tensor that the library does not take")
        self.is_listening = True
        try:
            with self:
                return subclass.__torch_function__(function, (subclass,), arguments, keywords)
        finally:
            self.is_listening = False

    def spec_of(self, tensor: Tensor) -> Spec | None:
        if type(tensor) not in _PLAIN and not _has_plain_memory(type(tensor)):
            return None
        if tensor.layout is not torch.strided or tensor.is_nested or not _private.has_storage(tensor):
            return None
        # Memory that NumPy or another library also has cannot be resized.
        return spec_of(tensor) if tensor.untyped_storage().resizable() or _is_mapped_parameter(tensor) else None

    def can_update(self, statistics: Sequence[Any]) -> bool:
        return not any(map(_is_mapped_parameter, statistics))

    def watch(self, value: Value, tensor: Tensor) -> None:
        super().watch(value, tensor)
        if value.spec.requires_grad and not value.kind:
            _keep_gradient_channels_first(tensor)

    def _as_written(self, value: Value) -> Tensor:
        tensor = super()._as_written(value)
        if value.kind == "norm":
            _keep_gradient_channels_first(tensor)
        return tensor

    def plain(self, tensor: Tensor) -> Tensor:
        if _is_mapped_parameter(tensor):
            return tensor.clone()
        return tensor if type(tensor) in _PLAIN else tensor.as_subclass(Tensor)

    def new_handle(self, value: Value) -> Placeholder:
        return new_placeholder(value.spec)

    def hand_over(self, value: Value, tensor: Tensor) -> Tensor:
        placeholder = value.handle()
        # C++ has made it an input of an autograd function, whose gradient would then go nowhere.
        if placeholder is not None and value.spec.requires_grad and _private.use_count(placeholder) > 1:
            raise Error("compiled code was handed a result that fuse had deferred: do not fuse this model")
        if placeholder is None:
            return tensor
        try:
            return self.plain(turn_into(placeholder, tensor))
        except RuntimeError:  # The profiler refers to the tensor, which forbids the swap.
            return self.plain(turn_into(placeholder, tensor.as_strided(tensor.shape, tensor.stride())))

    def alias(self, tensor: Tensor) -> Tensor:
        # Unlike a view, this has its own count of writes. The second line restores the strides of axes of size 1.
        alias: Tensor = _private.unsafe_view(tensor, tensor.shape)
        alias.data = tensor.data
        return alias

    def as_promised(self, value: Value, tensor: Tensor) -> Tensor:
        x = value.spec
        if value.is_shared or not are_equivalent(x.shape, tensor.stride(), x.strides):
            moved = torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device=x.device).copy_(tensor.detach())
        elif tensor.stride() != x.strides:
            moved = tensor.detach().as_strided(x.shape, x.strides)
        else:
            return tensor
        if not tensor.requires_grad:
            return moved
        tensor.data = moved  # It stays the tensor through which earlier readers' gradients flow.
        return tensor

    def expose_from_outside(self, value: Value) -> Tensor:
        with self._at_home():
            tensor = self.expose(value)
            self.protect(tensor)
        return value.handle() if value.handle() is not None else tensor

    @contextlib.contextmanager
    def aside(self, arguments: Any) -> Iterator[None]:
        """For code that must get real tensors, and whose calls are not to be deferred."""
        with self._at_home():
            self.before_any_call(arguments)
            self.compute_all()
        with self._deaf():
            yield

    def has_other_saved_tensor_hooks(self) -> bool:
        return bool(_private.saved_tensor_hooks(True) != self._home.saved_tensor_hooks)

    @contextlib.contextmanager
    def _deaf(self) -> Iterator[None]:
        was_listening, self.is_listening = self.is_listening, False
        is_on_top = was_listening and _private.function_modes()[-1:] == [self]
        if is_on_top:
            self.__exit__(None, None, None)
        try:
            yield
        finally:
            self.is_listening = was_listening
            if is_on_top:
                self.__enter__()

    @contextlib.contextmanager
    def _at_home(self) -> Iterator[None]:
        """Puts back the context in which the pending steps were called."""
        now, home = _Context(*_context()), self._home
        with self._deaf(), contextlib.ExitStack() as stack:
            if now.modes != home.modes:
                gradients, inference, *types = home.modes
                stack.enter_context(torch.inference_mode(inference))
                stack.enter_context(torch.set_grad_enabled(gradients))
                for kind, dtype, current in zip(("cuda", "cpu"), types, now.modes[2:], strict=True):
                    if dtype != current:
                        stack.enter_context(torch.autocast(kind, dtype, enabled=dtype is not None))
            if now.is_transformed:
                stack.enter_context(_private.untransformed())
            while (hooks := _private.saved_tensor_hooks(True)) not in (None, home.saved_tensor_hooks):
                _private.pop_saved_tensor_hooks()
                stack.callback(_private.push_saved_tensor_hooks, *hooks)
            if now.stream != home.stream:
                stream = self._stream or torch.cuda.default_stream()
                stack.callback(torch.cuda.current_stream().wait_stream, stream)
                stack.enter_context(torch.cuda.stream(stream))
            yield

    def _follow_context(self) -> None:
        """Calls are deferred under any modes, but not under other hooks, on another stream or inside a transform."""
        self._expose_all()
        now = _Context(*_context())
        self._seen = now
        if now[1:] == self._home[1:]:
            self._home, self.modes = now, now.modes

    def _expose_all(self) -> None:
        with self._at_home():
            for value in self.live_values():
                self.expose(value)
            self.compute_all()

    def _close(self, returned: Any) -> None:
        """Copies that the model keeps for its next call, such as a cache of frames, stay in the library's layout."""
        is_captured = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        may_stay = not is_captured and _private.frame_callback() is None
        with self._at_home():
            for each in tensors_in([returned]):
                if isinstance(each, Placeholder):
                    self.expose(value_of(each))
            for value in self.live_values():
                if not (may_stay and self._is_a_kept_copy(value)):
                    self.expose(value)
            self.compute_all()
        self.module, self._values = None, []

    def _is_a_kept_copy(self, value: Value) -> bool:
        x = value.spec
        if value.kind not in ("clone", "cat") or x.requires_grad or x.dim != 5:
            return False
        return not are_equivalent(x.shape, self.compute(value).stride(), x.strides)


def _keep_gradient_channels_first(tensor: Tensor) -> None:
    """For one sample on the CPU, PyTorch's `instance_norm` misreads a gradient with channels last, as ours may have."""
    if tensor.is_cpu and tensor.grad_fn and tensor.dim() > 3 and len(tensor) == 1 and tensor.is_contiguous():
        place = tensor.output_nr
        tensor.grad_fn.register_prehook(
            lambda given: tuple(g.contiguous() if at == place and g is not None else g for at, g in enumerate(given))
        )


def _has_plain_memory(cls: type) -> bool:
    return issubclass(cls, Tensor) and cls.__torch_dispatch__ is Tensor.__torch_dispatch__ and not _is_lazy(cls)


def _is_lazy(cls: type) -> bool:
    return issubclass(cls, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer))


def run_aside(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    scope = listening_scope()
    if scope is None:
        return function(*arguments, **keywords)
    with scope.aside((*arguments, *keywords.values())):
        return function(*arguments, **keywords)


_private.hide_from_dynamo(Scope.__torch_function__)
_private.hide_from_dynamo(run_aside, but_not_callees=True)


def _is_mapped_parameter(tensor: Tensor) -> bool:
    """As safetensors loads them. Nothing tells them from NumPy's memory, so a deferred step reads a copy."""
    return type(tensor) is torch.nn.Parameter and tensor.is_cpu and not tensor.untyped_storage().resizable()
