"""Turning the library on and off, for every thread of the process."""

import threading
from typing import Literal

import torch

from .. import _abi
from .._problem import check_choice
from ._override import Override
from ._routes import Settings, warn_once

_lock = threading.Lock()
_override: Override | None = None


class Enabled:
    """What `enable` returns. Leaving a `with` block puts back what was in force before."""

    def __init__(self, before: Settings | None) -> None:
        self._before = before

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(self._before)


def enable(math: Literal["strict", "fast"] = "strict", fallback: bool = True, cpu: bool = False) -> Enabled:
    """Take over PyTorch's convolutions and their gradients. It does not start CUDA. Also a context manager.

    Args:
        math: "fast" allows algorithms that round differently.
        fallback: Leave to PyTorch the calls where it is faster, or which the library cannot run. If False, the library
            takes every call that it can run, and raises an error for the rest.
        cpu: Take CPU tensors too.
    """
    check_choice("math", math, _abi.MATHS)
    try:
        if not hasattr(torch.library, "get_kernel"):
            raise _abi.UnavailableError(f"PyTorch is {torch.__version__}, but must be 2.9 or later")
        _abi.library()
    except _abi.UnavailableError as error:
        if not fallback:
            raise
        warn_once("unavailable", f"haloconv cannot run here, so PyTorch keeps its convolutions: {error}")
        return Enabled(None)
    return Enabled(_switch(Settings(math, bool(fallback), bool(cpu))))


def disable() -> None:
    """Give the convolutions back to PyTorch."""
    _switch(None)


def disabled() -> Enabled:
    return Enabled(_switch(None))


def current_settings() -> Settings | None:
    return _override.settings if _override else None


def _switch(settings: Settings | None) -> Settings | None:
    global _override
    with _lock:
        before = current_settings()
        if settings != before:
            if _override:
                _override.remove()
                _override = None
            if settings:
                _override = Override(settings)
        return before
