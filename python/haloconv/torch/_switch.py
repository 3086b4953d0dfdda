"""Turning the library on and off, for every thread of the process."""

import atexit
import functools
import multiprocessing
import threading
import warnings
from typing import Literal, NamedTuple

from .. import _abi
from .._problem import check_choice
from . import _inductor, _native, _private
from ._report import tallies
from ._stand_ins import StandIns

Math = Literal["strict", "fast", "fp8"]


class Settings(NamedTuple):
    math: Math = "strict"
    fallback: bool = True
    cpu: bool = False
    # For the project's tests and benchmarks; src/torch/settings.hpp describes them.
    everything: bool = False
    most_candidates: int = 4
    passes_to_leave: str = ""

    def to_struct(self) -> _native.Settings:
        left = sum(1 << _abi.PASSES.index(pass_) for pass_ in self.passes_to_leave)
        return _native.Settings(self.math != "strict", *self[1:-1], left)


_lock = threading.Lock()
_settings: Settings | None = None
_stand_ins: StandIns | None = None
_layouts_mix = False
_warned: set[str] = set()


class Enabled:
    """What `enable` returns. Leaving a `with` block puts back what was in force before."""

    def __init__(self, before: Settings | None) -> None:
        self._before = before

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        switch(self._before)


def enable(math: Math = "strict", fallback: bool = True, cpu: bool = False) -> Enabled:
    """Take over PyTorch's convolutions, and the norms, padding and copies around them. Also a context manager.

    It does not start CUDA.

    Args:
        math: "fast" allows algorithms that round differently. "fp8" also rounds the operands of wide convolutions to
            eight bits, in models that are fused or compiled, where no gradient is needed.
        fallback: Leave to PyTorch the convolutions where it is faster, or which the library cannot run. If False, the
            library takes every convolution that it can run, and raises an error for the rest.
        cpu: Take the convolutions and norms of CPU tensors too.
    """
    check_choice("math", math, _abi.TORCH_MATHS)
    if not can_run(fallback):
        return Enabled(None)
    _review_at_exit()
    return switch(Settings(math, bool(fallback), bool(cpu)))


def disable() -> None:
    """Give every operator back to PyTorch."""
    switch(None)


def switch(settings: Settings | None) -> Enabled:
    global _settings, _stand_ins
    with _lock:
        before = _settings
        if settings != before:
            if _stand_ins is not None:
                _stand_ins.remove()
            _settings = _stand_ins = None
            _abi.check(_native.library().haloconv_torch_switch(settings and settings.to_struct()))
            _inductor.remove()
            if settings:
                _inductor.install(settings.math, settings.cpu, settings.fallback)
                _settings, _stand_ins = settings, StandIns(settings.cpu and settings.everything)
                if _layouts_mix:
                    _stand_ins.add_activation_gradients()
            _private.forget_resolved_kernels()
        return Enabled(before)


def _expect_mixed_layouts() -> None:
    global _layouts_mix
    with _lock:
        if _stand_ins is not None and not _layouts_mix:
            _stand_ins.add_activation_gradients()
        _layouts_mix = True


_native.answers[_native.Message.LAYOUTS_MIX] = _expect_mixed_layouts


def current_settings() -> Settings | None:
    return _settings


def can_run(fallback: bool = True) -> bool:
    """If not, it warns once, or raises with no fallback."""
    if reason := _native.reason_unavailable:
        if not fallback:
            raise _abi.UnavailableError(reason)
        warn_once("unavailable", f"haloconv cannot run here, so PyTorch keeps its work: {reason}")
    return not reason


def warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


@functools.cache
def _review_at_exit() -> None:
    # Workers, such as a DataLoader's, are not expected to run the model.
    if multiprocessing.parent_process() is None:
        atexit.register(_review)


def _review() -> None:
    if tallies():
        _native.library().haloconv_torch_warn_if_few_were_taken()
        if _settings and _settings.math == "fp8" and not any(" fp8=" in tally.layer for tally in tallies()):
            warn_once("fp8", "no layer ran in fp8: it needs a fused or compiled model, no gradients and a recent card")
    elif _settings and not _settings.cpu:
        warn_once("few", "haloconv took nothing: no convolution or norm ran on a GPU. cpu=True takes CPU tensors too.")
