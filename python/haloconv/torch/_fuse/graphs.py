"""Rewrites a graph of Dynamo's, by deferring its calls on fake tensors and recording what is run instead."""

import contextlib
import functools
import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.overrides import TorchFunctionMode

from .. import _private
from .._interpolation import is_worth_taking, take_gradient, upsample
from .._operator.options import Operands, Options
from .._private import traced_sizes
from .._switch import current_settings
from .calls import KNOWN, ONLY_READS, Interceptor, replaced, tensors_in
from .deferral import Finding
from .specs import LAST, Spec, are_equivalent, spec, suggested_layout
from .steps import Function
from .tensor_readers import scaling
from .values import Handle, Value, value_of

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_OPERATORS: dict[object, Function] = {
    operator.add: Tensor.add,
    operator.iadd: Tensor.add_,
    operator.sub: Tensor.sub,
    operator.mul: Tensor.mul,
    operator.imul: Tensor.mul_,
    operator.truediv: Tensor.div,
    operator.itruediv: Tensor.div_,
    operator.pow: Tensor.pow,
    operator.getitem: Tensor.__getitem__,
}


class _CannotRecordError(Exception):
    pass


class _Stub(Handle):
    tensor: Tensor | None = None  # Once it is exposed.


def rewrite(graph: Graph, takes_cpu: bool) -> list[Finding]:
    """Each finding comes with the node that led to it. The graph stays as it is if nothing is fused."""
    old = list(graph.nodes)
    fake_mode = next((each.fake_mode for node in old if _private.is_fake(each := _example(node))), None)
    if fake_mode is None or not all(map(_is_understood, old)):
        return []
    rewriter = _Rewriter(graph, takes_cpu)
    try:
        with fake_mode, graph.inserting_before(old[-1]), _modes_kept(), rewriter.recorder:
            results = rewriter.run(old)
        is_done = any(not isinstance(finding, str) for _, finding in rewriter.found)
    except _CannotRecordError:
        is_done, rewriter.found = False, []
    finally:
        rewriter.drop_stubs()
    originals = set(old)
    if is_done:
        old[-1].args = results
    for node in reversed(graph.nodes):
        if node.op not in ("placeholder", "output") and (node in originals) == is_done:
            graph.erase_node(node)
        else:
            take_gradient(node, takes_cpu)
    return rewriter.found


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def _sets_a_mode(node: Node) -> bool:
    name = getattr(node.target, "__name__", "")
    return node.op == "call_function" and (name == "_set_grad_enabled" or "autocast" in name)


def _only_logs(node: Node) -> bool:
    return getattr(node.target, "__name__", "") == "_log_api_usage_once"


def _is_understood(node: Node) -> bool:
    """Not if it changes a tensor's shape in place, which spoils the examples, or some state such as the stream."""
    if node.op == "call_method" and torch.Tag.inplace_view in _tags(str(node.target)):
        return False
    examples = [_example(each) for each in (node, *node.all_input_nodes)]
    has_data = any(isinstance(each, _SYMBOLS) for each in examples) or any(True for _ in tensors_in(examples))
    return node.op != "call_function" or has_data or _sets_a_mode(node) or _only_logs(node)


def _tags(name: str) -> list[torch.Tag]:
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") and not name.startswith("__") else None
    return [tag for overload in packet.overloads() for tag in getattr(packet, overload).tags] if packet else []


@contextlib.contextmanager
def _modes_kept() -> Iterator[None]:
    """A graph may end with other modes than it started with."""
    before = [(kind, torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda")]
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        for kind, is_on, dtype in before:
            torch.set_autocast_enabled(kind, is_on)
            torch.set_autocast_dtype(kind, dtype)


class _Recorder(TorchFunctionMode):
    """Adds a node for each call that returns a tensor."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.is_on = graph, True
        self._nodes: dict[int, tuple[Node, object]] = {}

    def bind(self, tensor: Tensor | torch.SymFloat, node: Node) -> None:
        self._nodes[id(tensor)] = node, tensor

    def node_of(self, tensor: object) -> Node:
        return self._nodes[id(tensor)][0]

    @contextlib.contextmanager
    def off(self) -> Iterator[None]:
        before, self.is_on = self.is_on, False
        try:
            yield
        finally:
            self.is_on = before

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        returned = function(*arguments, **keywords or {})
        if self.is_on and any(True for _ in tensors_in([returned])):
            arguments, keywords = torch.fx.node.map_aggregate((arguments, keywords or {}), self._argument)
            name = function.__name__
            if function is Tensor.__getitem__:
                node = self.graph.call_function(operator.getitem, arguments)
            elif getattr(Tensor, name, None) is function:
                node = self.graph.call_method(name, arguments, keywords)
            else:
                node = self.graph.call_function(function, arguments, keywords)
            self._note(returned, node)
        return returned

    def _argument(self, item: Any) -> Any:
        if isinstance(item, _SYMBOLS) and id(item) not in self._nodes:
            raise _CannotRecordError
        return self.node_of(item) if isinstance(item, (Tensor, *_SYMBOLS)) else item

    def _note(self, returned: Any, node: Node) -> None:
        node.meta["example_value"] = returned
        if isinstance(returned, Tensor):
            self.bind(returned, node)
        else:
            for index, part in enumerate(returned):
                self._note(part, self.graph.call_function(operator.getitem, (node, index)))


class _Rewriter(Interceptor):
    splits_bias = fuses_elementwise = True
    keeps_memory_low = False

    def __init__(self, graph: Graph, takes_cpu: bool) -> None:
        super().__init__()
        self._takes_cpu = takes_cpu
        self.recorder = _Recorder(graph)
        self.has_fixed_sizes = not any(_has_symbols(_example(node)) for node in graph.nodes)
        self._results: dict[Node, Any] = {}  # Stubs and fake tensors; for all else, the node in the new graph.
        self._examples: weakref.WeakKeyDictionary[Value, Tensor] = weakref.WeakKeyDictionary()
        self._entered: dict[Node, Any] = {}
        self._note_modes()

    def run(self, nodes: Sequence[Node]) -> Any:
        last_users = {each: node for node in nodes for each in node.all_input_nodes}
        for node in nodes[:-1]:
            self.module = node
            self._results[node] = self._result_of(node)
            # A stub that the graph will not use again goes, as a local variable would.
            for each in (node, *node.all_input_nodes):
                if last_users.get(each, node) is node:
                    del self._results[each]
        self.before_any_call(self._given(nodes[-1].args))
        self.compute_all()
        return map_arg(nodes[-1].args, self._new_node)

    def drop_stubs(self) -> None:
        """A live stub keeps its value, and through that this rewriter and the graph."""
        self._results.clear()

    def _given(self, arguments: Any) -> Any:
        def current(each: Any) -> Any:
            return each.tensor if isinstance(each, _Stub) and each.tensor is not None else each

        found = map_arg(arguments, self._results.__getitem__)
        return replaced(_thawed(found), current)

    def _new_node(self, node: Node) -> Any:
        found = self._given(node)
        return replaced(found, lambda each: self.recorder.node_of(self._tensor_of(each)))

    def _tensor_of(self, each: Any) -> Tensor:
        return self.compute(value_of(each)) if isinstance(each, _Stub) else each

    def _result_of(self, node: Node) -> Any:
        if node.op == "placeholder":
            return self._adopt(node, node)
        arguments, keywords = self._given((node.args, node.kwargs))
        if node.target is operator.getitem and type(arguments[0]) is tuple:
            return self._described(arguments[0][arguments[1]], node)
        function = getattr(Tensor, node.target, None) if node.op == "call_method" else node.target  # type: ignore[arg-type]
        function = _OPERATORS.get(function, function)
        if function is Tensor.mul and not keywords and (product := self._scaled_by_symbol(*arguments)):
            return self._described(product, node)
        returned = self.call(function, arguments, keywords) if function in KNOWN else NotImplemented
        if returned is not NotImplemented and returned is not ONLY_READS:
            return self._described(returned, node)
        if _sets_a_mode(node):
            self._set_mode(node)
        elif function in (Tensor.size, Tensor.dim, Tensor.numel, getattr) and not node.users:
            return None
        elif returned is NotImplemented and not _reads_a_size(function, arguments):
            self.before_any_call((*arguments, *keywords.values()))
        return self._adopt(node, self.recorder.graph.node_copy(node, self._new_node))

    def _scaled_by_symbol(self, x: Any, factor: Any) -> _Stub | None:
        """Dynamo leaves a number open once it has seen two values of it, as in blocks of different widths."""
        x, factor = (factor, x) if isinstance(x, Node) else (x, factor)
        if not (
            isinstance(x, _Stub) and isinstance(factor, Node) and type(symbol := _example(factor)) is torch.SymFloat
        ):
            return None
        self.recorder.bind(symbol, factor)
        return self._handle(self.defer(scaling(value_of(x).spec, symbol), [value_of(x)]))  # type: ignore[no-any-return]

    def _adopt(self, node: Node, new: Node) -> Any:
        if not isinstance(example := _example(node), Tensor):
            return new
        self.recorder.bind(example, new)
        return example

    def _described(self, returned: Any, node: Node) -> Any:
        if isinstance(returned, _Stub):
            self._examples[value_of(returned)] = _example(node)
        return returned

    def _set_mode(self, node: Node) -> None:
        for value in self.live_values():
            self.expose(value)
        self.compute_all()
        self._entered[node] = node.target(*map_arg(node.args, self._entered.get))  # type: ignore[operator]
        self._note_modes()

    def _note_modes(self) -> None:
        kinds = [torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cuda", "cpu")]
        self.modes = "graph", self.has_fixed_sizes, current_settings(), torch.is_grad_enabled(), *kinds

    def read(self, function: Function, arguments: Sequence[Any], keywords: Any, specs: Sequence[Spec]) -> Any:
        with self.recorder.off():
            step = super().read(function, arguments, keywords, specs)
        kind = getattr(step, "kind", "")
        # Inductor's own kernels for these are as fast, and keep less for the backward pass.
        if kind == "norm" and (step.detail.kind == "layer" or (step.detail.kind == "batch" and step.spec.dim < 5)):
            return None
        if not self.has_fixed_sizes:  # These would be right for the traced sizes only.
            has_size = function is F.interpolate and keywords.get("size", [*arguments, None][1])
            if (kind == "upsample" and has_size) or (kind == "norm" and step.detail.training and step.inputs[3]):
                return None
            is_copy = kind == "upsample" and not step.spec.requires_grad and step.spec.dtype == specs[0].dtype
            if (
                is_copy
                and max(step.detail) > 1
                and function is F.interpolate
                and is_worth_taking(step.spec.shape, step.spec.device)
            ):
                step.run = functools.partial(upsample, factors=step.detail)
        return step

    def spec_of(self, tensor: Tensor) -> Spec | None:
        if (
            not _private.is_fake(tensor)
            or tensor.layout is not torch.strided
            or (tensor.is_cpu and not self._takes_cpu)
        ):
            return None
        shape, strides = traced_sizes(tensor.shape), traced_sizes(tensor.stride())
        is_known = None not in (*shape, *strides)
        return spec(shape, strides, tensor.dtype, tensor.device, tensor.requires_grad) if is_known else None

    def _as_written(self, value: Value) -> Tensor:
        if getattr(value.step.run, "func", None) is upsample:
            self.record(value, ("upsample",))
        return super()._as_written(value)

    def new_handle(self, value: Value) -> _Stub:
        return _Stub()

    def watch(self, value: Value, tensor: Tensor) -> None:
        super().watch(value, tensor)
        value.version = None

    def reason_to_leave(self, operands: Operands, options: Options, with_norm: bool = False) -> str:
        def traced(tensor: Tensor) -> Tensor:
            return tensor.new_empty_strided(traced_sizes(tensor.shape), traced_sizes(tensor.stride()))

        with self.recorder.off():
            return super().reason_to_leave(Operands(*replaced(tuple(operands), traced)), options, with_norm)

    def alias(self, tensor: Tensor) -> Tensor:
        return tensor

    def as_promised(self, value: Value, tensor: Tensor) -> Tensor:
        example = self._examples.get(value)
        x = value.spec if example is None else self.spec_of(example) or value.spec
        strides, layout = traced_sizes(tensor.stride()), suggested_layout(x.shape, x.strides)
        is_same = are_equivalent(x.shape, strides, x.strides) and suggested_layout(x.shape, strides) == layout
        if is_same and not value.is_shared:
            return tensor
        order = sorted(range(x.dim), key=lambda axis: -x.strides[axis])
        if layout == "last" or order == sorted(order):
            return tensor.clone(memory_format=LAST[x.dim] if layout == "last" else torch.contiguous_format)
        moved = tensor.permute(order).clone(memory_format=torch.contiguous_format)
        return moved.permute([order.index(axis) for axis in range(x.dim)])

    def hand_over(self, value: Value, tensor: Tensor) -> Tensor:
        """Dynamo's example stands for it from now on, since the examples of later views share its storage."""
        example = self._examples.get(value, tensor)
        self.recorder.bind(example, self.recorder.node_of(tensor))
        if (stub := value.handle()) is not None:
            stub.tensor = example
        return example


def _reads_a_size(function: object, arguments: Sequence[Any]) -> bool:
    return function in (Tensor.size, Tensor.dim, Tensor.numel) or (function is getattr and arguments[1] == "shape")


def _thawed(item: Any) -> Any:
    """With FX's immutable lists and dicts as plain ones."""
    if isinstance(item, dict):
        return {name: _thawed(each) for name, each in item.items()}
    kind = list if isinstance(item, list) else tuple if type(item) is tuple else None
    return kind(map(_thawed, item)) if kind else item


def _has_symbols(example: Any) -> bool:
    return isinstance(example, Tensor) and not all(isinstance(size, int) for size in example.shape)
