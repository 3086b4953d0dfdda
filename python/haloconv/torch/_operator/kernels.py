"""Runs the operators on real tensors. For a kind of call seen before, that is to look up its route and follow it."""

import functools
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ... import _abi
from ..._plans import CACHE_ENTRIES, plan_ahead
from ..._problem import Problem
from .._layer import BACKEND_SETTINGS
from .._memory import addresses_of, contiguous
from .._override import observing, this_thread
from .._placement import Placement, arrange, placements_of
from .._report import Tally, tally_for
from .._routes import Settings, Step, check_gradient, reason_on
from .._switch import current_settings
from .composed import assembled, composed, geometry, pads_as_pytorch, sum_type
from .layer import FusedLayer, dense_like, joined_shape, laid_out
from .options import Operands, Options, options_from


class FusedRoute:
    """The library runs the forward pass, and each gradient that is not `left` to PyTorch."""

    def __init__(self, operands: Operands, y: Tensor | None, text: str, passes: str, settings: Settings) -> None:
        self.options, self.settings = options_from(text), settings
        self.layer = FusedLayer(operands, self.options, settings.math)
        if y is not None:
            check_gradient(y, operands.x, self.layer)
        tensors = {"x": operands.x, "w": operands.w, "x2": operands.x2, "y": y}
        self._placements = {"y": Placement(self.layer.strides["y"])}
        self._placements |= placements_of({name: tensor for name, tensor in tensors.items() if tensor is not None})
        self._reasons = {pass_: reason for pass_ in passes if (reason := self._reason(pass_))}
        self.left = [pass_ in self._reasons for pass_ in "dwb"]
        taken = [pass_ for pass_ in passes if pass_ not in self._reasons]
        self.copied, self.problems = arrange(self.layer, self._placements, taken)
        self.steps: dict[str, Step] = {}
        shape = (*self.layer.shapes["y"][:2], 2) if self.options.moments else (0,)
        self.moments = contiguous(shape, sum_type(operands.x.dtype))

    def load(self) -> None:
        self._start_on(list(self.problems.values())[1:])
        self.steps = {pass_: Step(self.layer, problem) for pass_, problem in self.problems.items()}

    def start_on_gradients(self, operands: Operands) -> None:
        self._start_on(self.gradient_problems(operands))

    def gradient_problems(self, operands: Operands) -> Iterable[Problem]:
        """What a backward call will most likely ask of the library after this forward one."""
        if torch.is_inference_mode_enabled() or not (torch.is_grad_enabled() or _inside_function()):
            return ()
        # A compiled graph does not say which tensors need gradients.
        needs = [tensor is not None and tensor.requires_grad for tensor in operands]
        passes = gradient_passes(needs, self.options) if any(needs) else "dw"
        return arrange(self.layer, self._placements, [pass_ for pass_ in passes if not self._reason(pass_)])[1].values()

    def arranged(self, name: str, tensor: Tensor) -> Tensor:
        return self.layer.empty(name).copy_(tensor) if name in self.copied else tensor

    @functools.cached_property
    def bias_left(self) -> Tally:
        return tally_for(self.layer.problem.layer_text(), "b", reason=self._reasons["b"])

    def _reason(self, pass_: str) -> str | None:
        if pass_ == "f" or (pass_ == "d" and not (self.options.only_joins() and pads_as_pytorch(self.options))):
            return None
        return reason_on(self.layer.device, self.layer.plain_pass(pass_), self.settings, self.layer.has_leeway(pass_))

    def _start_on(self, problems: Iterable[Problem]) -> None:
        if self.layer.device.ordinal != _abi.CPU:
            for problem in problems:
                plan_ahead(problem, self.layer.device)


_routes: OrderedDict[tuple[object, ...], FusedRoute] = OrderedDict()


def gradient_passes(needs: Iterable[bool], options: Options) -> str:
    """`needs` says, for each operand, whether its gradient is wanted."""
    x, w, bias, x2, scale, shift, *_ = needs
    return "d" * (x or x2 or scale or shift) + "w" * w + "b" * (bias and not options.bias_cancels)


def _inside_function() -> bool:
    return not torch._C._is_fwd_grad_enabled()


def _route(operands: Operands, y: Tensor | None, text: str, passes: str) -> FusedRoute:
    settings, backend = current_settings() or Settings(), BACKEND_SETTINGS["CUDA" if operands.x.is_cuda else "CPU"]()
    kinds = [
        t is not None and (t.shape, t.stride(), t.dtype, t.get_device(), t.data_ptr() & 15) for t in (*operands, y)
    ]
    key = (text, passes, settings, backend, *kinds)
    route = _routes.get(key)
    if route is None:
        route = FusedRoute(operands, y, text, passes, settings)
        if passes == "f":
            route.start_on_gradients(operands)
        route.load()
        _routes[key] = route
        if len(_routes) > CACHE_ENTRIES:
            _routes.popitem(last=False)
    return route


def _adjacent(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    operands, text = Operands(*arguments[:-1]), arguments[-1]
    if this_thread.observer:
        return _surveyed(operands, text)
    route = _route(operands, None, text, "f")
    x, w, bias, x2, scale, shift, residual = operands
    layer = route.layer
    if route.copied:
        x, w, x2 = route.arranged("x", x), route.arranged("w", w), None if x2 is None else route.arranged("x2", x2)
    if residual is not None and not layer.lies_as("y", residual):
        residual = layer.empty("y").copy_(residual)
    bias, scale, shift = _adjacent(bias), _adjacent(scale), _adjacent(shift)
    moments = layer.memory.new(route.moments)
    bias_at, *fused = addresses_of((bias, x2, scale, shift, residual, None, moments))
    return route.steps["f"].run(x.data_ptr(), w.data_ptr(), 0, bias_at, fused), moments


def _surveyed(operands: Operands, text: str) -> tuple[Tensor, Tensor]:
    """A survey must not wait for kernels, so PyTorch computes the result."""
    route = FusedRoute(operands, None, text, "f", current_settings() or Settings())
    this_thread.foresee([*route.problems.values(), *route.gradient_problems(operands)], route.layer.device)
    with observing(lambda *_: None):
        y, moments = composed(operands, route.options)
    return route.layer.empty("y").copy_(y), moments


def backward(
    y: Tensor,
    x: Tensor,
    w: Tensor,
    x2: Tensor | None,
    scale: Tensor | None,
    shift: Tensor | None,
    text: str,
    passes: str,
) -> list[Tensor]:
    """The gradients of the passes, in their order. "d" gives that of the joined input if the layer only joins."""
    operands = Operands(x, w, None, x2, scale, shift)
    route = _route(operands, y, text, passes)
    if route.copied:
        x, w, y = route.arranged("x", x), route.arranged("w", w), route.arranged("y", y)
        x2 = None if x2 is None else route.arranged("x2", x2)
    gradients = _by_pytorch(route, operands, y) if any(route.left) else {}
    steps, y_at = route.steps, y.data_ptr()
    if "w" in steps:
        scale, shift = _adjacent(scale), _adjacent(shift)
        gradients["w"] = steps["w"].run(x.data_ptr(), 0, y_at, 0, addresses_of((x2, scale, shift, None, None, None)))
    if "b" in steps:
        gradients["b"] = steps["b"].run(0, 0, y_at, 0)
    if "d" in steps:
        dx2 = None if x2 is None or route.options.only_joins() else route.layer.empty("x2")
        gradients["d"] = steps["d"].run(0, w.data_ptr(), y_at, 0, addresses_of((None, None, None, None, dx2, None)))
        if dx2 is not None:
            gradients["2"] = dx2
    return [gradients[name] for name in "d2wb" if name in gradients]


def _by_pytorch(route: FusedRoute, operands: Operands, y: Tensor) -> dict[str, Tensor]:
    options, layer = route.options, route.layer
    if route.left == [False, False, True]:
        # What PyTorch's convolution_backward does. Without the type, autocast would widen the result.
        route.bias_left.calls += 1
        return {"b": y.sum([0, *range(2, y.dim())], dtype=y.dtype)}
    if route.left[1] or not pads_as_pytorch(options):
        x = assembled(operands, options)
    else:
        x = dense_like(y, joined_shape(operands.x, operands.x2, options), layer.problem.layout)  # It is not read.
    bias_sizes = [layer.problem.k]
    results = torch.ops.aten.convolution_backward.default(y, x, operands.w, bias_sizes, *geometry(options), route.left)
    gradients = {pass_: result for pass_, result, left in zip("dwb", results, route.left, strict=True) if left}
    for pass_ in gradients.keys() - {"b"}:
        gradients[pass_] = laid_out(gradients[pass_], layer.problem.layout)
    return gradients
