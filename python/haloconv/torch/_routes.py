"""Decides, once for each kind of call, who runs each of its passes and on which tensors."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .. import _abi
from .._plans import kernel_for, plan_ahead
from .._problem import FULL_ALIGNMENT, PASS_NAMES, Problem, Sizes, alignment, sizes_text
from ._layer import Geometry, Layer, architecture, check_alike
from ._report import Tally, tally_for
from ._rule import reason_to_pass_on
from ._search import plan_to_run

READS = {"f": "xw", "d": "yw", "w": "xy", "b": "y"}
WRITES = {"f": "y", "d": "x", "w": "w"}


class Settings(NamedTuple):
    math: Literal["strict", "fast"] = "strict"
    fallback: bool = True
    cpu: bool = False


class Placement(NamedTuple):
    strides: Sizes
    align: int = FULL_ALIGNMENT


class Step:
    """One pass, ready to run."""

    def __init__(self, layer: Layer, problem: Problem) -> None:
        self.plan = plan_to_run(problem, layer.device)
        self._tally = tally_for(layer.problem.layer_text(), problem.pass_, kernel=self.plan.kernel.family)
        written = WRITES.get(problem.pass_)
        self._result = (layer.shapes[written], layer.strides[written]) if written else ((problem.k,), (1,))
        self._dtype, self._device, self._ordinal = layer.dtype, layer.torch_device, layer.device.ordinal

    def run(self, x: int, w: int, y: int, bias: int) -> Tensor:
        plan, device = self.plan, self._device
        result = torch.empty_strided(*self._result, dtype=self._dtype, device=device)
        stream = 0 if self._ordinal == _abi.CPU else torch._C._cuda_getCurrentRawStream(self._ordinal)
        if plan.workspace_bytes:
            # PyTorch's allocator reuses this only for later work on the same stream, so it may be dropped at once.
            workspace = torch.empty(plan.workspace_bytes, dtype=torch.uint8, device=device)
            plan.run(x, w, y, bias, result.data_ptr(), workspace.data_ptr(), stream)
        else:
            plan.run(x, w, y, bias, result.data_ptr(), 0, stream)
        self._tally.calls += 1
        return result


class Route:
    """Each pass that a call asks for is in `problems`, and after `load` in `steps`; or else in `passed_on`."""

    layer: Layer  # Set if the call is valid.
    left_arguments: tuple[object, ...]  # After `load`: the geometry, and the mask of the gradients that are passed on.

    def __init__(
        self, tensors: Mapping[str, Tensor], bias: Tensor | None, geometry: Geometry, passes: str, settings: Settings
    ) -> None:
        """`tensors` are x and w, and in a backward call y, the output's gradient. Nothing is compiled yet."""
        self.settings = settings
        self.geometry = geometry  # For PyTorch, if it gets the call.
        self.problems: dict[str, Problem] = {}
        self.steps: dict[str, Step] = {}
        self.passed_on: dict[str, Tally] = {}
        self.copied = ""  # The tensors to make dense first.
        self.gradients_foreseen = False
        x, w = tensors["x"], tensors["w"]
        try:
            self.layer = Layer(x, w, bias, geometry, settings.math)
            if "y" in tensors:
                _check_gradient(tensors["y"], x, self.layer)
        except RuntimeError as error:
            self._name = f"x={sizes_text(x.shape)} w={sizes_text(w.shape)} {x.dtype}"
            self._pass_on(passes, str(error).partition("\n")[0])
            self.gradients_foreseen = True
            return
        self._name, self.geometry = self.layer.problem.layer_text(), geometry.shortened()
        self._placements = {name: Placement(t.stride(), alignment(t.data_ptr())) for name, t in tensors.items()}
        try:
            reasons = {pass_: self._reason(pass_) for pass_ in passes}
            taken = [pass_ for pass_ in passes if not reasons[pass_]]
            self.copied, self.problems = _arrange(self.layer, self._placements, taken)
        except _abi.Error as error:
            self._give_up(passes, error)
            self.gradients_foreseen = True
            return
        for pass_, reason in reasons.items():
            if reason:
                self._pass_on(pass_, reason)

    def load(self) -> None:
        """Compile what the cache lacks."""
        if self.problems and self.layer.device.ordinal != _abi.CPU:
            for problem in list(self.problems.values())[1:]:
                plan_ahead(problem, self.layer.device)
        for pass_, problem in self.problems.items():
            try:
                self.steps[pass_] = Step(self.layer, problem)
            except _abi.Error as error:
                self._give_up(pass_, error)
        self.left_arguments = (*self.geometry, [pass_ in self.passed_on for pass_ in "dwb"])

    def start_on_gradients(self, passes: str) -> None:
        if passes:
            for problem in self.gradient_problems(passes):
                if self.layer.device.ordinal != _abi.CPU:
                    plan_ahead(problem, self.layer.device)

    def arranged(self, name: str, tensor: Tensor) -> Tensor:
        return self.layer.empty(name).copy_(tensor) if name in self.copied else tensor

    def gradient_problems(self, passes: str) -> Iterable[Problem]:
        """What a backward call will most likely ask of the library after this forward one."""
        if self.gradients_foreseen:
            return ()
        self.gradients_foreseen = True
        placements = {**self._placements, "y": Placement(self.layer.strides["y"])}
        try:
            return _arrange(self.layer, placements, [pass_ for pass_ in passes if not self._reason(pass_)])[1].values()
        except _abi.Error:
            return ()  # The backward call meets the same error, and reports it.

    def refusal(self) -> _abi.Error:
        pass_, tally = next(iter(self.passed_on.items()))
        return _abi.Error(f"fallback is off, and the {PASS_NAMES[pass_]} pass of {self._name} needs it: {tally.reason}")

    def _reason(self, pass_: str) -> str | None:
        device = self.layer.device
        if device.ordinal == _abi.CPU or not self.settings.fallback:
            return None
        problem = self.layer.dense_pass(pass_)
        return reason_to_pass_on(problem, kernel_for(problem, device), architecture(device.ordinal))

    def _pass_on(self, passes: str, reason: str) -> None:
        for pass_ in passes:
            self.passed_on[pass_] = tally_for(self._name, pass_, reason=reason)

    def _give_up(self, passes: str, error: _abi.Error) -> None:
        if not self.settings.fallback:
            raise error
        if isinstance(error, _abi.UnavailableError):
            warn_once("unavailable", f"haloconv cannot run here, so PyTorch keeps its convolutions: {error}")
        else:
            warn_once("failed", f"haloconv has no plan for {self._name}, so PyTorch runs it: {error}")
        self._pass_on(passes, str(error).partition("\n")[0])


def _check_gradient(y: Tensor, x: Tensor, layer: Layer) -> None:
    check_alike(y, x)
    if y.shape != layer.shapes["y"]:
        raise _abi.InvalidArgumentError(f"the gradient has shape {tuple(y.shape)}, but must be {layer.shapes['y']}")


def _arrange(layer: Layer, placements: Mapping[str, Placement], passes: list[str]) -> tuple[str, dict[str, Problem]]:
    """Return the tensors to make dense, and the problem of each pass after that.

    PyTorch copies every tensor that is not dense. Here a slice or an offset view stays where it is, if that keeps the
    kernel which dense tensors would get.
    """
    read = {name for pass_ in passes for name in READS[pass_]}
    irregular = {name for name in read if not _is_dense(layer, name, placements[name])}
    reordered = {name for name in irregular - {"w"} if not _is_slice(layer, name, placements[name])}

    def problems(copied: set[str]) -> dict[str, Problem]:
        kept = {name: placements[name] for name in irregular - copied}
        return {pass_: _placed(layer, pass_, kept) for pass_ in passes}

    def configs(copied: set[str]) -> list[str]:
        return [kernel_for(problem, layer.device).config for problem in problems(copied).values()]

    attempts = (reordered, reordered | (irregular & {"w"}), irregular)
    copied = next(attempt for attempt in attempts if attempt == irregular or configs(attempt) == configs(irregular))
    return "".join(sorted(copied)), problems(copied)


def _is_dense(layer: Layer, name: str, placement: Placement) -> bool:
    axes = zip(layer.shapes[name], layer.strides[name], placement.strides, strict=True)
    return placement.align == FULL_ALIGNMENT and all(size == 1 or dense == stride for size, dense, stride in axes)


def _is_slice(layer: Layer, name: str, placement: Placement) -> bool:
    """Whether it has the layer's order of axes, with adjacent elements along the innermost."""
    axes = zip(layer.shapes[name], layer.strides[name], placement.strides, strict=True)
    strides = [stride for _, stride in sorted((dense, stride) for size, dense, stride in axes if size > 1)]
    return strides[:1] in ([], [1]) and strides == sorted(strides)


def _placed(layer: Layer, pass_: str, kept: Mapping[str, Placement]) -> Problem:
    kept = {name: placement for name, placement in kept.items() if name in READS[pass_]}
    if not kept:
        return layer.dense_pass(pass_)
    x, w, y = (kept[name].strides if name in kept else layer.strides[name] for name in _abi.TENSORS)
    align = min(placement.align for placement in kept.values())
    return dataclasses.replace(
        layer.dense_pass(pass_), layout="strided", x_strides=x, w_strides=w, y_strides=y, align=align
    )


_warned: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        warnings.warn(message, RuntimeWarning, stacklevel=2)
