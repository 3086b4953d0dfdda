"""Every private name of PyTorch that the package uses. Each is looked up on import, and nothing runs if one is gone."""

import contextlib
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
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
_operators_dispatched_in_python = _find("torch._ops:get_cached_ops")
_uncache_dispatch = _find("torch._ops:OpOverload._uncache_dispatch")


def forget_resolved_kernels() -> None:
    """The compiler's dispatcher remembers where it found each kernel, and crashes if that one has since gone."""
    keys = DispatchKey.CPU, DispatchKey.CUDA, DispatchKey.AutogradCPU, DispatchKey.AutogradCUDA
    for operator in [*_operators_dispatched_in_python()]:
        for key in keys:
            _uncache_dispatch(operator, key)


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
_DEFAULT = _find("torch:_C._dynamo.eval_frame._FrameAction.DEFAULT")


def hide_from_dynamo(function: Callable[..., object], but_not_callees: bool = False) -> None:
    """After a graph break, torch.compile would try to trace it. torch.compiler.disable costs time on each call."""
    if not _missing:
        _set_frame_strategy(function.__code__, _FrameStrategy(_SKIP, _DEFAULT if but_not_callees else _SKIP))


# For fuse: tensors with no memory that later turn into real ones, and the state on which a deferred call depends.
make_wrapper_subclass = _find("torch:Tensor._make_wrapper_subclass")
forbid_data_pointer = _find("torch:_C._set_throw_on_mutable_data_ptr")
swap_tensors = _find("torch:_C._swap_tensor_impl")
use_count = _find("torch:Tensor._use_count")
unsafe_view = _find("torch:ops.aten._unsafe_view.default")
to_dlpack = _find("torch.utils.dlpack:to_dlpack")
traced_pad = _find("torch:_C._nn.pad")
has_kernel = _find("torch:_C._dispatch_has_kernel_for_dispatch_key")
select_conv_backend = _find("torch:_C._select_conv_backend")
conv_memory_format = _find("torch:_C._conv_determine_backend_memory_format")
saved_tensor_hooks = _find("torch:_C._autograd._top_saved_tensors_default_hooks")
push_saved_tensor_hooks = _find("torch:_C._autograd._push_saved_tensors_default_hooks")
pop_saved_tensor_hooks = _find("torch:_C._autograd._pop_saved_tensors_default_hooks")
DisableFunctions = _find("torch:_C.DisableTorchFunction")
DisableSubclassFunctions = _find("torch:_C.DisableTorchFunctionSubclass")
_SingleLevelFunction = _find("torch.autograd.function:_SingleLevelFunction")
function_modes = _find("torch.overrides:_get_current_function_mode_stack")
_DeviceContext = _find("torch.utils._device:DeviceContext")
_are_subclass_functions_enabled = _find("torch:_C._is_torch_function_enabled")
_storage_address = _find("torch:_C._storage_address")
is_any_autocast_enabled = _find("torch:_C._is_any_autocast_enabled")
_find("torch.cuda:_initialized")
is_tracing = _find("torch:_C._is_tracing")
frame_callback = _find("torch:_C._dynamo.eval_frame.get_eval_frame_callback")
_without_dispatch_modes = _find("torch.utils._python_dispatch:_disable_current_modes")
_WithoutFuncTransforms = _find("torch:_C._DisableFuncTorch")
_find("torch:nn.Module._compiled_call_impl")


def is_subclass_function_disabled() -> bool:
    return not _are_subclass_functions_enabled()


def storage_id(tensor: torch.Tensor) -> int:
    return _storage_address(tensor) if has_storage(tensor) else 0


def convolution_precision() -> object:
    return torch._C._get_fp32_precision_getter("cuda", "conv")


def current_stream() -> int:
    return torch._C._cuda_getCurrentRawStream(-1) if torch.cuda._initialized else 0


def is_transformed() -> bool:
    return bool(dispatch_mode_count() or is_in_func_transform() or is_in_dual_level() or is_tracing())


@contextlib.contextmanager
def untransformed() -> Iterator[None]:
    with _without_dispatch_modes(), _WithoutFuncTransforms():
        yield


def is_watched() -> bool:
    """Whether something else is tracing or watching PyTorch's operators, and should see the model's own."""
    has_modes = any(type(mode) is not _DeviceContext for mode in function_modes())
    return has_modes or is_transformed() or torch.compiler.is_compiling()


def ways_into_cpp() -> list[tuple[Any, str]]:
    """Those of this release that take a tensor without asking any mode, each as an owner and a name."""
    places = [(getattr(torch._C, name, None), "__call__") for name in ("ScriptFunction", "ScriptMethod")]
    places.append((importlib.import_module("torch.utils.checkpoint"), "_make_saved_tensor"))
    return [(owner, name) for owner, name in places if owner is not None and hasattr(owner, name)]


def autograd_function_base() -> Any:
    """The class whose `apply` is the last that a call passes on its way to C++."""
    return _SingleLevelFunction if inspect.ismethod(torch.autograd.Function.apply) else torch.autograd.Function


# The compiler's. These are looked up only once the program has imported it, which takes seconds.


def graph_pass_class() -> Any:
    return pkgutil.resolve_name("torch._inductor.custom_graph_pass:CustomGraphPass")


def shorten_inductors_messages() -> None:
    """On meeting a new operator, it describes the arguments for its log by every path that leads to them.

    Behind a row of residual blocks that run in the library, that would take for ever.
    """
    issue: Any = getattr(sys.modules["torch._inductor.exc"], "OperatorIssue", None)
    if hasattr(issue, "operator_str"):
        issue.operator_str = staticmethod(lambda target, *_, **__: f"  target: {target}")


def is_fake(tensor: object) -> bool:
    return type(tensor) is torch._subclasses.FakeTensor


def traced_sizes(sizes: Sequence[Any]) -> tuple[Any, ...]:
    """Their values in the call that is being traced. Unlike int(), this does not tie the graph to those."""
    return tuple(size if isinstance(size, int) else size.node.hint for size in sizes)


def set_for_all_threads(config: Any, name: str, value: object) -> None:
    setattr(config, name, value)
    config._config[name].default = value


def forget_compiled_frames() -> None:
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset_code_caches()


def has_compiler_given_up() -> bool:
    """Whether it runs this frame's callees as written, because a caller was compiled too often."""
    stance = getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None)
    return frame_callback() is False and getattr(stance, "stance", None) == "default"


def frame_being_compiled() -> Any:
    """None unless torch.compile is at work in this thread, on a graph that will not be exported."""
    state = getattr(sys.modules.get("torch._dynamo.symbolic_convert"), "tls", None)
    frame = getattr(state, "current_tx", None)
    return None if frame is None or frame.output.export else frame


def guard_on(frame: Any, module: str, names: Sequence[str]) -> None:
    """The frame will be compiled again if any of these variables of the module changes."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource

    for name in names:
        install_guard(AttrSource(frame.import_source(module), name).make_guard(GuardBuilder.CONSTANT_MATCH))
