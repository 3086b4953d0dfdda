"""What each call in a graph may read and overwrite, and so which calls may be put off."""

from collections.abc import Hashable, Iterable

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node

from .calls import CONVOLUTIONS, example_of, first_argument, is_in_place, name_of

# They return new memory, unless they work in place. Their values do not depend on their inputs' strides.
ALLOCATING = {
    *CONVOLUTIONS,
    *("instance_norm", "group_norm", "batch_norm", "normalize"),
    *("relu", "leaky_relu", "silu", "gelu", "sigmoid", "tanh"),
    *("add", "sub", "mul", "div", "pow", "square", "sqrt", "rsqrt", "mean", "sum", "softmax", "log_softmax"),
    *("cat", "stack", "pad", "interpolate", "clone", "repeat"),
    *(f"{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_avg") for rank in (1, 2, 3)),
}
_OVERWRITING_OPERATORS = {
    spelling.format(name)
    for name in (
        *("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul", "setitem", "delitem"),
        *("iand", "ior", "ixor", "ilshift", "irshift", "idiv"),
    )
    for spelling in ("{}", "__{}__")
}
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size, int, float)

Memory = frozenset[Hashable]


class Effects:
    def __init__(self, graph: Graph) -> None:
        self._nodes = list(graph.nodes)
        self._position = {node: position for position, node in enumerate(self._nodes)}
        self._memory: dict[Node, Memory] = {}  # All that a value may share memory with.
        self._reads: dict[Node, Memory] = {}
        self._writes: dict[Node, Memory] = {}
        self._last_write: dict[Hashable, int] = {}
        self._unknown: set[Node] = set()  # They may also switch autocast, gradients or the stream.
        for position, node in enumerate(self._nodes):
            self._reads[node] = self._shared_by(node.all_input_nodes)
            if _is_unknown(node):
                self._unknown.add(node)
            self._writes[node] = self._reads[node] if node in self._unknown else self._shared_by(_overwritten(node))
            self._memory[node] = self._memory_of(node)
            self._last_write |= dict.fromkeys(self._writes[node], position)

    def can_merge(self, chain: list[Node]) -> bool:
        """Whether all of these calls may wait for the last of them."""
        end = max(map(self._position.__getitem__, chain))
        return not any(
            self._conflict(call, other)
            for call in chain
            for other in self._nodes[self._position[call] + 1 : end]
            if other not in chain
        )

    def is_unchanged(self, value: Node, until: Node) -> bool:
        between = self._nodes[self._position[value] + 1 : self._position[until]]
        return not any(self._writes[other] & self._memory[value] for other in between)

    def is_overwritten_after(self, value: Node, call: Node) -> bool:
        return any(self._last_write.get(memory, -1) > self._position[call] for memory in self._memory[value])

    def is_returned(self, value: Node) -> bool:
        return bool(self._memory[value] & self._reads[self._nodes[-1]])

    def _conflict(self, a: Node, b: Node) -> bool:
        return b in self._unknown or bool(self._reads[a] & self._writes[b] or self._writes[a] & self._reads[b])

    def _shared_by(self, values: Iterable[object]) -> Memory:
        return frozenset().union(*(self._memory[value] for value in values if isinstance(value, Node)))

    def _memory_of(self, node: Node) -> Memory:
        example = example_of(node)
        if isinstance(example, _SYMBOLS):
            return frozenset()
        if node.op in ("placeholder", "get_attr"):
            if type(example) is torch._subclasses.FakeTensor and example.layout == torch.strided:
                if example.dim() < 2 or isinstance(example, nn.Parameter):
                    return frozenset([example.untyped_storage()._cdata])
                # No guard stops a later call from passing two views of one image.
                return frozenset([example.untyped_storage()._cdata, "images"])
            return frozenset(["images"])
        if is_in_place(node):
            return self._shared_by([first_argument(node)])
        if name_of(node) in ALLOCATING and "out" not in node.kwargs:
            return frozenset([node])
        return self._reads[node] | {node}


def changes_a_shape_in_place(node: Node) -> bool:
    """Such a call also changes the example of the tensor, which then misdescribes its earlier uses."""
    if "_set_data" in str(node.target) or "out" in node.kwargs:
        return True
    packet = getattr(torch.ops.aten, name_of(node), None) if is_in_place(node) else None
    return packet is not None and any(
        torch.Tag.inplace_view in getattr(packet, overload).tags for overload in packet.overloads()
    )


def _is_unknown(node: Node) -> bool:
    if node.op in ("placeholder", "get_attr", "output") or isinstance(example_of(node), _SYMBOLS):
        return False
    if node.target is getattr:
        return False
    name = name_of(node)
    takes_tensor = any(isinstance(example_of(value), (Tensor, tuple, list)) for value in node.all_input_nodes)
    return not name or name.startswith("_") or not (takes_tensor or isinstance(example_of(node), Tensor))


def _overwritten(node: Node) -> Iterable[object]:
    name = name_of(node)
    if is_in_place(node) or name in _OVERWRITING_OPERATORS:
        return [first_argument(node)]
    if "batch_norm" in name or "instance_norm" in name:
        if getattr(node.target, "__module__", "") != "torch.nn.functional":
            return node.all_input_nodes
        return [*node.args[1:3], node.kwargs.get("running_mean"), node.kwargs.get("running_var")]
    # A call with no result is there for its effect. An embedding may rescale its table.
    return node.all_input_nodes if node.op != "output" and (example_of(node) is None or "embedding" in name) else []
