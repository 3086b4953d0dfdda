"""The library beside PyTorch, layer by layer, on the user's own model."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TextIO

import torch
from torch import Tensor, nn

from .._plans import kernel_for
from .._problem import PASS_NAMES
from ._layer import Geometry, Layer
from ._override import wanted_gradients
from ._prepare import prepare
from ._reference import Sample, largest_difference, poisoned_allocations
from ._report import table, uncounted
from ._routes import Route, Settings
from ._survey import survey
from ._switch import current_settings, disabled, enable
from ._timing import Timer


@dataclass(frozen=True)
class Comparison:
    """One pass of one layer. An error is the norm of the difference from float64 over the norm of the result."""

    layer: str  # The module's name in the model.
    problem: str
    pass_: str
    kernel: str
    passed_on: str  # Why `enable` would leave it to PyTorch; empty if it would not.
    error: float
    pytorch_error: float
    difference: float  # The largest between the two results, relative to the largest element.
    microseconds: float
    pytorch_microseconds: float


class _Call(NamedTuple):
    name: str
    x: Tensor
    w: Tensor
    bias: Tensor | None
    geometry: Geometry
    passes: str


def compare(model: nn.Module, example: Any, *, file: TextIO | None = None) -> list[Comparison]:
    """Print and return the error against float64 and the time of each layer, the library's beside PyTorch's.

    Layers run on the activations that `example` gives them, and on random output gradients. Gradient passes are
    included unless autograd is off. The model is left as it was.

    Args:
        model: Any module. A compiled one is run eagerly.
        example: Its one argument, or a tuple of arguments, or a dict of keyword arguments.
        file: Where to print; standard output by default.
    """
    model = getattr(model, "_orig_mod", model)
    settings = (current_settings() or Settings())._replace(fallback=True)
    with enable(settings.math, fallback=False):
        prepare(model, example, progress=False)
    calls = _calls_of(model, example)
    timer = functools.cache(Timer)
    rows: list[Comparison] = []
    left_out = []
    with torch.no_grad(), torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False), uncounted():
        for call in calls:
            try:
                layer = Layer(call.x, call.w, call.bias, call.geometry, settings.math)
            except RuntimeError as error:
                left_out.append(f"{call.name} stays with PyTorch: {error}")
            else:
                rows += _compare_layer(call, layer, settings, timer(call.x.device))
    print(_table(rows), *left_out, sep="\n", file=file)
    return rows


def pass_call(
    pass_: str, x: Tensor, w: Tensor, y: Tensor, bias: Tensor | None, geometry: Geometry
) -> Callable[[], Tensor]:
    """The call by which PyTorch runs one pass."""
    if pass_ == "f":
        return lambda: torch.ops.aten.convolution(x, w, bias, *geometry)
    mask = [pass_ == "d", pass_ == "w", False]
    return lambda: torch.ops.aten.convolution_backward(y, x, w, None, *geometry, mask)[mask.index(True)]


def _calls_of(model: nn.Module, example: Any) -> list[_Call]:
    calls: dict[tuple[object, ...], _Call] = {}
    with _module_names(model) as names:

        def keep(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry) -> None:
            if x.numel():
                passes = "f" + wanted_gradients(x, w, bias).replace("b", "")
                call = _Call(
                    names[-1], x.detach(), w.detach(), bias if bias is None else bias.detach(), geometry, passes
                )
                calls.setdefault((names[-1], x.shape, w.shape, x.dtype, str(geometry)), call)

        survey(model, example, keep)
    return list(calls.values())


@contextlib.contextmanager
def _module_names(model: nn.Module) -> Iterator[list[str]]:
    """The names of the modules that are running, outermost first."""
    names = [type(model).__name__]

    def leave(*_: object) -> None:
        names.pop()

    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            if name and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(lambda *_, name=name: names.append(name)))
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        yield names


def _compare_layer(call: _Call, layer: Layer, settings: Settings, timer: Timer) -> Iterator[Comparison]:
    name, x, w, bias, geometry, passes = call
    y = layer.empty("y").normal_(generator=torch.Generator(x.device).manual_seed(0))
    passed_on = Route({"x": x, "w": w, "y": y}, bias, geometry, passes, settings).passed_on
    for pass_ in passes:
        problem, run = layer.dense_pass(pass_), pass_call(pass_, x, w, y, bias, geometry)
        with enable(settings.math, fallback=False, cpu=True):
            our_time = timer(run)
            with poisoned_allocations():
                ours = run()
        with disabled():
            theirs, their_time = run(), timer(run)
        sample = Sample(problem, x, w, y, bias)
        yield Comparison(
            layer=name,
            problem=problem.layer_text(),
            pass_=PASS_NAMES[pass_],
            kernel=kernel_for(problem, layer.device).family,
            passed_on=passed_on[pass_].reason if pass_ in passed_on else "",
            error=sample.error(ours),
            pytorch_error=sample.error(theirs),
            difference=largest_difference(ours, theirs),
            microseconds=our_time.microseconds,
            pytorch_microseconds=their_time.microseconds,
        )


def _table(comparisons: list[Comparison]) -> str:
    rows = [("layer", "pass", "kernel", "error", "PyTorch's", "difference", "us", "PyTorch's", "speed-up", "passed on")]
    for row in comparisons:
        errors = (f"{error:.1e}" for error in (row.error, row.pytorch_error, row.difference))
        times = (f"{time:.1f}" for time in (row.microseconds, row.pytorch_microseconds))
        speed_up = f"{row.pytorch_microseconds / row.microseconds:.2f}"
        rows.append((row.layer, row.pass_, row.kernel, *errors, *times, speed_up, row.passed_on))  # type: ignore[arg-type]
    enabled = sum(row.pytorch_microseconds if row.passed_on else row.microseconds for row in comparisons)
    pytorch = sum(row.pytorch_microseconds for row in comparisons)
    return f"{table(rows)}\nin all: {enabled:.1f} us when enabled, {pytorch:.1f} us in PyTorch"
