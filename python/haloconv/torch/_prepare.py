"""Compiling all of a model's kernels at once."""

import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, as_completed
from typing import Any

from torch import Tensor, nn

from .._plans import Device, Plan, plan_ahead
from .._problem import Problem
from ._layer import Geometry
from ._override import wanted_gradients
from ._routes import Route, Settings
from ._survey import survey
from ._switch import current_settings

BAR_WIDTH = 30


def prepare(model: nn.Module, example: Any, *, progress: bool = True) -> None:
    """Compile now, in parallel, every kernel that the model will need for inputs like `example`.

    It runs the model forward once, through PyTorch, and leaves its buffers and the random generators as they were.
    Call it under the autocast and gradient modes of the real run.

    Args:
        model: Any module, compiled or not.
        example: Its one argument, or a tuple of arguments, or a dict of keyword arguments.
        progress: Show a bar on standard error.
    """
    settings = current_settings() or Settings()
    plans: dict[tuple[Problem, Device], Future[Plan]] = {}

    def start_compiling(problems: Iterable[Problem], device: Device) -> None:
        for problem in problems:
            if (problem, device) not in plans:
                plans[problem, device] = plan_ahead(problem, device)

    def observe(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry) -> None:
        if x.is_cuda or settings.cpu:
            route = Route({"x": x, "w": w}, bias, geometry, "f", settings)
            if problems := [*route.problems.values(), *route.gradient_problems(wanted_gradients(x, w, bias))]:
                start_compiling(problems, route.layer.device)

    survey(model, example, observe, start_compiling)
    finished = as_completed(plans.values())
    for plan in with_progress_bar(finished, len(plans)) if progress else finished:
        # With fallback on, the real call warns of a failure and passes on.
        if not settings.fallback:
            plan.result()


def with_progress_bar(plans: Iterable[Future[Plan]], total: int) -> Iterator[Future[Plan]]:
    def bar(done: int) -> str:
        filled = BAR_WIDTH * done // total if total else BAR_WIDTH
        return f"haloconv: preparing [{'#' * filled:<{BAR_WIDTH}}] {done}/{total} passes"

    # A log file gets the last line only.
    redraw = sys.stderr.isatty()
    if redraw:
        print(bar(0), end="\r", file=sys.stderr, flush=True)
    for done, plan in enumerate(plans, 1):
        yield plan
        if redraw:
            print(bar(done), end="\r", file=sys.stderr, flush=True)
    print(bar(total), file=sys.stderr)
