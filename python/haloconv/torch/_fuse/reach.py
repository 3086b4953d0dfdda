"""Finds forward methods that may hand a tensor to compiled code, which no mode sees and no placeholder can serve."""

import functools
import inspect
import sys
import types
from collections.abc import Iterable

import torch
from torch import nn

from .. import _private

_TRANSFORMS = (torch.compile, torch.vmap, torch.func.grad, torch.func.grad_and_value, torch.func.vjp, torch.func.jacrev)
_TAKE_ANY_TENSOR = (_private.to_dlpack, nn.Parameter, *_TRANSFORMS)


def compiled_callee(module: nn.Module) -> str | None:
    """The name of one that the module's forward method names, or any function that this names, and so on."""
    found, names = _reached_from(module.__class__.__mro__)
    for name in names & vars(module).keys() if found is None else ():
        found = found or _search([vars(module)[name]], ())[0]
    return found


@functools.lru_cache(1024)
def _reached_from(bases: tuple[type, ...]) -> tuple[str | None, frozenset[str]]:
    spaces = [vars(base) for base in bases if not _is_trusted(base)]
    return _search([space.get("forward") for space in spaces], spaces)


def _search(
    start: Iterable[object], spaces: Iterable[types.MappingProxyType[str, object]]
) -> tuple[str | None, frozenset[str]]:
    """Also returns all names that the functions use. `spaces` hold the methods that they may call."""
    waiting, seen, used = list(start), set(), set()
    for each in waiting:
        if _is_compiled(each):
            return getattr(each, "__name__", type(each).__name__), frozenset()
        if isinstance(each, (staticmethod, classmethod, types.MethodType, functools.partial)):
            waiting.append(each.func if isinstance(each, functools.partial) else each.__func__)
        if not isinstance(each, types.FunctionType) or each in seen:
            continue
        seen.add(each)
        waiting.append(vars(each).get("__wrapped__"))
        if _is_trusted(each):
            continue
        names = _names_in(each.__code__)
        used |= names
        values = [space[name] for space in (each.__globals__, *spaces) for name in names if name in space]
        values += _closure_of(each)
        for value in values:
            if isinstance(value, types.ModuleType):
                values += [inner for name in names if _is_new(inner := vars(value).get(name), values)]
        waiting += values
    return None, frozenset(used)


def _is_new(value: object, known: list[object]) -> bool:
    return value is not None and not any(value is each for each in known)


def _closure_of(function: types.FunctionType) -> list[object]:
    try:
        return [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A cell is still empty.
        return []


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def _is_trusted(function: object) -> bool:
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    return package in ("torch", "haloconv", "numpy") or package in sys.stdlib_module_names


def _is_compiled(value: object) -> bool:
    if any(value is each for each in _TAKE_ANY_TENSOR):
        return True
    if inspect.isbuiltin(value):
        # pybind11 writes each function's signature into its docstring.
        is_extension = not _is_trusted(value) and any(name in (value.__doc__ or "") for name in (".Tensor", "::Tensor"))
        return is_extension or isinstance(value.__self__, torch.autograd.function.FunctionMeta)
    is_wrapped = isinstance(value, types.FunctionType) and "_torchdynamo_orig_callable" in vars(value)
    return is_wrapped and not vars(value).get("_torchdynamo_disable")
