"""Fused operators keep channels-last where PyTorch's may not. Code that could tell gets the strides that it had."""

from collections.abc import Set

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx import Graph, Node

from .._operator.layer import laid_out
from .calls import cast_source, example_of, is_in_place, is_plain, name_of, traced_size
from .effects import ALLOCATING

_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def keep_visible_layouts(graph: Graph, added: Set[Node], results: Set[Node]) -> None:
    """`added` are the new calls, which take any strides. `results` are new memory, in layouts of their own."""
    blind: set[Node] = set()  # Calls that work on any strides, and do not hand them to one that needs the old ones.
    for node in reversed(graph.nodes):
        if (
            node in added
            or name_of(node) == "size"
            or _allocates(node)
            or (_aliases(node) and node.users.keys() <= blind)
        ):
            blind.add(node)
    changed = set(results)
    for node in list(graph.nodes):
        if node not in added and isinstance(example_of(node), Tensor) and not changed.isdisjoint(node.all_input_nodes):
            changed.add(node)
        if node in changed and not node.users.keys() <= blind:
            _restore(graph, node)
            changed.remove(node)


def _allocates(node: Node) -> bool:
    is_cast = (source := cast_source(node)) and example_of(source).dtype != example_of(node).dtype
    return is_plain(node) and bool(is_cast or (name_of(node) in ALLOCATING and not is_in_place(node)))


def _aliases(node: Node) -> bool:
    name = name_of(node)
    return is_plain(node) and (name == "getitem" or (is_in_place(node) and name.removesuffix("_") in ALLOCATING))


def _restore(graph: Graph, node: Node) -> None:
    old = example_of(node)
    with graph.inserting_after(node):
        is_last = old.dim() in _LAST and old.is_contiguous(memory_format=_LAST[old.dim()])
        if is_last and old.is_contiguous():
            # Only the strides of axes of size 1 tell the layouts apart, yet later convolutions go by them.
            layout = "first" if suggest_memory_format(old) == torch.contiguous_format else "last"
            restored = graph.call_function(laid_out, (node, layout))
        elif old.is_contiguous():
            restored = graph.call_method("contiguous", (node,))
        elif is_last:
            restored = graph.call_method("contiguous", (node,), {"memory_format": _LAST[old.dim()]})
        else:
            order = sorted(range(old.dim()), key=lambda axis: -traced_size(old.stride(axis)))
            restored = graph.call_function(in_order, (node, order))
    restored.meta.update(node.meta)
    node.replace_all_uses_with(restored, lambda user: user is not restored)


def in_order(tensor: Tensor, order: list[int]) -> Tensor:
    """With its axes in this order in memory, outermost first."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
