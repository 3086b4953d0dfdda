"""Decides when each pending value is computed, and with which others."""

import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._abi import Error
from .. import _private
from .._operator import reason_to_leave
from .._operator.options import Operands, Options
from .._switch import current_settings
from .convs import gather, is_head, run_conv
from .norms import OutputNorm, is_norm, run_norm, run_scaling
from .specs import CACHE_ENTRIES, is_widening, spec_of
from .steps import Step, silu_like
from .values import Value, tail_ending_at

VIEWS = ("view", "permute")
_MOST_STEPS = 24  # In a row with no convolution. No chain is as long, and each step keeps its inputs in memory.
_WHOLE = slice(None)
_reasons: dict[object, str] = {}

Finding = tuple[Any, tuple[str, ...] | str]  # A module, with the steps that were fused in it or a reason.


class Deferral:
    """Serves one call of a model, or one graph. A subclass says what it is to hand the model a tensor."""

    splits_bias = False  # Whether PyTorch would add a convolution's bias in a pass of its own.
    fuses_elementwise = False  # Whether it would run a row of elementwise steps in one pass.
    has_fixed_sizes = True
    keeps_memory_low = True  # A compiler orders the steps itself.

    def __init__(self) -> None:
        self.module: Any = None  # That is running.
        self.found: list[Finding] = []
        self.left: set[Step] = set()  # Convolutions that the library passes on.
        self.may_change_layout = True
        self._serials = itertools.count()
        self._values: list[weakref.ref[Value]] = []
        self._exposed: dict[int, list[weakref.ref[Value]]] = {}  # By storage.
        self._owed: dict[Value, list[int]] = {}  # Norms that must run, with the storages of their running statistics.
        self._last_conv: weakref.ref[Value] | None = None
        self._sums: list[weakref.ref[Value]] = []  # Since the last convolution.
        self._older_sums: list[weakref.ref[Value]] = []

    def alias(self, tensor: Tensor) -> Tensor:
        """The same memory and the same gradient, but untouched by what `as_promised` later does to the tensor."""
        raise NotImplementedError

    def as_promised(self, value: Value, tensor: Tensor) -> Tensor:
        """With the strides of the value's spec, and in memory of its own."""
        raise NotImplementedError

    def hand_over(self, value: Value, tensor: Tensor) -> Tensor:
        """Returns the object by which the model knows the tensor from now on."""
        return tensor

    def reason_to_leave(self, operands: Operands, options: Options, with_norm: bool = False) -> str:
        tensors = [each is not None and spec_of(each) for each in operands]
        modes = current_settings(), _private.convolution_precision(), torch.is_grad_enabled()
        key = (options, with_norm, *modes, *tensors)
        if key not in _reasons:
            if len(_reasons) >= CACHE_ENTRIES:
                _reasons.clear()
            _reasons[key] = reason_to_leave(operands, options, with_norm)
        return _reasons[key]

    def defer(self, step: Step, operands: Sequence[Value]) -> Value:
        kind = step.kind
        inputs: list[Any] = [each and operands[each.place] for each in step.inputs]
        if kind == "conv":
            return self._add_conv(step, inputs)
        if kind == "mul" and not step.in_place and "sigmoid" in (inputs[0].kind, inputs[1].kind):
            for x, gate in (inputs, inputs[::-1]):
                is_gate = gate.is_pending("sigmoid") and not gate.spec.requires_grad and x.is_same(gate.inputs[0])
                if is_gate:
                    step, inputs = silu_like(step), [x]
        value = self._add(step, inputs)
        if kind == "add":
            self._sums.append(weakref.ref(value))
        if kind == "norm" and step.detail.training and inputs[3]:
            self._owe(value, inputs[3:])
        elif (kind == "clone" and not step.spec.requires_grad) or value.depth > _MOST_STEPS:
            self.compute(value)  # A copy of a few frames must not keep all of them in memory.
        return value

    def _add_conv(self, step: Step, inputs: Sequence[Any]) -> Value:
        # By now the model has dropped the temporaries before the last convolution, and the device needs work.
        if self._last_conv and (last := self._last_conv()) and last.tensor is None:
            gather(self, last)
        value = self._add(step, inputs)
        self._last_conv, value.depth = weakref.ref(value), 0
        # A sum that the model has set aside for two convolutions would keep both its terms in memory.
        for ref in reversed(self._older_sums) if self.keeps_memory_low else ():
            if (total := ref()) and total.tensor is None and total.handle() is not None and not total.readers():
                self.compute(total)
        self._older_sums, self._sums = self._sums, []
        return value

    def _add(self, step: Step, inputs: Sequence[Any]) -> Value:
        value = Value(step.spec, step.kind)
        value.step, value.inputs, value.module, value.serial = step, inputs, self.module, next(self._serials)
        value.owner = self
        ref, depth = weakref.ref(value), 0
        for each in inputs:
            if each is not None:
                each.users.append(ref)
                if each.tensor is None and each.depth > depth:
                    depth = each.depth
        value.depth = depth + 1
        if step.kind in VIEWS:
            value.base = inputs[0]
        self._values.append(ref)
        return value

    def hold(self, value: Value) -> None:
        value.owner = self
        self._values.append(weakref.ref(value))

    def _owe(self, norm: Value, statistics: Sequence[Value]) -> None:
        storages = [_private.storage_id(self.expose(each)) for each in statistics]
        for storage in storages:
            for ref in self._exposed.get(storage, ()):
                if (earlier := ref()) and earlier not in statistics:
                    self._finish(earlier)
        self._owed[norm] = storages

    def paid(self, norm: Value) -> None:
        self._owed.pop(norm, None)

    def record(self, value: Value, finding: tuple[str, ...] | str) -> None:
        self.found.append((value.module, finding))

    def watch(self, value: Value, tensor: Tensor) -> None:
        """The model has this tensor, and may overwrite it before a pending step has read it."""
        storage = _private.storage_id(tensor)
        if self._owed and any(storage in storages for storages in self._owed.values()):
            self.protect(tensor)
        value.version = None if tensor.is_inference() else tensor._version
        self._exposed.setdefault(storage, []).append(weakref.ref(value))

    def protect(self, tensor: Tensor) -> None:
        """Runs all steps that read or write its memory."""
        for ref in self._exposed.pop(_private.storage_id(tensor), ()):
            if value := ref():
                self._finish(value)

    def _finish(self, value: Value) -> None:
        for reader in value.readers():
            if reader.tensor is None:
                self._finish(reader)
        if value.tensor is None and (value.handle() is not None or value in self._owed):
            self.compute(value)

    def live_values(self) -> Iterable[Value]:
        """The latest first, since those end the longest chains."""
        for ref in self._values[::-1]:
            if (value := ref()) and value.handle() is not None and not value.is_exposed:
                yield value

    def compute_all(self) -> None:
        for value in self.live_values():
            if value.base is None or value.kind == "permute":
                self.compute(value)
            else:
                self.compute(value.root())
        while self._owed:
            self.compute(next(iter(self._owed)))
        self._values = [weakref.ref(value) for value in self.live_values()][::-1]
        self._exposed.clear()

    def compute(
        self, value: Value, narrow: torch.dtype | None = None, moments: bool = False, bias_cancels: bool = False
    ) -> Tensor:
        """In any layout. The other arguments say what the reader would like, if the value is still pending."""
        tensor = value.tensor
        if tensor is not None:
            if value.version is not None and value.version != tensor._version:
                raise Error(
                    "compiled code overwrote a tensor that a fused step had yet to read: do not fuse this model"
                )
            return tensor
        tensor = self._by_chain(value, narrow if narrow and value.is_private() else None, moments, bias_cancels)
        if tensor is None:
            if value.base and value.spec.requires_grad and value.handle() is not None:
                return self.expose(value)  # Made again later, a view would not be on the path of the gradient.
            tensor = self._as_written(value)
        return self._store(value, tensor)

    def _store(self, value: Value, tensor: Tensor) -> Tensor:
        if value.spec.requires_grad and not value.base and tensor._is_view():
            tensor = self.alias(tensor)
        value.tensor, value.inputs = tensor, ()
        return tensor

    def _by_chain(self, value: Value, narrow: torch.dtype | None, moments: bool, bias_cancels: bool) -> Tensor | None:
        chain = tail_ending_at(value, is_head)
        tensor = None
        if chain[0].kind == "conv":
            tensor = run_conv(self, chain, moments, bias_cancels)
        elif is_norm(chain[0]):
            tensor = run_norm(self, chain, narrow)
        elif value.kind == "activation" and value.inputs[0].is_pending("shuffle") and value.inputs[0].is_private():
            tensor = self._before_shuffle(value)
        elif value.kind == "clone" and self.has_fixed_sizes and (piece := _piece_with_frames(value.inputs[0])):
            tensor = value.inputs[0].step.run(self.compute(piece)).clone()
        elif value.kind == "cast" and (x := _widened_for_upsampling(value)):
            tensor = value.inputs[0].step.run(self.compute(x)).to(value.spec.dtype)
            self.record(value, ("cast", "upsample", "cast"))
        if tensor is None and len(chain) > 1:
            tensor = run_scaling(self, chain)
        if tensor is not None:
            value.base = None
        return tensor

    def compute_normalised(self, conv: Value, norm: OutputNorm) -> Tensor | None:
        """The norm of a pending convolution, which stays pending. None if the library leaves that to PyTorch."""
        return run_conv(self, [conv], False, False, norm)

    def _before_shuffle(self, activation: Value) -> Tensor:
        """A pixel shuffle only moves elements, so the convolution before it can apply the activation."""
        shuffle, step = activation.inputs[0], activation.step
        (y,), shuffle.inputs = shuffle.inputs, ()
        y.users.remove(weakref.ref(shuffle))
        moved = self._add(Step(step.kind, y.spec, step.run, (), step.detail, step.in_place), [y])
        return shuffle.step.run(self.compute(moved))  # type: ignore[no-any-return]

    def _as_written(self, value: Value) -> Tensor:
        step, source = value.step, value.inputs[0]
        tensors = [each and self.compute(each) for each in value.inputs]
        is_free = len(source.users) == 1 and source.is_private() and not (source.base or source.is_shared)
        if step.kind == "same" and is_free:
            return tensors[0]
        is_held = not source.root().is_exposed
        if step.in_place and not is_free:
            tensors[0] = tensors[0].clone()
        elif step.kind == "same" and is_held and not value.spec.requires_grad:
            value.is_shared = source.root().is_shared = True
            return tensors[0].detach()
        tensor: Tensor = step.run(*tensors)
        self.paid(value)
        # These copy in PyTorch, but need not where the layout or the type is another.
        is_alias = tensor is tensors[0] or tensor._is_view()
        if step.kind in ("reshape", "same", "cast") and not step.in_place and is_alias:
            value.is_shared = source.root().is_shared = True
            return self.alias(tensor) if value.spec.requires_grad else tensor.detach()
        return tensor

    def lend(self, value: Value) -> Tensor:
        """For a backward pass to keep. If the model ever gets the value, it gets a copy."""
        tensor = self.compute(value)
        value.root().is_shared = True
        return self.alias(tensor) if tensor.requires_grad else tensor

    def expose(self, value: Value) -> Tensor:
        if not value.is_exposed:
            before, self.may_change_layout = self.may_change_layout, False
            try:
                if value.is_pending("permute") and (tensor := self._by_chain(value, None, False, False)) is not None:
                    self._store(value, tensor)
                if value.base:
                    self.expose(value.base)
                else:
                    self._reveal(value, self.as_promised(value, self.compute(value)))
            finally:
                self.may_change_layout = before
        return value.tensor  # type: ignore[return-value]

    def _reveal(self, value: Value, tensor: Tensor) -> None:
        value.tensor = tensor = self.hand_over(value, tensor)
        value.is_exposed, value.inputs, value.moments, value.fp8_scale = True, (), None, None
        self.watch(value, tensor)
        for view in value.readers():
            if view.base is value:
                self._reveal(view, view.step.run(tensor))


def _widened_for_upsampling(cast: Value) -> Value | None:
    """Models upsample in float32, as PyTorch once had no kernel for bfloat16. It only copies, so the casts can go."""
    (large,) = cast.inputs
    if cast.spec.requires_grad or not (large.is_pending("upsample") and large.inputs[0].is_pending("cast")):
        return None
    (x,) = large.inputs[0].inputs
    is_idle = x.spec.dtype == cast.spec.dtype and is_widening(x.spec.dtype, large.inputs[0].spec.dtype)
    return x if is_idle and large.spec.shape != x.spec.shape else None


def _piece_with_frames(view: Value) -> Value | None:
    """cat([cache, x], 2)[:, :, -2:] is x[:, :, -2:], so a convolution may still do the join itself."""
    if not (view.is_pending("view") and view.inputs[0].is_pending("cat")):
        return None
    index, cat = view.step.detail, view.inputs[0]
    if not (view.can_be_skipped() and cat.can_be_skipped()):
        return None
    if cat.step.detail != 2 or type(index) is not tuple or len(index) < 3 or type(index[2]) is not slice:
        return None
    start, last = index[2].start or 0, cat.inputs[-1]
    is_tail = index == (_WHOLE, _WHOLE, slice(start, None), *[_WHOLE] * (len(index) - 3))
    return last if is_tail and -last.spec.shape[2] <= start < 0 and last.spec.dtype == cat.spec.dtype else None
