"""Turning the library on and off, for every thread of the process."""

import operator
import threading
from typing import Literal

import torch

from .. import _abi
from .._problem import check_choice
from ._override import Override
from ._routes import Settings, warn_once

# What an old release lacks, and the private parts that a new one may drop.
_NEEDED = (
    "library.get_kernel",
    "library.Library._destroy",
    "_convolution",
    "_C._select_conv_backend",
    "_C._conv_determine_backend_memory_format",
    "_C._get_fp32_precision_getter",
    "_C._is_fwd_grad_enabled",
    "_C._dynamo.guards",
    "_C._dynamo.eval_frame.set_code_exec_strategy",
)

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
    if not can_run(fallback):
        return Enabled(None)
    return Enabled(_switch(Settings(math, bool(fallback), bool(cpu))))


def disable() -> None:
    """Give the convolutions back to PyTorch."""
    _switch(None)


def disabled() -> Enabled:
    return Enabled(_switch(None))


def current_settings() -> Settings | None:
    return _override.settings if _override else None


def can_run(fallback: bool = True) -> bool:
    """If not, it warns once, or raises with no fallback."""
    try:
        _check_pytorch()
        _abi.library()
    except _abi.UnavailableError as error:
        if not fallback:
            raise
        warn_once("unavailable", f"haloconv cannot run here, so PyTorch keeps its convolutions: {error}")
        return False
    return True


def _check_pytorch() -> None:
    for name in _NEEDED:
        try:
            operator.attrgetter(name)(torch)
        except AttributeError:
            raise _abi.UnavailableError(
                f"PyTorch {torch.__version__} lacks torch.{name}; haloconv needs 2.9 or later, and is tested with 2.11"
            ) from None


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
