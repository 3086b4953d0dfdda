"""Running a model without leaving a mark on its buffers or on any random generator."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


@contextlib.contextmanager
def undisturbed(model: Callable[..., Any]) -> Iterator[None]:
    """`model` is a module, a method of one, or any function that calls modules."""
    with contextlib.ExitStack() as undo:
        seen: set[int] = set()

        def keep(root: nn.Module, *_: object) -> None:
            for module in root.modules() if id(root) not in seen else ():
                if id(module) not in seen:
                    seen.add(id(module))
                    _keep_module(module, undo)

        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        undo.enter_context(torch.random.fork_rng(devices=gpus))
        if isinstance(owner := getattr(model, "__self__", model), nn.Module):
            keep(owner)
        else:
            undo.enter_context(nn.modules.module.register_module_forward_pre_hook(keep))
        yield


def _keep_module(module: nn.Module, undo: contextlib.ExitStack) -> None:
    for value in vars(module).values():
        _keep_generator(value, undo)
    _keep_buffers(module, undo)
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        # It stays initialised, with the buffers that it had before it first ran.
        initialise = module.initialize_parameters

        def initialise_and_keep(*arguments: Any, **keywords: Any) -> None:
            initialise(*arguments, **keywords)
            _keep_buffers(module, undo)

        vars(module)["initialize_parameters"] = initialise_and_keep
        undo.callback(vars(module).pop, "initialize_parameters")


def _keep_generator(value: object, undo: contextlib.ExitStack) -> None:
    match value:
        case random.Random() if not isinstance(value, random.SystemRandom):
            undo.callback(value.setstate, value.getstate())
        case torch.Generator():
            undo.callback(value.set_state, value.get_state())
        case np.random.RandomState():
            undo.callback(value.set_state, value.get_state(legacy=False))
        case np.random.Generator():
            undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)


def _keep_buffers(module: nn.Module, undo: contextlib.ExitStack) -> None:
    def put_back(name: str, buffer: Tensor, saved: Tensor) -> None:
        if buffer.shape == saved.shape and not torch.equal(buffer, saved):
            buffer.data.copy_(saved)
        if getattr(module, name) is not buffer:
            setattr(module, name, buffer)

    for name, buffer in module.named_buffers(recurse=False):
        if not nn.parameter.is_lazy(buffer):
            undo.callback(put_back, name, buffer, buffer.detach().clone())
