"""Every private name of PyTorch that the package uses. Each is looked up on import, and nothing runs if one is gone."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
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


# Where the library finds PyTorch's binaries, and what they call cuDNN's kernels.
EXTENSION_PATH = Path(_find("torch:_C.__file__") or "")
CUDNN_BACKENDS = _find("torch:_C._ConvBackend.Cudnn"), _find("torch:_C._ConvBackend.CudnnTranspose")
_find("torch.library:get_kernel")
unregister = _find("torch.library:Library._destroy")

# What the package's own operators need for autograd, autocast and their shapes.
any_requires_grad = _find("torch:_C._any_requires_grad")
has_storage = _find("torch:_C._has_storage")
below_autograd = _find("torch:_C._AutoDispatchBelowAutograd")
without_keys = _find("torch:_C._ExcludeDispatchKeyGuard")
DispatchKey, DispatchKeySet = _find("torch:_C.DispatchKey"), _find("torch:_C.DispatchKeySet")
suggest_memory_format = _find("torch._prims_common:suggest_memory_format")

# `compare` watches operators, and fills new tensors with NaN without importing the compiler.
TorchDispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode")
set_deterministic_algorithms = _find("torch:_C._set_deterministic_algorithms")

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
