"""Finds each norm's chain: the norm, its gain and bias if those are separate calls, a residual and an activation."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node

from .calls import (
    Activation,
    activation_of,
    are_constant,
    bound,
    cast_source,
    example_of,
    first_argument,
    is_number,
    is_plain,
    name_of,
    only_user,
    other_operand,
    residual_of,
)
from .convs import only_feeds_convolutions
from .effects import Effects

_OVER_CHANNELS = ("l2", "rms")


@dataclasses.dataclass(frozen=True)
class NormChain:
    calls: tuple[Node, ...]  # The last is the last in the graph.
    kind: str
    x: Node
    keywords: Mapping[str, Any]  # Of `norm`.
    weight: Node | None = None
    factor: float = 1  # Multiplies the weight.
    bias: Node | None = None
    residual: Node | None = None
    activation: Activation | None = None

    @property
    def result(self) -> Node:
        return self.calls[-1]

    @property
    def dtype(self) -> Any:
        """To work in. A wider result than x is not worth storing if only convolutions read it, and round it."""
        narrow = example_of(self.x).dtype
        stays_narrow = self.residual is None and only_feeds_convolutions(self.result, narrow)
        return narrow if stays_narrow else example_of(self.result).dtype

    @property
    def takes_moments(self) -> bool:
        return self.kind not in _OVER_CHANNELS and self.keywords.get("training", True)

    @property
    def subtracts_channel_means(self) -> bool:
        return self.takes_moments and (
            self.kind != "group" or bool(self.keywords["groups"] == example_of(self.x).shape[1])
        )

    def steps(self) -> list[str]:
        after = ["residual"] * bool(self.residual) + ([self.activation.name] if self.activation else [])
        return [f"{self.kind} norm", *after]

    def then(self, call: Node, **changes: Any) -> "NormChain":
        return dataclasses.replace(self, calls=(*self.calls, call), **changes)


def norm_chain(node: Node, effects: Effects, taken: set[Node]) -> NormChain | None:
    """`taken` are the calls of other chains."""
    chain = _library_norm(node) or _written_out_rms(node) if is_plain(node) else None
    if chain is None or not is_plain(chain.x) or not 3 <= example_of(chain.x).dim() <= 5:
        return None

    def is_safe(longer: NormChain) -> bool:
        if not taken.isdisjoint(longer.calls) or not effects.can_merge(list(longer.calls)):
            return False
        # The backward pass may read these, where the separate calls would not.
        kept = [longer.x, *([longer.residual, longer.result] if longer.residual and longer.activation else [])]
        trains = example_of(longer.result).requires_grad
        return not (trains and any(effects.is_overwritten_after(value, longer.result) for value in kept))

    if not is_safe(chain):
        return None
    if (longer := _with_widening(chain)) and is_safe(longer):
        chain = longer
    while (longer := _with_next_call(chain)) and is_safe(longer):
        chain = longer
    return chain


def _library_norm(node: Node) -> NormChain | None:
    statistics = dict.fromkeys(("input", "running_mean", "running_var", "weight", "bias"))
    if node.target is F.instance_norm:
        given = bound(node, **statistics, use_input_stats=True, momentum=0.1, eps=1e-5)
        if not given or given["use_input_stats"] is not True or given["running_mean"] or given["running_var"]:
            return None
        kind, keywords = "instance", {}
    elif node.target is F.batch_norm:
        given = bound(node, **statistics, training=False, momentum=0.1, eps=1e-5)
        if not given or not are_constant(given, "training", "momentum"):
            return None
        kind, keywords = "batch", {key: given[key] for key in ("running_mean", "running_var", "training", "momentum")}
    elif node.target is F.group_norm:
        given = bound(node, input=None, num_groups=1, weight=None, bias=None, eps=1e-5)
        if not given or not are_constant(given, "num_groups"):
            return None
        kind, keywords = "group", {"groups": given["num_groups"]}
    elif node.target is F.normalize:
        given = bound(node, input=None, p=2, dim=1, eps=1e-12, out=None)
        if not given or given["p"] != 2 or given["out"] or not _is_channel_axis(given["dim"], node):
            return None
        kind, keywords = "l2", {}
    else:
        return None
    vectors = [given.get(key) for key in ("running_mean", "running_var", "weight", "bias")]
    if not is_number(given["eps"]) or not all(v is None or (is_plain(v) and example_of(v).dim() == 1) for v in vectors):
        return None
    keywords["eps"] = given["eps"]
    return NormChain((node,), kind, given["input"], keywords, given.get("weight"), bias=given.get("bias"))


def _written_out_rms(node: Node) -> NormChain | None:
    """x * rsqrt(mean(x * x) + eps), or x / sqrt(the same)."""
    root_name = {"mul": "rsqrt", "div": "sqrt"}.get(name_of(node))
    if not root_name or node.kwargs or len(node.args) != 2:
        return None
    x: Any
    root: Any
    x, root = node.args[::-1] if name_of(node.args[0]) == root_name == "rsqrt" else node.args
    if name_of(root) != root_name or name_of(total := first_argument(root)) != "add":
        return None
    mean = next((operand for operand in total.args if name_of(operand) == "mean"), None)
    if mean is None or not is_number(eps := other_operand(total, "add", mean)) or eps < 0:
        return None
    given = bound(mean, input=None, dim=None, keepdim=False)
    if not given or given["keepdim"] is not True or not _is_channel_axis(given["dim"], node):
        return None
    square = given["input"]
    base: Any = first_argument(square) if name_of(square) else None
    if (name_of(square), square.args) not in (("square", (base,)), ("pow", (base, 2)), ("mul", (base, base))):
        return None
    calls = [square, mean, total, root]
    if base is not x:
        if cast_source(base) is not x or not _is_wider(base, x):
            return None
        calls.insert(0, base)
    return NormChain((*calls, node), "rms", x, {"eps": eps}) if all(map(only_user, calls)) else None


def _is_channel_axis(dim: Any, node: Node) -> bool:
    return any(dim in (axis, (axis,), [axis]) for axis in (1, 1 - example_of(node).dim()))


def _is_wider(a: object, b: object) -> bool:
    return bool(example_of(a).dtype == torch.float32 and example_of(b).dtype.itemsize == 2)


def _with_widening(chain: NormChain) -> NormChain | None:
    source = cast_source(chain.x)
    if not source or not _is_wider(chain.x, source) or not chain.x.users.keys() <= set(chain.calls):
        return None
    return dataclasses.replace(chain, x=source, calls=(chain.x, *chain.calls))


def _with_next_call(chain: NormChain) -> NormChain | None:
    value, user = chain.result, only_user(chain.result)
    if user is None:
        return None
    if cast_source(user) is value and example_of(user).dtype == example_of(chain.x).dtype:
        return chain.then(user) if chain.residual is None else None
    if chain.activation:
        return None
    if activation := activation_of(user):
        return chain.then(user, activation=activation)
    if chain.residual:
        return None
    factor, term = other_operand(user, "mul", value), other_operand(user, "add", value)
    if chain.bias is None and is_number(factor):
        return chain.then(user, factor=chain.factor * factor)
    if chain.bias is None and chain.weight is None and _is_per_channel(factor, value):
        return chain.then(user, weight=factor)
    if is_number(term) and term == 0:
        return chain.then(user)
    if chain.bias is None and _is_per_channel(term, value):
        return chain.then(user, bias=term)
    return chain.then(user, residual=residual) if (residual := residual_of(user, value)) else None


def _is_per_channel(node: object, value: Node) -> bool:
    if not is_plain(node):
        return False
    tensor, image = example_of(node), example_of(value)
    wanted = (image.shape[1], *[1] * (image.dim() - 2))
    fits = tensor.device == image.device and tensor.dtype in (image.dtype, torch.float32, torch.half, torch.bfloat16)
    return bool(fits and tuple(tensor.shape) in (wanted, (1, *wanted)))
