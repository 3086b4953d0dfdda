"""Takes each call that a model makes, and defers it, runs it on held tensors, or runs it as written."""

import functools
import numbers
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._abi import UnavailableError
from ..._plans import Device, plan_for
from ..._problem import forward_problem
from .._switch import warn_once
from . import layer_readers, tensor_readers  # noqa: F401 - They fill READERS.
from .deferral import VIEWS, Deferral
from .specs import CACHE_ENTRIES, FLOATS, Spec, lies, spec, suggested_layout
from .steps import READERS, Function, Operand, Step, functions_named
from .values import Handle, Value, handled, value_of

# A chain may start with these. Other steps are deferred only if they continue one.
_OPENING = frozenset(("conv", "norm", "pad", "cat", "upsample", "activation", "cast", "square", "mean", "sigmoid"))
_REPORTED = frozenset(
    functions_named(
        "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution "
        "batch_norm group_norm instance_norm"
    )
)
# These only read, in any layout, and return one new tensor, which is contiguous if their inputs are.
_READ_ONLY = frozenset(
    functions_named(
        "max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d "
        "adaptive_avg_pool3d interpolate pad pixel_unshuffle prelu repeat repeat_interleave mean sum"
    )
)
KNOWN = frozenset((*READERS, *_READ_ONLY, *_REPORTED))
_KEYS = frozenset((int, str, types.NoneType, types.EllipsisType, torch.dtype, torch.device, torch.memory_format))
_SEQUENCES = frozenset((tuple, list, torch.Size))
_TRUTHS = (object(), object())  # Python finds True equal to 1.

ONLY_READS = object()
Given = list[tuple[Any, Spec, Value | None]]  # A call's tensors and handles, each with its spec and a handle's value.

_steps: dict[object, Step | tuple[Step, ...] | None] = {}


class _UnreadableError(Exception):
    pass


class Interceptor(Deferral):
    modes: object = None  # The state of autograd and autocast, on which a step's spec depends.

    def new_handle(self, value: Value) -> Any:
        raise NotImplementedError

    def spec_of(self, tensor: Tensor) -> Spec | None:
        """None if the tensor may change unseen, or is of a kind that the library cannot read."""
        raise NotImplementedError

    def plain(self, tensor: Tensor) -> Tensor:
        return tensor

    def can_update(self, statistics: Sequence[Any]) -> bool:
        """Whether a deferred norm would write to these running statistics themselves."""
        return True

    def call(self, function: Function, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Returns NotImplemented or ONLY_READS if the call must run as written."""
        given: Given = []
        parts = [function, self.modes, len(keywords), *keywords]
        try:
            is_held = self._describe((*arguments, *keywords.values()) if keywords else arguments, parts, given)
        except _UnreadableError:
            return self._declined(function, "it is given a tensor or an argument that the library does not take")
        key = tuple(parts)
        try:
            step = _steps[key]
        except KeyError:
            if len(_steps) >= CACHE_ENTRIES:
                _steps.clear()
            step = _steps[key] = self.read(function, arguments, keywords, [each[1] for each in given])

        if step is None:
            if is_held and function in _READ_ONLY:
                return self._read_only(function, arguments, keywords, given)
            return self._declined(function, "it has arguments that the library does not take")
        if isinstance(step, tuple):
            return tuple(self._deferred(each, given) for each in step) if is_held else self._reading()
        if step.kind == "itself":
            return given[0][0]
        if step.in_place:
            return self._in_place(step, given)
        if is_held or (step.kind in _OPENING and step.spec.dim > 2):
            return self._deferred(step, given)
        return self._reading()

    def _deferred(self, step: Step, given: Given) -> Any:
        updates = step.kind == "norm" and step.detail.training
        if updates and not self.can_update([given[each.place][0] for each in step.inputs[3:] if each]):
            return NotImplemented
        return self._handle(self.defer(step, self._operands(given)))

    def _reading(self) -> Any:
        """Pending steps need not run before such a call, unless they write running statistics."""
        return NotImplemented if self._owed else ONLY_READS

    def _declined(self, function: Function, reason: str) -> Any:
        if function in _REPORTED:
            self.found.append((self.module, reason))
        return NotImplemented

    def _describe(self, items: Iterable[Any], key: list[Any], given: Given) -> bool:
        """Extends the call's key, and `given`. Says whether any item is a handle."""
        is_held = False
        for item in items:
            kind = type(item)
            if kind in _KEYS:
                key.append(item)
            elif value := handled.get(id(item)):
                is_held = True
                given.append((item, value.spec, value))
                key.append(value.spec)
            elif kind is slice:
                start, stop, step = item.start, item.stop, item.step
                if not (type(start) in _KEYS and type(stop) in _KEYS and type(step) in _KEYS):
                    raise _UnreadableError
                key += kind, start, stop, step
            elif kind in _SEQUENCES:
                key += kind, len(item)
                is_held |= self._describe(item, key, given)
            elif kind is bool:
                key.append(_TRUTHS[item])
            elif kind is float:
                key += kind, item.hex()
            elif isinstance(item, Tensor) and (found := self.spec_of(item)):
                given.append((item, found, None))
                key.append(found)
            elif isinstance(item, (float, numbers.Integral)):
                key += kind, repr(item)
            else:
                raise _UnreadableError
        return is_held

    def read(self, function: Function, arguments: Sequence[Any], keywords: Any, specs: Sequence[Spec]) -> Any:
        if function not in READERS or len({each.device for each in specs}) != 1 or not _has_kernels(specs[0].device):
            return None
        if any(each.dtype not in FLOATS or 0 in each.shape for each in specs):
            return None
        operands = (
            Operand(each.shape, each.strides, each.dtype, each.device, each.requires_grad, place)
            for place, each in enumerate(specs)
        )
        arguments, keywords = replaced((arguments, keywords), lambda _: next(operands))
        try:
            return READERS[function](function, *arguments, **keywords)
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return None

    def _operands(self, given: Given) -> list[Value]:
        values = []
        for each, its_spec, value in given:
            if value is None:
                value = Value(its_spec, "", tensor := self.plain(each), True)
                self.watch(value, tensor)
            values.append(value)
        return values

    def _handle(self, value: Value) -> Any:
        handle = self.new_handle(value)
        key = id(handle)
        handled[key], value.handle = value, weakref.ref(handle, functools.partial(handled.pop, key))
        return handle

    def _in_place(self, step: Step, given: Given) -> Any:
        """The handle moves on to a new value. Views would have to move with it, so there must be none."""
        handle, before, old = given[step.inputs[0].place]  # type: ignore[union-attr]
        if old is None or before.requires_grad != step.spec.requires_grad:
            return NotImplemented
        if old.base or any(reader.kind in VIEWS for reader in old.readers()):
            return NotImplemented
        handled[id(handle)] = new = self.defer(step, self._operands(given))
        new.handle, old.handle = old.handle, new.handle
        return handle

    def _read_only(self, function: Function, arguments: Any, keywords: Any, given: Given) -> Any:
        if keywords.keys() & {"out", "dtype"} or keywords.get("return_indices") or given[0][1].dtype not in FLOATS:
            return NotImplemented
        values = self._operands(given)
        tensors = [self.compute(value) for value in values]
        if any(value.is_exposed for _, _, value in given if value):
            return NotImplemented
        is_as_promised = all(
            tensor.stride() == each.strides for tensor, (_, each, _) in zip(tensors, given, strict=True)
        )
        is_first = all(
            lies(each, "first") and suggested_layout(each.shape, each.strides) == "first" for _, each, _ in given
        )
        if not (is_as_promised or is_first):
            return NotImplemented
        if values[0].spec.requires_grad:
            values[0].users.append(weakref.ref(values[0]))  # The backward pass may read it: it must not be overwritten.
        supply = iter(tensors)
        arguments, keywords = replaced((arguments, keywords), lambda _: next(supply))
        tensor = function(*arguments, **keywords)
        found = self.spec_of(tensor) if tensor.numel() else None
        if found is None or tensor.dim() < 3:
            return tensor if is_as_promised else tensor.contiguous()
        if not is_as_promised:
            strides = torch.empty(found.shape, device="meta").stride()
            found = spec(found.shape, strides, found.dtype, found.device, found.requires_grad)
        value = Value(found)
        self._store(value, tensor)
        self.hold(value)
        return self._handle(value)

    def before_any_call(self, arguments: Any) -> None:
        """For a call that may do anything with its tensors."""
        found = list(tensors_in(arguments))
        values = [value_of(each) for each in found if isinstance(each, Handle)]
        tensors = [each for each in found if not isinstance(each, Handle)]
        for tensor in [*map(self.expose, values), *tensors]:
            self.protect(tensor)


def tensors_in(structure: Iterable[Any]) -> Iterator[Any]:
    for item in structure:
        if isinstance(item, (Tensor, Handle)):
            yield item
        elif isinstance(item, (tuple, list)):
            yield from tensors_in(item)
        elif isinstance(item, dict):
            yield from tensors_in(item.values())
        elif type(item) is slice:
            yield from tensors_in((item.start, item.stop, item.step))


def replaced(item: Any, replace: Function) -> Any:
    """With something else for each tensor or handle."""
    if isinstance(item, (Tensor, Handle)):
        return replace(item)
    if type(item) in (tuple, list):
        return type(item)(replaced(each, replace) for each in item)
    return {name: replaced(each, replace) for name, each in item.items()} if isinstance(item, dict) else item


@functools.cache
def _has_kernels(device: torch.device) -> bool:
    """A deferred step must not fail, so a missing driver or NVRTC has to come to light before."""
    try:
        if device.type == "cuda":
            plan_for(forward_problem((1, 1, 1), (1, 1, 1), None, 1, 0, 1, False, 0, 1), Device(device.index))
    except UnavailableError as error:
        warn_once("unavailable", f"haloconv cannot run here, so PyTorch keeps its work: {error}")
        return False
    return device.type in ("cpu", "cuda")
