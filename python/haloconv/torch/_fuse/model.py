"""haloconv.torch.fuse: gives modules a forward method that runs their own as a rewritten graph."""

import copyreg
import dis
import functools
import inspect
import types
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from ..._abi import InvalidArgumentError
from .._switch import can_run
from .tracing import fuse_this_graph, run_fused, with_own_code

Model = TypeVar("Model", bound=nn.Module)


def fuse(model: Model, *, verbose: bool = True) -> Model:
    """Run the steps around the model's convolutions as fused operators, from its next call on. It returns `model`.

    Parameters, buffers, submodules and state-dict keys stay the same. The first call with each kind of input traces
    the model, and with `verbose` says on standard error what was fused. `fusions` gives the whole list.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgumentError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    if can_run():
        curious = set(filter(_tells_classes_apart, {type(module) for module in model.modules()}))
        watched = {
            part
            for module in model.modules()
            if type(module) in curious
            for child in module.children()
            for part in child.modules()
        }
        for module in model.modules():
            if module not in watched and _may_hold_a_chain(module, module is model):
                module.__class__ = _fused_class(vars(type(module)).get("_unfused_class", type(module)), bool(verbose))
    return model


def _may_hold_a_chain(module: nn.Module, is_root: bool) -> bool:
    # These change or make their own classes, and count on keeping them.
    has_own_class = isinstance(module, (torch.fx.GraphModule, torch.jit.ScriptModule, nn.modules.lazy.LazyModuleMixin))
    if has_own_class or nn.utils.parametrize.is_parametrized(module) or "_orig_mod" in module._modules:
        return False
    is_pytorch_class = type(module).__module__.startswith("torch.")
    if is_pytorch_class and not (isinstance(module, nn.Sequential) or (is_root and not module._modules)):
        return False
    # A class that hears of its subclasses may enter ours in a registry, in its own place.
    if any("__init_subclass__" in vars(base) for base in type(module).__mro__ if base not in (object, Generic)):
        return False
    return type(module).forward is not nn.Module.forward


def _tells_classes_apart(module_class: type[nn.Module]) -> bool:
    """Whether forward, or a function that it names, may ask `type(child) is Block`, to which a subclass says no."""
    classes = [base for base in module_class.__mro__ if not base.__module__.startswith("torch.")]
    waiting, seen = [vars(base).get("forward") for base in classes], set()
    for each in waiting:
        method = each.__func__ if isinstance(each, (staticmethod, classmethod)) else each
        function = inspect.unwrap(method) if isinstance(method, types.FunctionType) else None
        if not isinstance(function, types.FunctionType) or function in seen:
            continue
        seen.add(function)
        codes = [function.__code__]
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
            if _reads_a_class(code):
                return True
            waiting += [
                space.get(name) for space in (function.__globals__, *map(vars, classes)) for name in code.co_names
            ]
    return False


def _reads_a_class(code: types.CodeType) -> bool:
    return any(
        (step.opname, step.argval) in (("LOAD_GLOBAL", "type"), ("LOAD_ATTR", "__class__"))
        for step in dis.get_instructions(code)
    )


@functools.cache
def _fused_class(base: type[nn.Module], verbose: bool) -> type[nn.Module]:
    """A subclass of the same name. Unlike a method stored in an instance, it stays right in a shallow copy."""

    def forward(self: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            fuse_this_graph(verbose)
            return base.forward(self, *arguments, **keywords)
        return run_fused(self, base.forward, arguments, keywords, verbose)

    def reduce(self: nn.Module, protocol: int) -> Any:
        recipe = base.__reduce_ex__(self, max(protocol, 2))
        is_usual = recipe[0] is copyreg.__newobj__  # type: ignore[attr-defined]
        return (_new_fused, (base, verbose), *recipe[2:]) if is_usual else recipe

    members = {
        "forward": functools.wraps(base.forward, updated=())(with_own_code(forward)),
        "__reduce_ex__": reduce,
        "_unfused_class": base,
        **{name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")},
    }
    return types.new_class(base.__name__, (base,), exec_body=lambda namespace: namespace.update(members))


def _new_fused(base: Any, verbose: bool) -> Any:
    """Pickles name this function."""
    return base.__new__(_fused_class(base, verbose))
