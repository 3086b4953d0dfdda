"""The kernels that stand in for aten::convolution and aten::convolution_backward.

They run on every call, so all that they do for a kind of call seen before is to look up its route and follow it.
"""

import contextlib
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._plans import CACHE_ENTRIES
from ._layer import Geometry, backend_settings, tf32_allowed
from ._routes import Route, Settings

Observer = Callable[[Tensor, Tensor, Tensor | None, Geometry], None]


class _ThreadState(threading.local):
    observer: Observer | None = None


_thread = _ThreadState()
_routes: OrderedDict[tuple[object, ...], Route] = OrderedDict()


class Override:
    """In force from its construction until `remove`. Only one may be at a time."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._library = torch.library.Library("aten", "IMPL")
        for key in ("CUDA", "CPU") if settings.cpu else ("CUDA",):
            original = torch.library.get_kernel("aten::convolution_backward", key).call_boxed
            forward, backward = _forward_kernel(settings), _backward_kernel(original, settings)
            _hide_from_dynamo(forward)
            _hide_from_dynamo(backward)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                self._library.impl("convolution", forward, key)
                self._library.impl("convolution_backward", backward, key, with_keyset=True)

    def remove(self) -> None:
        self._library._destroy()


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Show this thread's forward calls to `observer`, and leave them to PyTorch."""
    _thread.observer = observer
    try:
        yield
    finally:
        _thread.observer = None


def wanted_gradients(x: Tensor, w: Tensor, bias: Tensor | None) -> str:
    """The passes that may follow a forward call."""
    if torch.is_grad_enabled():
        return "d" * x.requires_grad + "w" * w.requires_grad + "b" * (bias is not None and bias.requires_grad)
    # A compiled training graph runs inside an autograd.Function, where both kinds of autograd are off.
    inside_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    return "dw" if inside_function else ""


def _hide_from_dynamo(function: Callable[..., object]) -> None:
    """After a graph break, torch.compile would try to trace it. torch.compiler.disable costs time on each call."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def _signature(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device(), tensor.data_ptr() & 15


def _context(
    x: Tensor, settings: Settings, stride: Any, pad: Any, dilation: Any, transposed: bool, output_pad: Any, groups: int
) -> tuple[object, ...]:
    # The lists may differ in length, so something else stands between each two.
    return (*stride, settings, *pad, None, *dilation, backend_settings(x), *output_pad, transposed, groups)


def _remember(key: tuple[object, ...], route: Route) -> Route:
    route.load()
    _routes[key] = route
    if len(_routes) > CACHE_ENTRIES:
        _routes.popitem(last=False)
    return route


def _pytorch_forward(x: Tensor, w: Tensor, bias: Tensor | None, geometry: tuple[Any, ...]) -> Tensor:
    """What the original kernel does. A boxed call of that would take 5 us longer, and hold the GIL."""
    flags = torch._C
    deterministic = flags._get_cudnn_deterministic() or flags._get_deterministic_algorithms()
    modes = flags._get_cudnn_benchmark(), deterministic, flags._get_cudnn_enabled(), tf32_allowed()
    return torch._convolution(x, w, bias, *geometry + modes)


def _forward_kernel(settings: Settings) -> Callable[..., Tensor]:
    def convolution(x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        if _thread.observer:
            _thread.observer(x, w, bias, Geometry(*geometry))
            return _pytorch_forward(x, w, bias, geometry)
        key = _signature(x), _signature(w), bias is not None and _signature(bias), _context(x, settings, *geometry)
        route = _routes.get(key)
        is_new = route is None
        if route is None:
            route = Route({"x": x, "w": w}, bias, Geometry(*geometry), "f", settings)
        if not route.gradients_foreseen and (passes := wanted_gradients(x, w, bias)):
            route.start_on_gradients(passes)
        if is_new:
            _remember(key, route)

        if route.passed_on:
            y = _pytorch_forward(x, w, bias, geometry)  # An invalid call ends here, with PyTorch's own error.
            if not settings.fallback:
                raise route.refusal()
            route.passed_on["f"].calls += 1
            return y
        if route.copied:
            x = route.layer.dense_copy("x", x) if "x" in route.copied else x
            w = route.layer.dense_copy("w", w) if "w" in route.copied else w
        if bias is not None:
            bias = bias.contiguous()
        step = route.steps["f"]
        y = step.run(x.data_ptr(), w.data_ptr(), 0, 0 if bias is None else bias.data_ptr())
        step.tally.calls += 1
        return y

    return convolution


def _backward_kernel(original: Callable[..., Any], settings: Settings) -> Callable[..., tuple[Tensor | None, ...]]:
    def convolution_backward(
        keys: object, y: Tensor, x: Tensor, w: Tensor, bias_sizes: list[int] | None, *rest: Any
    ) -> tuple[Tensor | None, ...]:
        geometry, mask = rest[:-1], rest[-1]
        key = _signature(y), _signature(x), _signature(w), tuple(mask), _context(x, settings, *geometry)
        route = _routes.get(key)
        if route is None:
            passes = "".join(pass_ for pass_, wanted in zip("dwb", mask, strict=True) if wanted)
            route = _remember(key, Route({"x": x, "w": w, "y": y}, None, Geometry(*geometry), passes, settings))

        # PyTorch takes the layout of its results from x and w, so it gets them as they came.
        inputs = x, w
        if route.copied:
            x = route.layer.dense_copy("x", x) if "x" in route.copied else x
            w = route.layer.dense_copy("w", w) if "w" in route.copied else w
            y = route.layer.dense_copy("y", y) if "y" in route.copied else y
        gradients: dict[str, Tensor] = {}
        if route.passed_on:
            theirs = original(keys, y, *inputs, bias_sizes, *geometry, route.left_mask)
            if not settings.fallback:
                raise route.refusal()
            for pass_, tally in route.passed_on.items():
                gradients[pass_] = theirs["dwb".index(pass_)]
                tally.calls += 1
        for pass_, step in route.steps.items():
            gradients[pass_] = step.run(x.data_ptr(), w.data_ptr(), y.data_ptr(), 0)
            step.tally.calls += 1
        return gradients.get("d"), gradients.get("w"), gradients.get("b")

    return convolution_backward
