"""haloconv.torch.fuse: makes each call of a model open a scope, in which its calls into PyTorch are deferred."""

import functools
import inspect
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ..._abi import InvalidArgumentError
from .. import _inductor, _private
from .._switch import can_run, current_settings
from .deferral import Finding
from .eager import TOO_SMALL, Scope, listening_scope, run_aside
from .reach import compiled_callee
from .specs import CACHE_ENTRIES

Model = TypeVar("Model", bound=nn.Module)

# Module.__call__ calls what is under the first name, which copies and pickles leave out. The second puts it back.
_SLOT, _MARK = "_compiled_call_impl", "_haloconv_fused"
_MODULE_CALL = nn.Module.__call__.__code__
# Fusing a block repays the host if the GPU needs so long to read its input. In training, Python's backward passes
# cost more, and fusing saves less.
_LEAST_SECONDS, _TIMES_IN_TRAINING = 40e-6, 8
_PRODUCTS_IN_A_BYTES_TIME = 750
_said: set[str] = set()


class _Thread(threading.local):
    fusing_calls = 0  # So far.
    is_idle = False  # Whether it is within a call like one that fused nothing.


_thread = _Thread()


class Fusion(NamedTuple):
    """Either `steps` became one operator, or a convolution, a norm or a whole module ran as written, for a `reason`."""

    module: str  # Its name in the model.
    steps: tuple[str, ...] = ()
    reason: str = ""


def fuse(model: Model, *, verbose: bool = True) -> Model:
    """Run the steps around the model's convolutions as fused operators, from its next call on. It returns `model`.

    Its classes, parameters, buffers and Python stay the same. With `verbose`, a call says on standard error what it
    fused, unless an earlier one has said the same. `fusions` gives the whole list.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgumentError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    for module in model.modules():
        vars(module)[_MARK] = _armed(module, bool(verbose), module is model)
    return model


def fuse_every_model() -> None:
    """For programs that are not edited. It leaves no mark in their pickles."""

    def arm(parent: nn.Module, _: str, child: nn.Module | None) -> None:
        for module in (parent, child):
            if module is not None and _SLOT not in vars(module):
                _armed(module, True, False)

    nn.modules.module.register_module_module_registration_hook(arm)


def fusions(model: nn.Module) -> list[Fusion]:
    """What the calls of a fused model have fused so far, and why any convolution or norm was left."""
    entries = ((name, vars(module).get(_MARK) or vars(module).get(_SLOT)) for name, module in model.named_modules())
    return [
        Fusion(name, reason=finding) if isinstance(finding, str) else Fusion(name, finding)
        for name, entry in entries
        if isinstance(entry, _Entry)
        for finding in entry.findings.elements()
    ]


class _Entry:
    """Stands between a module's __call__ and its hooks."""

    def __init__(self, module: nn.Module, verbose: bool, is_root: bool) -> None:
        self.module, self.verbose, self.is_root = weakref.ref(module), verbose, is_root
        self.findings: Counter[tuple[str, ...] | str] = Counter()  # The most that any one call has found.
        self.reported: set[int] = set()
        self.role, self._mean_filter, self._has_blocks = "", 0.0, False
        self._idle_calls: set[object] = set()  # Whose blocks were all too small.

    def __reduce__(self) -> tuple[Any, ...]:
        return _armed, (self.module(), self.verbose, self.is_root)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        module: Any = self.module()
        if torch.compiler.is_dynamo_compiling():
            return module._call_impl(*arguments, **keywords)
        # A copy of the module's __dict__, as DataParallel makes, has this same entry.
        caller = sys._getframe(1)
        if caller.f_code is _MODULE_CALL:
            module = caller.f_locals["self"]
        del caller
        # A checkpoint's first run must fuse as its second will.
        if _thread.is_idle and not _private.saved_tensor_hooks(True):
            return module._call_impl(*arguments, **keywords)
        # torch.compile would take any frame from here on.
        if _private.frame_callback() is not None and not _private.has_compiler_given_up():
            if self.is_root:
                return _on_a_fresh_stack(module._call_impl, arguments, keywords)
            return module._call_impl(*arguments, **keywords)
        scope, role = listening_scope(), self.role or self._find_role(module)
        if scope is None:
            if self._has_blocks:
                return _on_a_fresh_stack(self._outermost, (module, *arguments), keywords)
            return self._outermost(module, *arguments, **keywords)
        # A checkpoint will run the module again outside this scope, and must then save the same tensors.
        if role == "opaque" or (role == "opens" and scope.has_other_saved_tensor_hooks()):
            return run_aside(functools.partial(self._outermost, module), arguments, keywords)
        outer, scope.module = scope.module, self
        try:
            if role == "opens" and scope.is_unwatched():
                if not self._has_little_work(module, arguments, keywords):
                    scope.watch_again()
            elif role == "opens" and module._modules and self._has_little_work(module, arguments, keywords):
                return scope.run_unwatched(module._call_impl, arguments, keywords)
            return module._call_impl(*arguments, **keywords)
        finally:
            scope.module = outer

    def _find_role(self, module: nn.Module) -> str:
        """Transformer blocks and the like have nothing to fuse, and PyTorch has faster ways for some if not watched."""
        with _private.DisableFunctions():
            tensors = (*module.parameters(), *module.buffers())
            filters = [each.numel() for each in tensors if not nn.parameter.is_lazy(each) and each.dim() > 2]
        has_filters = bool(filters) or any(map(nn.parameter.is_lazy, tensors))
        self._mean_filter = sum(filters) / max(len(filters), 1)
        self._has_blocks = any(child._modules for child in module.children())
        is_dense = any(isinstance(part, nn.Linear) for part in module.modules() if part is not module)
        is_compiled = isinstance(module, torch.jit.ScriptModule) or "_orig_mod" in module._modules
        reason = ""
        if callee := compiled_callee(module):
            reason = f"it may hand tensors to compiled code, by {callee}"
        elif is_compiled:
            reason = "it is compiled"
        elif is_dense and not has_filters:
            reason = "it has linear layers and no convolution"
        if reason:
            self.role, self.findings[reason] = "opaque", 1
        else:
            self.role = "opens" if has_filters or self.is_root else "follows"
        return self.role

    def _has_little_work(self, module: nn.Module, arguments: Any, keywords: Any) -> bool:
        """Whether `enable` alone is faster. An input with few channels counts as what a stem would make of it."""
        settings = current_settings()
        if settings is None or settings.everything or not settings.fallback:
            return False
        trains, found = module.training and torch.is_grad_enabled(), False
        scale, of_products = (_TIMES_IN_TRAINING, 0.0) if trains else (1, self._mean_filter / _PRODUCTS_IN_A_BYTES_TIME)
        with _private.DisableFunctions():
            for x in (*arguments, *keywords.values()):
                if isinstance(x, Tensor) and not x.is_nested and len(shape := x.shape) > 2:
                    of_a_pixel = max(shape[1], 32) * x.dtype.itemsize + of_products
                    if shape[0] * shape[2:].numel() * of_a_pixel >= scale * _fewest_bytes(x.device):
                        return False
                    found = True
        return found

    def _outermost(self, module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        if self.role != "opens" or _private.is_watched():
            return module._call_impl(*arguments, **keywords)
        kind = _kind_of_call(module, (*arguments, *keywords.values()))
        if kind in self._idle_calls and not _private.saved_tensor_hooks(True):
            _thread.is_idle = True
            try:
                return module._call_impl(*arguments, **keywords)
            finally:
                _thread.is_idle = False
        scope, before = Scope(), _thread.fusing_calls
        scope.module = self
        if self._has_blocks and self._has_little_work(module, arguments, keywords):
            returned = scope.run(scope.run_unwatched, (module._call_impl, arguments, keywords), {})
        else:
            returned = scope.run(module._call_impl, arguments, keywords)
        found, scope.found = scope.found, []
        self.report(found)
        _thread.fusing_calls += any(not isinstance(finding, str) for _, finding in found)
        is_idle = _thread.fusing_calls == before and any(finding == TOO_SMALL for _, finding in found)
        if is_idle and kind and len(self._idle_calls) < CACHE_ENTRIES:
            self._idle_calls.add(kind)
        return returned

    def report(self, found: Sequence[Finding]) -> None:
        if (key := hash(tuple(found))) in self.reported:
            return
        self.reported.add(key)
        for (entry, finding), count in Counter(found).items():
            entry.findings[finding] = max(entry.findings[finding], count)
        kinds = Counter(" + ".join(finding) for _, finding in found if not isinstance(finding, str)).most_common()
        summary = "; ".join(f"{count} × {kind}" for kind, count in kinds) or "nothing"
        message = f"haloconv: fused in {type(self.module()).__name__}: {summary}"
        if self.verbose and (kinds or self.is_root) and message not in _said:
            _said.add(message)
            print(message, file=sys.stderr)


def _on_a_fresh_stack(function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """CPython keeps frames in chunks of 16 KiB. Where a model's frames end one, each operator that it calls maps and
    unmaps the next, and `fuse`'s own frames can move them there. This frame gets 128 KiB, and leaves half of it.
    """
    return function(*arguments, **keywords)


_on_a_fresh_stack.__code__ = _on_a_fresh_stack.__code__.replace(co_stacksize=8192)


def _kind_of_call(module: nn.Module, arguments: Sequence[Any]) -> object:
    """What decides how large its blocks' inputs are, and how large they must be. None if no argument is an image."""
    with _private.DisableFunctions():
        tensors = [(x.shape, x.dtype, x.device) for x in arguments if isinstance(x, Tensor) and not x.is_nested]
    if all(len(shape) <= 2 for shape, _, _ in tensors):
        return None
    return current_settings(), module.training, torch.is_grad_enabled(), _private.is_any_autocast_enabled(), *tensors


@functools.cache
def _fewest_bytes(device: torch.device) -> float:
    if device.type != "cuda":
        return 0
    card = torch.cuda.get_device_properties(device)
    return float(_LEAST_SECONDS * 2e3 * card.memory_clock_rate * card.memory_bus_width / 8)


def _armed(module: nn.Module | None, verbose: bool, is_root: bool) -> _Entry | None:
    """Pickles name this function."""
    if module is None or not can_run():
        return None
    _prepare_process()
    entry = _inductor.entries[str(id(module))] = _Entry(module, verbose, is_root)
    if isinstance(vars(module).get(_SLOT), (_Entry, type(None))):  # Otherwise the module is compiled.
        vars(module)[_SLOT] = entry
    return entry


def _new_fused(base: Any, verbose: bool) -> Any:
    """Pickles of version 0.1.0 name this function."""
    module = base.__new__(base)
    vars(module)[_MARK] = _armed(module, verbose, False)
    return module


@functools.cache
def _prepare_process() -> None:
    """PyTorch hands tensors to autograd functions, TorchScript and checkpoints without asking any mode."""
    _inductor.install_for_fused_models()
    for function in (_Entry.__call__, _Entry._outermost, _on_a_fresh_stack):
        _private.hide_from_dynamo(function, but_not_callees=True)
    for helper in (_Entry._find_role, _kind_of_call):
        _private.hide_from_dynamo(helper)
    base = _private.autograd_function_base()
    original = inspect.getattr_static(base, "apply")

    def apply(cls: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return run_aside(original.__get__(None, cls), arguments, keywords)

    _private.hide_from_dynamo(apply, but_not_callees=True)
    base.apply = classmethod(apply)
    for owner, name in _private.ways_into_cpp():
        setattr(owner, name, _with_real_tensors(getattr(owner, name)))


def _with_real_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        return run_aside(method, arguments, keywords)

    _private.hide_from_dynamo(call)
    return call
