"""Replaces a graph's chains by fused operators."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..._abi import UnavailableError
from ..._plans import Device, plan_for
from ..._problem import forward_problem
from .._norm import norm
from .._operator.composed import sum_type
from .._operator.operators import call_conv
from .._switch import warn_once
from .calls import example_of, identity_source, is_plain, name_of, only_user
from .convs import ConvChain, conv_chain, pieces_of
from .effects import Effects, changes_a_shape_in_place
from .layouts import keep_visible_layouts
from .norms import NormChain, norm_chain

Found = tuple[Node, list[str]]  # A chain's main call, and its steps.


def rewrite(module: GraphModule, will_be_compiled: bool) -> list[Found]:
    graph = module.graph
    if any(map(changes_a_shape_in_place, graph.nodes)):
        return []
    if any(node.target is torch._C._enter_dual_level for node in graph.nodes):
        return []  # The fused norm has no forward mode.
    if not all(map(_has_kernels, {example_of(node).device for node in graph.nodes if _is_image(node)})):
        return []
    _drop_idle_calls(graph)
    copies = set(_copy_frames_from_their_piece(graph))
    convs, norms, moments_from = _chains(graph, will_be_compiled)
    position = {node: index for index, node in enumerate(graph.nodes)}
    writer = _Writer(graph)
    found = []
    chains: list[ConvChain | NormChain] = [*convs, *norms]
    for chain in sorted(chains, key=lambda chain: position[chain.result]):
        if isinstance(chain, ConvChain):
            writer.conv(chain)
            found.append((chain.conv, chain.steps() if len(chain.steps()) > 1 else ["conv", "bias"]))
        else:
            writer.norm(chain, moments_from.get(chain.result))
            found.append((chain.calls[0], chain.steps()))
    for node in sorted({call for chain in chains for call in chain.calls}, key=position.__getitem__)[::-1]:
        if not node.users:
            graph.erase_node(node)
    keep_visible_layouts(graph, writer.added, {*writer.results.values(), *copies})
    module.recompile()
    return found


def _is_image(node: Node) -> bool:
    return is_plain(node) and example_of(node).dim() >= 3


def _has_kernels(device: torch.device) -> bool:
    """A fused call cannot be passed on, so a missing driver or NVRTC must come to light before the graph changes."""
    try:
        if device.type == "cuda":
            plan_for(forward_problem((1, 1, 1), (1, 1, 1), None, 1, 0, 1, False, 0, 1), Device(device.index))
    except UnavailableError as error:
        warn_once("unavailable", f"haloconv cannot run here, so PyTorch keeps its convolutions: {error}")
        return False
    return True


def _drop_idle_calls(graph: Graph) -> None:
    """They would count as users of a value, or stand between the calls of a chain."""
    for node in reversed(graph.nodes):
        if source := identity_source(node):
            node.replace_all_uses_with(source)
            graph.erase_node(node)
        elif not node.users and (node.target is getattr or name_of(node) in ("size", "dim", "numel", "stride")):
            graph.erase_node(node)


def _copy_frames_from_their_piece(graph: Graph) -> Iterator[Node]:
    """cat([cache, x], 2)[:, :, -2:].clone() becomes x[:, :, -2:].clone(), so that a convolution can absorb the cat."""
    effects, whole = Effects(graph), slice(None)
    for node in graph.nodes:
        copy = only_user(node)
        if name_of(node) != "getitem" or copy is None or name_of(copy) != "clone":
            continue
        joined, index = node.args
        pieces, axis = pieces_of(joined) or ([], 0)
        if axis != 2 or not isinstance(index, tuple) or len(index) < 3 or not isinstance(index[2], slice):
            continue
        start, last = index[2].start, example_of(pieces[-1])
        is_tail = isinstance(start, int) and index == (whole, whole, slice(start, None), *[whole] * (len(index) - 3))
        is_in_last = is_tail and -last.shape[2] <= start < 0 and last.dtype == example_of(joined).dtype
        if is_in_last and effects.can_merge([joined, copy]) and effects.is_unchanged(joined, copy):
            node.replace_input_with(joined, pieces[-1])
            yield copy


def _chains(graph: Graph, will_be_compiled: bool) -> tuple[list[ConvChain], list[NormChain], dict[Node, Node]]:
    """Those that gain from fusing; and for a norm's result, the result of the convolution that gives its moments."""
    effects = Effects(graph)
    taken: set[Node] = set()
    norms: list[NormChain] = []
    convs: dict[Node, ConvChain] = {}
    # Backwards, so that a sum of two branches goes to the later one, and neither waits.
    for node in reversed(graph.nodes):
        if found := norm_chain(node, effects, taken):
            norms.append(found)
            taken.update(found.calls)
    for node in reversed(graph.nodes):
        if chain := conv_chain(node, effects, taken):
            convs[chain.result] = chain
            taken.update(chain.calls[chain.calls.index(node) :])
    moments_from = {}
    for found in norms:
        chain = convs.get(found.x)
        if chain and found.takes_moments and effects.is_unchanged(found.x, found.result):
            is_direct = chain.result is chain.conv and only_user(chain.conv) is not None
            convs[found.x] = chain.with_options(moments=True, bias_cancels=is_direct and found.subtracts_channel_means)
            moments_from[found.result] = found.x
    return (
        # The compiler would take a bias out of PyTorch's convolution, and add it in a further pass over memory.
        [chain for chain in convs.values() if len(chain.steps()) > 1 or (will_be_compiled and chain.bias)],
        [chain for chain in norms if len(chain.calls) > 1 or chain.result in moments_from],
        moments_from,
    )


class _Writer:
    """Puts each fused call where its chain ended. Chains must come in the graph's order."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._moments: dict[Node, Node] = {}
        self._types: dict[Node, torch.dtype] = {}  # Of the results, which may be narrower than their examples.
        self.added: set[Node] = set()
        self.results: dict[Node, Node] = {}  # For each chain's last call, what stands in for it.

    def conv(self, chain: ConvChain) -> None:
        dtype = example_of(chain.conv).dtype
        with self._graph.inserting_before(chain.result):
            x, w, bias, residual, *pieces = (
                self._cast(node, dtype) for node in (chain.x, chain.w, chain.bias, chain.residual, *chain.joined)
            )
            x2 = self._call(torch.cat, pieces, 2) if len(pieces) > 1 else next(iter(pieces), None)
            pair = self._call(call_conv, x, w, bias, x2, None, None, residual, chain.options.text())
            self._replace(chain.result, self._call(operator.getitem, pair, 0), dtype)
            if chain.options.moments:
                self._moments[chain.result] = self._call(operator.getitem, pair, 1)

    def norm(self, chain: NormChain, moments_from: Node | None) -> None:
        dtype = chain.dtype
        with self._graph.inserting_before(chain.result):
            weight, bias = self._vector(chain.weight), self._vector(chain.bias)
            keywords = {**chain.keywords, "factor": float(chain.factor)}
            if chain.activation:
                keywords |= {"activation": chain.activation.name, "slope": chain.activation.slope}
            if chain.residual:
                keywords["residual"] = self._cast(chain.residual, dtype)
            if moments_from and sum_type(dtype) == sum_type(example_of(chain.x).dtype):
                keywords["moments"] = self._moments[moments_from]
            result = self._call(norm, self._cast(chain.x, dtype), chain.kind, weight, bias, **keywords)
            self._replace(chain.result, result, dtype)

    def _vector(self, node: Node | None) -> Node | None:
        if node is None:
            return None
        vector = self._current(node)
        return vector if example_of(node).dim() == 1 else self._call(torch.flatten, vector)

    def _cast(self, node: Node | None, dtype: torch.dtype) -> Any:
        if node is None:
            return None
        current = self._current(node)
        # A copy of a narrowed result may be narrow too, but then its example has the wider type, and it is cast.
        return current if self._types.get(node, example_of(node).dtype) == dtype else self._call("to", current, dtype)

    def _current(self, node: Node) -> Node:
        return self.results.get(node, node)

    def _call(self, target: Any, *arguments: Any, **keywords: Any) -> Node:
        node = self._graph.create_node(
            "call_method" if isinstance(target, str) else "call_function", target, arguments, keywords
        )
        self.added.add(node)
        return node

    def _replace(self, old: Node, new: Node, dtype: torch.dtype) -> None:
        new.meta.update(old.meta)
        old.replace_all_uses_with(new)
        self.results[old], self._types[old] = new, dtype
