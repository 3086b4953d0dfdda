"""Gathers a compiled graph's casts of filters, biases and their gradients into a few launches.

Under autocast, Inductor gives each a kernel of its own, which costs the host more than the convolution's call does.
"""

import operator
from collections.abc import Callable, Iterator

import torch
from torch.fx import Graph, Node

# A batch's tensors are all alive at once, and its kernel has a branch for each.
_MOST_TENSORS, _MOST_ELEMENTS = 32, 1 << 23

aten = torch.ops.aten
_CAST = torch.ops.prims.convert_element_type.default


def gather_casts(graph: Graph) -> None:
    """For a graph that autograd is done with."""
    for batch in [*_batches(graph, _is_cast_of_input)]:
        for node in reversed(batch[1:]):
            batch[0].append(node)
        _launch_together(graph, batch)
    for batch in [*_batches(graph, _is_gradient)]:
        _launch_together(graph, batch)


def _is_layer(node: Node) -> bool:
    """A convolution, or any operator of ours."""
    is_ours = getattr(node.target, "namespace", None) == "haloconv"
    return is_ours or node.target in (aten.convolution.default, aten.convolution_backward.default)


def _is_cast_of_input(node: Node) -> bool:
    is_cast = node.target is _CAST and node.all_input_nodes[0].op == "placeholder"
    return is_cast and any(map(_is_layer, node.users))


def _is_gradient(node: Node) -> bool:
    """A convolution's result that is only cast, laid out and returned, or the zeros of a bias that a norm cancels."""
    if [user.op for user in node.users] != ["output"]:
        return False
    source = node
    while source.target in (_CAST, aten.clone.default):
        source = source.all_input_nodes[0]
    is_result = source is not node and source.target is operator.getitem and _is_layer(source.all_input_nodes[0])
    return is_result or source.target is aten.full.default


def _batches(graph: Graph, is_wanted: Callable[[Node], bool]) -> Iterator[list[Node]]:
    """None spans a node that writes to a tensor, so its casts may run anywhere within it."""
    batch: list[Node] = []
    room = _MOST_ELEMENTS
    for node in graph.nodes:
        elements = _elements(node) if is_wanted(node) else 0
        if elements > room or len(batch) == _MOST_TENSORS or node.is_impure():
            if len(batch) > 1:
                yield batch
            batch, room = [], _MOST_ELEMENTS
        if elements:
            batch.append(node)
            room -= elements


def _elements(node: Node) -> int:
    """0 if it is large enough to be worth a launch, or may be."""
    count = node.meta["val"].numel() if "val" in node.meta else None  # A pass of the program's may have made it.
    return count if isinstance(count, int) and count <= _MOST_ELEMENTS // 2 else 0


def _launch_together(graph: Graph, batch: list[Node]) -> None:
    """Inductor makes one kernel of a foreach operator and of the pointwise steps before it."""
    with graph.inserting_before(batch[-1].next):
        copies = graph.call_function(aten._foreach_copy.default, (batch, batch))
        copies.meta["val"] = [node.meta["val"] for node in batch]
        for index, node in enumerate(batch):
            copy = graph.call_function(operator.getitem, (copies, index))
            copy.meta.update(node.meta)
            node.replace_all_uses_with(copy, lambda user: user is not copies)
