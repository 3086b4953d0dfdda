"""Running a model once to see what it calls, and leaving it as it was."""

import contextlib
import enum
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import _native
from ._undisturbed import undisturbed


class Survey(enum.IntEnum):
    """As in src/torch/settings.hpp. In a survey PyTorch computes every result, so nothing waits for the compiler."""

    OFF = 0
    ON = 1
    PAUSED = 2


class _ThreadState(threading.local):
    survey = Survey.OFF


this_thread = _ThreadState()


@contextlib.contextmanager
def surveying(survey: Survey = Survey.ON) -> Iterator[None]:
    def enter(state: Survey) -> None:
        _native.library().haloconv_torch_survey(state)
        this_thread.survey = state

    before = this_thread.survey
    enter(survey)
    try:
        yield
    finally:
        enter(before)


def run_once(model: Callable[..., Any], example: Any, watching: contextlib.AbstractContextManager[object]) -> None:
    """`example` is the model's one argument, or a tuple of arguments, or a dict of keyword arguments."""
    with undisturbed(model), watching:
        if isinstance(example, Mapping):
            model(**example)
        else:
            model(*example if isinstance(example, tuple) else (example,))
