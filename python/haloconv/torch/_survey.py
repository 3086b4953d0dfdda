"""Finds the convolutions of a model by running it once, and leaves the model as it was."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ._override import Foreseer, Observer, observing
from ._routes import Settings
from ._switch import current_settings, enable


def survey(model: nn.Module, example: Any, observer: Observer, foresee: Foreseer = lambda *_: None) -> None:
    """`example` is the model's one argument, or a tuple of arguments, or a dict of keyword arguments."""
    settings = current_settings() or Settings()
    with enable(settings.math, settings.fallback, cpu=True), _undisturbed(model), observing(observer, foresee):
        if isinstance(example, Mapping):
            model(**example)
        else:
            model(*example if isinstance(example, tuple) else (example,))


@contextlib.contextmanager
def _undisturbed(model: nn.Module) -> Iterator[None]:
    """Put back running statistics and the random generators."""
    buffers = [
        (module, name, buffer, buffer.detach().clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if not nn.parameter.is_lazy(buffer)
    ]
    gpus = {parameter.get_device() for parameter in model.parameters() if parameter.is_cuda}
    try:
        with torch.random.fork_rng(devices=sorted(gpus)):
            yield
    finally:
        for module, name, buffer, saved in buffers:
            if buffer.shape == saved.shape and not torch.equal(buffer, saved):
                buffer.data.copy_(saved)
            if getattr(module, name) is not buffer:
                setattr(module, name, buffer)
