"""The library beside PyTorch, layer by layer, on the user's own model."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import torch
from torch import Tensor

from .. import _abi
from .._problem import forward_problem
from . import _fp8
from ._calls import Call, Recorder, counted, module_names
from ._norm_composed import composed_norm
from ._operator.composed import composed
from ._operator.layer import laid_out
from ._operator.options import Geometry, Operands, Options, options_from
from ._prepare import prepare
from ._reference import Sample, largest_difference, poisoned_allocations, relative
from ._report import table, uncounted
from ._survey import run_once
from ._switch import Settings, can_run, current_settings, switch
from ._timing import Timer

# What PyTorch runs in place of the package's own operators.
_COMPOSED: dict[str, Callable[..., Any]] = {
    "haloconv::conv": lambda *arguments: composed(Operands(*arguments[:-1]), options_from(arguments[-1])),
    "haloconv::norm": composed_norm,
    "haloconv::norm_updating": composed_norm,
}


@dataclasses.dataclass(frozen=True)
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


def compare(model: Callable[..., Any], example: Any, *, file: TextIO | None = None) -> list[Comparison]:
    """Print and return the error against float64 and the time of each layer, the library's beside PyTorch's.

    Layers run on the activations that `example` gives them, and on random output gradients. Gradient passes are
    included unless autograd is off. The model is left as it was.

    Args:
        model: Any module, or any callable such as `vae.decode`. A compiled module is run eagerly.
        example: Its one argument, or a tuple of arguments, or a dict of keyword arguments.
        file: Where to print; standard output by default.
    """
    can_run(fallback=False)
    model = getattr(model, "_orig_mod", model)
    settings = (current_settings() or Settings())._replace(fallback=True, cpu=True)
    trains = torch.is_grad_enabled()
    rows: list[Comparison] = []
    left_out = []
    with uncounted():
        with switch(settings._replace(fallback=False, most_candidates=0)):
            prepare(model, example, progress=False)
        with switch(settings), module_names(model) as names:
            run_once(model, example, recorder := Recorder(names))
            judge = _Judge(settings, _fp8_scales(model, example) if settings.math == "fp8" else {})
        with torch.no_grad(), torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
            for call in recorder.calls.values():
                is_convolution = call.operator.name() in ("aten::convolution", "aten::_convolution")
                try:
                    rows += (judge.convolution if is_convolution else judge.other)(call, trains)
                except _abi.Error as error:
                    left_out.append(f"{call.module} stays with PyTorch: {error}")
    print(_table(rows), *left_out, sep="\n", file=file)
    return rows


def _fp8_scales(model: Callable[..., Any], example: Any) -> dict[str, Tensor]:
    """Of the inputs of the modules that run in fp8, by name. A fused model does not fuse while it is recorded."""
    seen: dict[Any, Tensor] = {}
    token = _fp8.scales_seen.set(seen)
    try:
        run_once(model, example, contextlib.nullcontext())
    finally:
        _fp8.scales_seen.reset(token)
    owner = getattr(model, "__self__", model)
    modules = owner.named_modules() if isinstance(owner, torch.nn.Module) else ()
    return {name or type(owner).__name__: seen[module] for name, module in modules if module in seen}


def _fp8_call(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry, scale: Tensor) -> Callable[[], Tensor]:
    """The norm before it rounds x, at no cost."""
    stride, pad, dilation, _, output_pad = (tuple(each) if isinstance(each, list) else each for each in geometry[:5])
    text = Options(stride, pad, pad, dilation, output_pad).text()  # type: ignore[arg-type]
    rounded = _fp8.norm(laid_out(x, "last"), "scale", None, None, y_scale=scale)
    return lambda: _fp8.conv(Operands(rounded, w, bias), scale, text)[0]


def pass_call(
    pass_: str, x: Tensor, w: Tensor, y: Tensor, bias: Tensor | None, geometry: Geometry
) -> Callable[[], Tensor]:
    """The call by which PyTorch runs one pass."""
    if pass_ == "f":
        return lambda: torch.ops.aten.convolution(x, w, bias, *geometry)
    mask = [pass_ == "d", pass_ == "w", False]
    return lambda: torch.ops.aten.convolution_backward(y, x, w, None, *geometry, mask)[mask.index(True)]


class _Judge:
    def __init__(self, settings: Settings, fp8_scales: dict[str, Tensor]) -> None:
        self._settings, self._fp8_scales, self._timer_on = settings, fp8_scales, functools.cache(Timer)

    def convolution(self, call: Call, trains: bool) -> Iterator[Comparison]:
        x, w, bias = call.arguments[:3]
        geometry = Geometry(*call.arguments[3:9])
        if x.numel() == 0:
            return
        with switch(self._settings._replace(fallback=False)):
            y = _randomised(call.run())
        problem = forward_problem(x.shape, w.shape, None, *geometry)
        for pass_ in "f" + "d" * (trains and x.requires_grad) + "w" * (trains and w.requires_grad):
            run = pass_call(pass_, x, w, y, bias, geometry)
            sample = Sample(dataclasses.replace(problem, pass_=pass_), x, w, y, bias)
            scale = self._fp8_scales.get(call.module) if pass_ == "f" else None
            ours = run if scale is None else _fp8_call(x, w, bias, geometry, scale)
            yield self._compare(call, ours, run, sample.error)

    def other(self, call: Call, trains: bool) -> Iterator[Comparison]:
        """A norm, a copy or a fused operator. Each is judged by its first result."""
        # A batch norm writes to its running statistics.
        call = call.with_tensors(lambda t: t.clone().requires_grad_(t.requires_grad) if t.dim() == 1 else t)
        for each in [call, *(self._backward_calls(call) if trains else ())]:
            theirs = each._replace(operator=_COMPOSED.get(each.operator.name(), each.operator))
            with switch(None):
                exact = _first(theirs.with_tensors(lambda t: t.double() if t.is_floating_point() else t).run())
            error = functools.partial(_error, exact.double())
            yield self._compare(call, lambda each=each: _first(each.run()), lambda of=theirs: _first(of.run()), error)  # type: ignore[misc]

    def _backward_calls(self, call: Call) -> list[Call]:
        call = call.with_tensors(lambda tensor: tensor.detach().requires_grad_(tensor.requires_grad))
        leaves = [each for each in call.arguments if isinstance(each, Tensor) and each.requires_grad]
        if not leaves or call.operator.name() in _COMPOSED:
            return []
        with switch(self._settings), torch.enable_grad():
            y = _first(call.run())
            gradient = _randomised(y)
            with Recorder([call.module]) as recorder:
                torch.autograd.grad(y, leaves, gradient, allow_unused=True)
        return [each for each in recorder.calls.values() if "backward" in each.operator.name()]

    def _compare(
        self, call: Call, run: Callable[[], Tensor], by_pytorch: Callable[[], Tensor], error: Callable[[Tensor], float]
    ) -> Comparison:
        timer = self._timer_on(call.arguments[0].device)
        with switch(self._settings):
            _, usual = counted(run)
        with switch(self._settings._replace(fallback=False)):
            our_time, (_, tally) = timer(run), counted(run)
            with poisoned_allocations():
                ours = run()
        with switch(None):
            theirs, their_time = by_pytorch(), timer(by_pytorch)
        if tally is None or not tally.kernel:
            raise _abi.Error(tally.reason if tally else "its tensors overlap")
        return Comparison(
            layer=call.module,
            problem=tally.layer,
            pass_=tally.pass_,
            kernel=tally.kernel,
            passed_on=usual.reason if usual else "",
            error=error(ours),
            pytorch_error=error(theirs),
            difference=largest_difference(ours, theirs),
            microseconds=our_time.microseconds,
            pytorch_microseconds=their_time.microseconds,
        )


def _first(results: Any) -> Tensor:
    return results if isinstance(results, Tensor) else next(each for each in results if each is not None)


def _randomised(like: Tensor) -> Tensor:
    return torch.empty_like(like).normal_(generator=torch.Generator(like.device).manual_seed(0))


def _error(exact: Tensor, result: Tensor) -> float:
    return relative(float((result.double() - exact).norm()), float(exact.norm()))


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
