"""Gets a module's graph to `rewrite`: from a trace of our own, or from the torch.compile that is tracing it."""

import contextlib
import functools
import itertools
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.nn.modules import module as every_module
from torch.utils._device import DeviceContext
from torch.utils.weak import WeakIdKeyDictionary

from .._dispatch import PLAIN_TENSORS
from .._private import hide_from_dynamo
from .record import record_fusions, record_reason

# Past this many graphs a module depends on something that keeps changing, and its children are traced instead.
MOST_GRAPHS = 12
_SETTINGS = {
    "recompile_limit": MOST_GRAPHS + 1,
    "suppress_errors": False,
    "optimize_ddp": False,  # The graph runs eagerly, so gradients already arrive one by one.
    "specialize_float": True,
    "trace_numpy": False,  # NumPy's random numbers would become PyTorch's.
}
_serial_numbers = itertools.count()


class _ThreadState(threading.local):
    traces_by_itself = False


_thread = _ThreadState()


class _SharedSettings:
    """Dynamo's settings belong to the process, so the first thread to come changes them and the last restores them."""

    def __init__(self) -> None:
        self._lock, self._users, self._patch = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._patch.enter_context(torch._dynamo.config.patch(_SETTINGS))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._patch.close()


_settings = _SharedSettings()


class _RefusedError(Exception):
    pass


class _Tracer:
    """Runs one module's graphs outside torch.compile. Dynamo's guards pick the graph for each call."""

    def __init__(self, module: nn.Module, verbose: bool) -> None:
        self._module, self._verbose, self._graphs = weakref.ref(module), verbose, 0
        self.gave_up = False

    @functools.cached_property
    def traced(self) -> Callable[..., Any]:
        # With no break in the graph, a failure to trace comes before anything has run.
        return torch.compile(with_own_code(_call_forward), backend=self._rewritten, fullgraph=True)

    def _rewritten(self, graph: GraphModule, inputs: list[Any]) -> Any:
        self._graphs += 1
        if self._graphs > MOST_GRAPHS:
            raise _RefusedError(f"it needs more than {MOST_GRAPHS} graphs")
        if not all(map(_is_ordinary, inputs)):
            raise _RefusedError("it uses a subclass of Tensor")
        for node in graph.graph.nodes:
            # Checkpoints and autograd functions in a graph need a compiler to keep their meaning.
            if isinstance(node.target, torch._ops.HigherOrderOperator):
                raise _RefusedError(f"it uses {node.target.name()}")
        _rewrite([self._module()], self._verbose, graph, will_be_compiled=False)
        return graph.forward


_tracers = WeakIdKeyDictionary()


def with_own_code(function: Any) -> Any:
    """Dynamo keeps its graphs, and what it has learnt of their sizes, by code object and name."""
    code = function.__code__.replace(co_name=f"{function.__name__}_{next(_serial_numbers)}")
    return types.FunctionType(code, function.__globals__, closure=function.__closure__)


def _call_forward(forward: Callable[..., Any], self: nn.Module, arguments: Any, keywords: Any) -> Any:
    return forward(self, *arguments, **keywords)


def run_fused(module: nn.Module, forward: Callable[..., Any], arguments: Any, keywords: Any, verbose: bool) -> Any:
    """Where that cannot be, `forward` runs as written, and each fused child that it calls tries for itself."""
    tracer = _tracers.get(module) or _tracers.setdefault(module, _Tracer(module, verbose))
    if tracer.gave_up or _is_transformed() or getattr(module, "_is_replica", False):
        return forward(module, *arguments, **keywords)
    if not all(map(_is_ordinary, (*arguments, *keywords.values()))):
        reason = "it is given a subclass of Tensor"
    elif _has_global_hooks() or _must_call_children(module):
        reason = "a module in it has hooks or is compiled"
    else:
        from torch._dynamo import exc

        before, _thread.traces_by_itself = _thread.traces_by_itself, True
        try:
            with _settings:
                return tracer.traced(forward, module, arguments, keywords)
        except (exc.TorchDynamoException, exc.FailOnRecompileLimitHit) as error:
            reason = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
        finally:
            _thread.traces_by_itself = before
        result = forward(module, *arguments, **keywords)  # Bad input ends here, with the model's own error.
        tracer.gave_up = True
        record_reason(module, reason, verbose)
        return result
    record_reason(module, reason, verbose)
    return forward(module, *arguments, **keywords)


hide_from_dynamo(run_fused)


def _is_ordinary(value: object) -> bool:
    return not isinstance(value, Tensor) or type(value) in PLAIN_TENSORS


def _is_transformed() -> bool:
    """Whether something else is tracing or watching PyTorch's operators, and should see the model's own."""
    state = torch._C
    modes = (state._get_function_stack_at(index) for index in range(state._len_torch_function_stack()))
    return bool(
        torch.compiler.is_compiling()
        or state._is_tracing()
        or torch.fx._symbolic_trace._is_fx_tracing_flag
        or forward_ad._current_level >= 0
        or state._are_functorch_transforms_active()
        or state._len_torch_dispatch_stack()
        or any(type(mode) is not DeviceContext for mode in modes)
    )


def _has_global_hooks() -> bool:
    return bool(
        every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
    )


def _must_call_children(module: nn.Module) -> bool:
    """Hooks must see real tensors on every call, and Dynamo does not notice one that is added later."""
    seen, waiting = {id(module), id(None)}, list(module._modules.values())
    for child in waiting:
        if id(child) not in seen:
            seen.add(id(child))
            state = child.__dict__
            if state["_forward_hooks"] or state["_forward_pre_hooks"] or state["_backward_hooks"]:
                return True
            children = state["_modules"]
            if state["_backward_pre_hooks"] or state.get("_compiled_call_impl") or "_orig_mod" in children:
                return True
            waiting += children.values()
    return False


def _rewrite(modules: list[Any], verbose: bool, graph: GraphModule, will_be_compiled: bool) -> None:
    from .rewrite import rewrite  # It imports the compiler, which takes a second or two.

    record_fusions(modules, rewrite(graph, will_be_compiled), verbose)


def fuse_this_graph(verbose: bool) -> None:
    """Called by a fused forward method under torch.compile. Dynamo does not trace it, but runs it as it traces."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    output: Any = InstructionTranslator.current_tx().output
    if _thread.traces_by_itself or output.export:
        return
    if "haloconv_modules" not in vars(output):
        output.haloconv_modules = []
        output.add_graph_finalizer(functools.partial(_rewrite_if_ordinary, output, verbose))
    output.haloconv_modules.append(getattr(output.current_tx.symbolic_locals["self"].realize(), "value", None))


def _rewrite_if_ordinary(output: Any, verbose: bool, graph: GraphModule) -> None:
    if all(map(_is_ordinary, output.example_inputs())):
        _rewrite(output.haloconv_modules, verbose, graph, will_be_compiled=True)


# What torch.compiler.assume_constant_result does, without the time that it takes to import the compiler.
fuse_this_graph._dynamo_marked_constant = True  # type: ignore[attr-defined]
