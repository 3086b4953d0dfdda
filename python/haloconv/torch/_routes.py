"""Decides, once for each kind of call, who runs each of its passes and on which tensors."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from .. import _abi
from .._arrays import dense_strides
from .._plans import UNFUSED, Device, kernel_for, plan_ahead
from .._problem import PASS_NAMES, Problem, sizes_text
from ._layer import Geometry, Layer, architecture, check_alike
from ._memory import workspace_of
from ._placement import Placement, arrange, placements_of
from ._report import Tally, tally_for
from ._rule import reason_to_pass_on
from ._search import plan_to_run

WRITES = {"f": "y", "d": "x", "w": "w"}


class Settings(NamedTuple):
    math: Literal["strict", "fast"] = "strict"
    fallback: bool = True
    cpu: bool = False


class Step:
    """One pass, ready to run."""

    def __init__(self, layer: Layer, problem: Problem) -> None:
        self.plan = plan_to_run(problem, layer.device)
        self._tally = tally_for(layer.problem.layer_text(), problem.pass_, kernel=self.plan.kernel.family)
        shape = problem.shape(WRITES[problem.pass_])[0] if problem.pass_ in WRITES else (problem.k,)
        self._result = shape, dense_strides(shape, layer.problem.layout) if len(shape) > 1 else (1,), layer.dtype
        self._memory, self._workspace = layer.memory, workspace_of(self.plan.workspace_bytes)

    def run(self, x: int, w: int, y: int, bias: int, fused: Sequence[int] = UNFUSED) -> Tensor:
        plan, memory = self.plan, self._memory
        result = memory.new(self._result)
        if plan.workspace_bytes:
            workspace = memory.new(self._workspace)
            plan.run(x, w, y, bias, result.data_ptr(), workspace.data_ptr(), memory.stream(), fused)
        else:
            plan.run(x, w, y, bias, result.data_ptr(), 0, memory.stream(), fused)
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
        self.copied: set[str] = set()  # The tensors to make dense first.
        self.gradients_foreseen = False
        x, w = tensors["x"], tensors["w"]
        try:
            self.layer = Layer(x, w, bias, geometry, settings.math)
            if "y" in tensors:
                check_gradient(tensors["y"], x, self.layer)
        except RuntimeError as error:
            self._name = f"x={sizes_text(x.shape)} w={sizes_text(w.shape)} {x.dtype}"
            self._pass_on(passes, str(error).partition("\n")[0])
            self.gradients_foreseen = True
            return
        self._name, self.geometry = self.layer.problem.layer_text(), geometry.shortened()
        self._placements = placements_of(tensors)
        try:
            reasons = {pass_: self._reason(pass_) for pass_ in passes}
            taken = [pass_ for pass_ in passes if not reasons[pass_]]
            self.copied, self.problems = arrange(self.layer, self._placements, taken)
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
            return arrange(self.layer, placements, [pass_ for pass_ in passes if not self._reason(pass_)])[1].values()
        except _abi.Error:
            return ()  # The backward call meets the same error, and reports it.

    def refusal(self) -> _abi.Error:
        pass_, tally = next(iter(self.passed_on.items()))
        return _abi.Error(f"fallback is off, and the {PASS_NAMES[pass_]} pass of {self._name} needs it: {tally.reason}")

    def _reason(self, pass_: str) -> str | None:
        return reason_on(self.layer.device, self.layer.dense_pass(pass_), self.settings)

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


def reason_on(device: Device, problem: Problem, settings: Settings, has_leeway: bool = False) -> str | None:
    """Why PyTorch should run this pass, which has dense tensors and no fusion."""
    if device.ordinal == _abi.CPU or not settings.fallback:
        return None
    return reason_to_pass_on(problem, kernel_for(problem, device), architecture(device.ordinal), has_leeway)


def check_gradient(y: Tensor, x: Tensor, layer: Layer) -> None:
    check_alike(y, x)
    if y.shape != layer.shapes["y"]:
        raise _abi.InvalidArgumentError(f"the gradient has shape {tuple(y.shape)}, but must be {layer.shapes['y']}")


_warned: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        warnings.warn(message, RuntimeWarning, stacklevel=2)
