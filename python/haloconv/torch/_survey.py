"""Finds the convolutions of a model by running it once, and leaves the model as it was."""

from collections.abc import Callable, Mapping
from typing import Any

from ._override import Foreseer, Observer, observing
from ._routes import Settings
from ._switch import current_settings, enable
from ._undisturbed import undisturbed


def survey(model: Callable[..., Any], example: Any, observer: Observer, foresee: Foreseer = lambda *_: None) -> None:
    """`example` is the model's one argument, or a tuple of arguments, or a dict of keyword arguments."""
    settings = current_settings() or Settings()
    with enable(settings.math, settings.fallback, cpu=True), undisturbed(model), observing(observer, foresee):
        if isinstance(example, Mapping):
            model(**example)
        else:
            model(*example if isinstance(example, tuple) else (example,))
