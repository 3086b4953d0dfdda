"""The library's side of the integration, src/torch, where the dispatcher's calls go without passing through Python."""

import atexit
import ctypes
import enum
import functools
import warnings
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int16, c_size_t, c_uint64
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import _abi
from . import _private
from ._running_model import layers_of_running_model

_WITH_BARE = ("conv", "norm", "norm_updating", "norm_backward")
_WITHOUT_BARE = ("conv_backward", "conv_e4m3", "conv_norm", "norm_e4m3", "norm_factors", "norm_factors_updating")
OWN_OPERATORS = (*_WITHOUT_BARE, *_WITH_BARE, *(f"{name}_bare" for name in _WITH_BARE))


class Settings(ctypes.Structure):
    _fields_ = (
        *((name, c_bool) for name in ("fast_math", "fallback", "cpu", "everything")),
        *((name, c_int16) for name in ("most_candidates", "passes_to_leave")),
    )


_FUNCTIONS: dict[str, tuple[type | None, list[type]]] = {
    "torch_connect": (c_int, [c_char_p, c_int, c_int]),
    "torch_switch": (c_int, [POINTER(Settings)]),
    "torch_forget": (c_size_t, []),
    "torch_survey": (None, [c_int]),
    "torch_measure_surveyed": (c_int, []),
    "torch_wait_for_background": (c_uint64, [c_int]),
    "torch_finished_in_background": (c_uint64, []),
    "torch_abandon_background": (None, []),
    "torch_tallies": (c_char_p, []),
    "torch_set_calls": (None, [POINTER(c_uint64), c_size_t]),
    "torch_warn_if_few_were_taken": (c_int, []),
    "torch_reason_not_to_fuse": (c_int, [c_char_p, c_int, c_bool, POINTER(c_char_p)]),
}

_aten, _own = torch.library.Library("aten", "IMPL"), torch.library.Library("haloconv", "FRAGMENT")


class Message(enum.IntEnum):
    """From the library, as src/torch/python.cpp lists them."""

    WARNING = 0
    LIST_LAYERS = -1
    LAYOUTS_MIX = -2


answers: dict[int, Callable[[], str | None]] = {
    Message.WARNING: lambda: warnings.warn(_abi.last_error(), RuntimeWarning, stacklevel=3),
    Message.LIST_LAYERS: layers_of_running_model,
}


def _hear(*arguments: Any) -> Tensor:
    """The library calls this kernel with a message, or with the status of an error."""
    if (message := arguments[-1]) not in answers:
        _abi.check(message)
    return torch.frombuffer(bytearray(f"{answers[message]() or ''}\n", "ascii"), dtype=torch.uint8)


def _connect() -> ctypes.CDLL:
    if reason := _private.reason_unsupported():
        raise _abi.UnavailableError(reason)
    opened = _abi.library()
    _abi.declare(opened, _FUNCTIONS)
    _abi.check(opened.haloconv_torch_connect(bytes(_private.EXTENSION_PATH), *map(int, _private.CUDNN_BACKENDS)))
    _private.hide_from_dynamo(_hear)
    _aten.impl("convolution_overrideable", _hear, "CPU")
    atexit.register(opened.haloconv_torch_abandon_background)
    return opened


def _refuse(reason: str, *_: object) -> NoReturn:
    raise _abi.UnavailableError(reason)


reason_unavailable = ""
try:
    _library = _connect()
except _abi.UnavailableError as error:
    reason_unavailable = str(error)
    for _name in OWN_OPERATORS:
        _own.impl(_name, functools.partial(_refuse, reason_unavailable), "CompositeExplicitAutograd")


def library() -> ctypes.CDLL:
    if reason_unavailable:
        _refuse(reason_unavailable)
    return _library
