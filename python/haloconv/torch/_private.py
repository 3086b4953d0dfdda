"""Every private name of PyTorch that the package uses. Each is looked up on import, and nothing runs if one is gone."""

import pkgutil
from collections.abc import Callable
from typing import Any

import torch

_missing: list[str] = []


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        _missing.append(name.replace(":", "."))
        return None


def reason_unsupported() -> str | None:
    """Why this PyTorch must run models as written, if it must. The names below are then not to be used."""
    if torch.version.hip:
        return f"PyTorch {torch.__version__} is built for ROCm"
    if _missing:
        return f"PyTorch {torch.__version__} lacks {_missing[0]}; haloconv is tested with 2.10 to 2.16"
    return None


# What else is watching or transforming PyTorch's operators.
dispatch_mode_count = _find("torch:_C._len_torch_dispatch_stack")
is_in_func_transform = _find("torch:_C._are_functorch_transforms_active")
is_forward_grad_enabled = _find("torch:_C._is_fwd_grad_enabled")  # It is not, inside an autograd.Function.
_find("torch.autograd.forward_ad:_current_level")


def is_in_dual_level() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


# Dynamo's hook on Python's frames, which works without importing the compiler.
_set_frame_strategy = _find("torch:_C._dynamo.eval_frame.set_code_exec_strategy")
_FrameStrategy = _find("torch:_C._dynamo.eval_frame._FrameExecStrategy")
_SKIP = _find("torch:_C._dynamo.eval_frame._FrameAction.SKIP")


def hide_from_dynamo(function: Callable[..., object]) -> None:
    """After a graph break, torch.compile would try to trace it. torch.compiler.disable costs time on each call."""
    if not _missing:
        _set_frame_strategy(function.__code__, _FrameStrategy(_SKIP, _SKIP))
