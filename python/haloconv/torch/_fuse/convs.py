"""Finds each convolution's chain: upsampling, a join and padding before it, a residual and an activation after it."""

import dataclasses
from typing import Any

from torch import Tensor
from torch.fx import Node

from ... import _abi
from ..._problem import pad_modes, per_axis
from .._operator import reason_to_leave
from .._operator.options import Operands, Options
from .calls import (
    CONVOLUTIONS,
    activation_of,
    are_constant,
    bound,
    cast_source,
    example_of,
    first_argument,
    is_in_place,
    is_plain,
    name_of,
    only_user,
    residual_of,
    traced_size,
)
from .effects import Effects

# For other factors, PyTorch's rounding of 1 / factor decides which position is nearest.
_EXACT_FACTORS = (1, 2, 4, 8)


@dataclasses.dataclass(frozen=True)
class ConvChain:
    conv: Node
    calls: tuple[Node, ...]  # In the graph's order.
    options: Options
    x: Node
    w: Node
    bias: Node | None
    joined: tuple[Node, ...] = ()  # The pieces of x2.
    residual: Node | None = None

    @property
    def result(self) -> Node:
        return self.calls[-1]

    def steps(self) -> list[str]:
        options = self.options
        steps = {
            "upsample": options.upsample,
            f"join on {options.join}": options.join,
            "pad": any(name_of(call) == "pad" for call in self.calls),
            "conv": True,
            "residual": self.residual,
            str(options.activation): options.activation,
            "moments": options.moments,
        }
        return [step for step, is_there in steps.items() if is_there]

    def with_options(self, **changes: Any) -> "ConvChain":
        return dataclasses.replace(self, options=self.options._replace(**changes))


def conv_chain(node: Node, effects: Effects, taken: set[Node]) -> ConvChain | None:
    """None unless the call is a convolution that the library would run. `taken` are the calls of other chains."""
    chain = _convolution(node)
    if chain is None:
        return None

    def is_safe(longer: ConvChain) -> bool:
        if not taken.isdisjoint(longer.calls) or not effects.can_merge(list(longer.calls)):
            return False
        # The backward pass reads these, where the separate calls would have kept a copy.
        kept = [longer.x, *longer.joined] if example_of(node).requires_grad and longer.calls[0] is not node else []
        return not any(effects.is_overwritten_after(value, longer.result) for value in kept)

    while (longer := _with_padding(chain)) and is_safe(longer):
        chain = longer
    for extend in (_with_join, _with_upsampling, _with_residual):
        if (longer := extend(chain)) and is_safe(longer):
            chain = longer
    if (longer := _with_activation(chain, effects)) and is_safe(longer):
        chain = longer
    return chain if _library_takes(chain) else None


def only_feeds_convolutions(value: Node, dtype: object) -> bool:
    """Whether all that ever reads the value is a convolution that works in this type, and so rounds it to that."""

    def rounds(user: Node) -> bool:
        if name_of(user) in CONVOLUTIONS:
            return is_plain(user) and example_of(user).dtype == dtype
        is_copy = name_of(user) == "cat" or _padding(user) is not None or _upsampling(user) is not None
        return is_copy and only_feeds_convolutions(user, dtype)

    return all(map(rounds, value.users))


def _convolution(node: Node) -> ConvChain | None:
    if name_of(node) not in CONVOLUTIONS:
        return None
    transposed = "transpose" in name_of(node)
    last = {"output_padding": 0, "groups": 1, "dilation": 1} if transposed else {"dilation": 1, "groups": 1}
    given = bound(node, input=None, weight=None, bias=None, stride=1, padding=0, **last)
    if not given or not are_constant(given, "stride", "padding", *last):
        return None
    x, w, bias = given["input"], given["weight"], given["bias"]
    if not all(map(is_plain, (node, x, w, bias or w))) or example_of(x).dim() != example_of(w).dim():
        return None
    rank = example_of(x).dim() - 2
    stride, dilation, output_pad = (
        per_axis(name, given.get(name, 0), rank) for name in ("stride", "dilation", "output_padding")
    )
    if given["padding"] == "same":
        totals = [(int(taps) - 1) * step for taps, step in zip(example_of(w).shape[2:], dilation, strict=True)]
        pad, pad_end = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    else:
        pad = pad_end = per_axis("padding", 0 if given["padding"] == "valid" else given["padding"], rank)
    options = Options(stride, pad, pad_end, dilation, output_pad, given["groups"], transposed)
    return ConvChain(node, (node,), options, x, w, bias)


def _can_absorb_input(chain: ConvChain) -> bool:
    """Several convolutions may each absorb the same call. Any other user would keep it alive, and the gain is gone."""
    readers = [user for user in chain.x.users if user not in chain.calls]
    return not chain.options.transposed and all(name_of(user) in CONVOLUTIONS for user in readers)


def _padding(node: Node) -> tuple[Node, list[int], str] | None:
    given = bound(node, input=None, pad=(), mode="constant", value=None) if name_of(node) == "pad" else None
    if not given or not are_constant(given, "pad", "value") or given["value"] or not is_plain(given["input"]):
        return None
    spatial = 2 * (example_of(node).dim() - 2)
    amounts = [*given["pad"], *[0] * spatial]
    if min(amounts, default=-1) < 0 or any(amounts[spatial:]):
        return None
    return given["input"], amounts[:spatial], "zeros" if given["mode"] == "constant" else given["mode"]


def _with_padding(chain: ConvChain) -> ConvChain | None:
    padding = _padding(chain.x)
    if not padding or not _can_absorb_input(chain):
        return None
    source, amounts, mode = padding
    options, rank = chain.options, len(chain.options.pad)
    pads = [list(options.pad), list(options.pad_end)]
    modes = [list(side or ("zeros",) * rank) for side in (options.pad_mode, options.pad_mode_end)]
    for axis in range(rank):
        extra = amounts[2 * (rank - 1 - axis) :][:2]
        if not any(extra):
            continue
        outer = {modes[side][axis] for side in (0, 1) if pads[side][axis]}
        if outer and outer | {mode} != {"zeros"}:
            return None  # The outer padding would read the inner one.
        for side in (0, 1):
            pads[side][axis] += extra[side]
            modes[side][axis] = mode
    near, far = (pad_modes("mode", side, rank) for side in modes)
    chain = chain.with_options(pad=tuple(pads[0]), pad_end=tuple(pads[1]), pad_mode=near, pad_mode_end=far)
    return dataclasses.replace(chain, x=source, calls=(chain.x, *chain.calls))


def pieces_of(node: object) -> tuple[list[Node], int] | None:
    """The tensors and the axis of a concatenation."""
    given = bound(node, tensors=(), dim=0) if isinstance(node, Node) and name_of(node) == "cat" else None
    if not given or not isinstance(given["tensors"], (list, tuple)) or not are_constant(given, "dim"):
        return None
    return (
        (list(given["tensors"]), given["dim"] % example_of(node).dim())
        if all(map(is_plain, given["tensors"]))
        else None
    )


def _with_join(chain: ConvChain) -> ConvChain | None:
    pieces, axis = pieces_of(chain.x) or ([], 0)
    if len(pieces) < 2 or not _can_absorb_input(chain):
        return None
    if axis == 1 and len(pieces) == 2:
        x, joined, join = pieces[0], pieces[1:], "channels"
    # Several cached frames are first joined to each other, which pays if they are few.
    elif axis == 2 and (len(pieces) == 2 or all(example_of(piece).shape[2] == 1 for piece in pieces[:-1])):
        x, joined, join = pieces[-1], pieces[:-1], "depth"
    else:
        return None
    return dataclasses.replace(chain.with_options(join=join), x=x, joined=tuple(joined), calls=(chain.x, *chain.calls))


def _upsampling(node: Node) -> tuple[int, ...] | None:
    if name_of(node) != "interpolate" or not is_plain(node):
        return None
    unused = dict.fromkeys(("align_corners", "recompute_scale_factor", "antialias"))
    given = bound(node, input=None, size=None, scale_factor=None, mode="nearest", **unused)
    if not given or given["mode"] not in ("nearest", "nearest-exact") or not are_constant(given, "scale_factor"):
        return None
    scales = given["scale_factor"] or 1
    if any(scale not in _EXACT_FACTORS for scale in (scales if isinstance(scales, (list, tuple)) else [scales])):
        return None
    sizes = list(zip(example_of(given["input"]).shape[2:], example_of(node).shape[2:], strict=True))
    factors = tuple(traced_size(after) // traced_size(before) for before, after in sizes)
    is_whole = all(
        f in _EXACT_FACTORS and after == f * before for f, (before, after) in zip(factors, sizes, strict=True)
    )
    return factors if is_whole else None


def _with_upsampling(chain: ConvChain) -> ConvChain | None:
    # Models that predate 16-bit upsampling widen the type around it.
    calls = [source, chain.x] if (source := cast_source(chain.x)) and only_user(source) else [chain.x]
    factors = _upsampling(calls[0])
    if not factors or max(factors) == 1 or not _can_absorb_input(chain) or chain.x in chain.joined:
        return None
    x = first_argument(calls[0])
    if (narrow := cast_source(x)) and only_user(x) and example_of(narrow).dtype == example_of(chain.x).dtype:
        if example_of(x).dtype.itemsize <= example_of(narrow).dtype.itemsize:
            return None
        x, calls = narrow, [x, *calls]
    elif len(calls) > 1:
        return None
    return dataclasses.replace(chain.with_options(upsample=factors), x=x, calls=(*calls, *chain.calls))


def _with_residual(chain: ConvChain) -> ConvChain | None:
    user = only_user(chain.result)
    residual = residual_of(user, chain.result)
    return dataclasses.replace(chain, residual=residual, calls=(*chain.calls, user)) if user and residual else None


def _with_activation(chain: ConvChain, effects: Effects) -> ConvChain | None:
    user = only_user(chain.result)
    activation = activation_of(user)
    if not user or not activation:
        return None
    if example_of(user).requires_grad and activation.name != "relu":
        # The backward pass reads the slope from the output, which PyTorch's own leaky_relu lets its users overwrite.
        may_change = effects.is_returned(user) or effects.is_overwritten_after(user, user)
        if activation.name != "leaky_relu" or (may_change and not is_in_place(user)):
            return None
    chain = chain.with_options(activation=activation.name, slope=activation.slope)
    return dataclasses.replace(chain, calls=(*chain.calls, user))


def _library_takes(chain: ConvChain) -> bool:
    """By the rule of `enable`, for the sizes of the call that is being traced."""
    y = example_of(chain.conv)

    def concrete(node: Node | None) -> Any:
        tensor: Tensor | None = example_of(node)
        if tensor is None:
            return None
        return y.new_empty_strided(list(map(traced_size, tensor.shape)), list(map(traced_size, tensor.stride())))

    x2 = concrete(chain.joined[0]) if chain.joined else None
    if x2 is not None and len(chain.joined) > 1:
        x2 = x2.new_empty((*x2.shape[:2], len(chain.joined), *x2.shape[3:]))
    x, w, bias, residual = map(concrete, (chain.x, chain.w, chain.bias, chain.residual))
    return not reason_to_leave(Operands(x, w, bias, x2, residual=residual), chain.options)
