"""Reads single calls in a traced graph, however they were spelled."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._layer import DTYPES

_NAMESPACES = (torch, F, torch._C._nn, operator)
_SYNONYMS = {
    "concat": "cat",
    "concatenate": "cat",
    "truediv": "div",
    "divide": "div",
    "multiply": "mul",
    "iadd": "add_",
    "imul": "mul_",
    "itruediv": "div_",
}
_CASTS = ("to", "type", "type_as", "float", "half", "bfloat16", "double")
CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}


class Activation(NamedTuple):
    name: str
    slope: float = 0


def name_of(node: object) -> str:
    """The name of a tensor's method, or of one of PyTorch's or Python's own functions. Otherwise it is empty."""
    if not isinstance(node, Node):
        return ""
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    if node.op == "call_method":
        is_known = isinstance(example_of(node.args[0]), Tensor)
    else:
        is_known = node.op == "call_function" and any(vars(space).get(name) is node.target for space in _NAMESPACES)
    return _SYNONYMS.get(name, name) if is_known else ""


def example_of(node: object) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def traced_size(size: int | torch.SymInt) -> int:
    """Its value in the call that is being traced. Unlike int(), this does not tie the graph to that value."""
    return size if isinstance(size, int) else int(size.node.hint)


def is_plain(node: object) -> bool:
    """Whether it is an ordinary tensor that the library could read, with sizes that do not depend on data."""
    tensor = example_of(node)
    return (
        type(tensor) is FakeTensor
        and tensor.dtype in DTYPES
        and tensor.layout == torch.strided
        and tensor.device.type in ("cpu", "cuda")
        and not free_unbacked_symbols(tensor)
        and all(size > 0 for size in tensor.shape)
    )


def are_alike(a: object, b: object) -> bool:
    """In shape, type and device."""
    if not (is_plain(a) and is_plain(b)):
        return False
    x, y = example_of(a), example_of(b)
    return bool((x.dtype, x.device, x.dim()) == (y.dtype, y.device, y.dim()) and x.shape == y.shape)


def bound(node: Node, **defaults: Any) -> dict[str, Any] | None:
    """The call's arguments by name, given its parameters in order. None if it has others."""
    if len(node.args) > len(defaults) or not node.kwargs.keys() <= defaults.keys():
        return None
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def are_constant(arguments: Mapping[str, Any], *names: str) -> bool:
    found: list[Node] = []
    torch.fx.map_arg([arguments[name] for name in names], found.append)
    return not found


def is_number(value: object) -> bool:
    return isinstance(value, (int, float))


def only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def first_argument(node: Node) -> Any:
    return node.args[0] if node.args else node.kwargs.get("input")


def is_in_place(node: Node) -> bool:
    name = name_of(node)
    if name.endswith("_") and not name.endswith("__"):
        return True
    code = getattr(getattr(node.target, "if_false", node.target), "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    return bool((dict(zip(names, node.args, strict=False)) | dict(node.kwargs)).get("inplace"))


def cast_source(node: object) -> Node | None:
    """The tensor of which this call changes the type, or nothing at all."""
    if not isinstance(node, Node) or name_of(node) not in _CASTS or not node.kwargs.keys() <= {"dtype", "device"}:
        return None
    source, *others = node.args
    if not (is_plain(node) and is_plain(source)) or any(isinstance(other, bool) for other in others):
        return None
    assert isinstance(source, Node)
    return source if example_of(source).device == example_of(node).device else None


def identity_source(node: Node) -> Node | None:
    """The tensor that this call returns as it is."""
    if name_of(node) in ("dropout", "dropout1d", "dropout2d", "dropout3d"):
        given = bound(node, input=None, p=0.5, training=True, inplace=False)
        if given and are_constant(given, "p", "training") and not (given["training"] and given["p"]):
            return given["input"] if is_plain(node) else None
    source = cast_source(node)
    return source if source and example_of(source).dtype == example_of(node).dtype else None


def activation_of(node: Node | None) -> Activation | None:
    if node is None or not is_plain(node):
        return None
    match name_of(node).removesuffix("_"):
        case "relu" | "silu" as name if bound(node, input=None, inplace=False):
            return Activation(name)
        case "leaky_relu":
            given = bound(node, input=None, negative_slope=0.01, inplace=False)
            if given and is_number(slope := given["negative_slope"]) and 0 <= slope <= 1:
                return Activation("leaky_relu", float(slope))
        case "gelu" if given := bound(node, input=None, approximate="none"):
            return Activation("gelu_tanh" if given["approximate"] == "tanh" else "gelu")
    return None


def other_operand(node: Node | None, operation: str, value: Node) -> Any:
    """If the call is `value` "add" or "mul" something else, that. In place, it must be `value` that it overwrites."""
    if node is None or name_of(node).removesuffix("_") != operation or node.kwargs or len(node.args) != 2:
        return None
    left, right = node.args
    if left is right or not is_plain(node):
        return None
    return right if left is value else left if right is value and not is_in_place(node) else None


def residual_of(node: Node | None, value: Node) -> Node | None:
    other = other_operand(node, "add", value)
    return other if are_alike(other, value) else None
