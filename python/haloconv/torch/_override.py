"""The kernels that stand in for aten::convolution and aten::convolution_backward.

They run on every call, so all that they do for a kind of call seen before is to look up its route and follow it.
"""

import contextlib
import functools
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._plans import CACHE_ENTRIES, Device
from .._problem import Problem
from ._layer import BACKEND_SETTINGS, Geometry, tf32_allowed
from ._routes import Route, Settings

Observer = Callable[[Tensor, Tensor, Tensor | None, Geometry], None]
Foreseer = Callable[[Iterable[Problem], Device], None]


class _ThreadState(threading.local):
    observer: Observer | None = None
    foresee: Foreseer = staticmethod(lambda *_: None)


this_thread = _ThreadState()
_routes: OrderedDict[tuple[object, ...], Route] = OrderedDict()


class Override:
    """In force from its construction until `remove`. Only one may be at a time."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._library = torch.library.Library("aten", "IMPL")
        for key in ("CUDA", "CPU") if settings.cpu else ("CUDA",):
            keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
            original = functools.partial(torch.library.get_kernel("aten::convolution_backward", key).call_boxed, keys)
            forward = _forward_kernel(settings, BACKEND_SETTINGS[key])
            backward = _backward_kernel(settings, BACKEND_SETTINGS[key], original)
            hide_from_dynamo(forward)
            hide_from_dynamo(backward)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                self._library.impl("convolution", forward, key)
                self._library.impl("convolution_backward", backward, key)

    def remove(self) -> None:
        self._library._destroy()


@contextlib.contextmanager
def observing(observer: Observer, foresee: Foreseer = lambda *_: None) -> Iterator[None]:
    """Leave this thread's forward calls to PyTorch. `observer` sees plain calls, and `foresee` fused ones' passes."""
    before = this_thread.observer, this_thread.foresee
    this_thread.observer, this_thread.foresee = observer, foresee
    try:
        yield
    finally:
        this_thread.observer, this_thread.foresee = before


def wanted_gradients(x: Tensor, w: Tensor, bias: Tensor | None) -> str:
    """The passes that may follow a forward call."""
    if torch.is_grad_enabled():
        return "d" * x.requires_grad + "w" * w.requires_grad + "b" * (bias is not None and bias.requires_grad)
    # A compiled training graph runs inside an autograd.Function, where both kinds of autograd are off.
    inside_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    return "dw" if inside_function else ""


def hide_from_dynamo(function: Callable[..., object]) -> None:
    """After a graph break, torch.compile would try to trace it. torch.compiler.disable costs time on each call."""
    with contextlib.suppress(AttributeError):  # `enable` warns of a PyTorch so old.
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def _remember(key: tuple[object, ...], route: Route) -> Route:
    route.load()
    _routes[key] = route
    if len(_routes) > CACHE_ENTRIES:
        _routes.popitem(last=False)
    return route


def _pytorch_forward(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """What the original kernel does. A boxed call of that would take 5 us longer, and hold the GIL."""
    flags = torch._C
    deterministic = flags._get_cudnn_deterministic() or flags._get_deterministic_algorithms()
    modes = flags._get_cudnn_benchmark(), deterministic, flags._get_cudnn_enabled(), tf32_allowed()
    return torch._convolution(x, w, bias, *geometry + modes)


# In both kernels the key is written out flat, since each nested call or tuple costs about a microsecond.
# The lists may differ in length, so something else stands between each two.


def _forward_kernel(settings: Settings, backend_settings: Callable[[], object]) -> Callable[..., Tensor]:
    def convolution(x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        if this_thread.observer:
            this_thread.observer(x, w, bias, Geometry(*geometry))
            return _pytorch_forward(x, w, bias, Geometry(*geometry))
        stride, pad, dilation, transposed, output_pad, groups = geometry
        x_at, w_at = x.data_ptr(), w.data_ptr()
        key = (
            x.shape, x.stride(), x.dtype, x.get_device(), x_at & 15,
            w.shape, w.stride(), w.dtype, w.get_device(), w_at & 15,
            bias is not None and (bias.shape, bias.dtype, bias.get_device()),
            transposed, groups, *stride, settings, *pad, None, *dilation, backend_settings(), *output_pad,
        )  # fmt: skip
        route = _routes.get(key)
        if route is None:
            route = Route({"x": x, "w": w}, bias, Geometry(*geometry), "f", settings)
            route.start_on_gradients(wanted_gradients(x, w, bias))
            _remember(key, route)
        elif not route.gradients_foreseen:
            route.start_on_gradients(wanted_gradients(x, w, bias))

        if route.passed_on:
            y = _pytorch_forward(x, w, bias, route.geometry)  # An invalid call ends here, with PyTorch's own error.
            if not settings.fallback:
                raise route.refusal()
            route.passed_on["f"].calls += 1
            return y
        if route.copied:
            x, w = route.arranged("x", x), route.arranged("w", w)
            x_at, w_at = x.data_ptr(), w.data_ptr()
        if bias is None:
            return route.steps["f"].run(x_at, w_at, 0, 0)
        bias = bias.contiguous()
        return route.steps["f"].run(x_at, w_at, 0, bias.data_ptr())

    return convolution


def _backward_kernel(
    settings: Settings, backend_settings: Callable[[], object], original: Callable[..., tuple[Tensor | None, ...]]
) -> Callable[..., tuple[Tensor | None, ...]]:
    def convolution_backward(
        y: Tensor, x: Tensor, w: Tensor, bias_sizes: list[int] | None, stride: list[int], pad: list[int],
        dilation: list[int], transposed: bool, output_pad: list[int], groups: int, mask: list[bool],
    ) -> tuple[Tensor | None, ...]:  # fmt: skip
        x_at, w_at, y_at = x.data_ptr(), w.data_ptr(), y.data_ptr()
        key = (
            x.shape, x.stride(), x.dtype, x.get_device(), x_at & 15,
            w.shape, w.stride(), w.dtype, w.get_device(), w_at & 15,
            y.shape, y.stride(), y.dtype, y.get_device(), y_at & 15,
            *mask, transposed, groups, *stride, settings, *pad, None, *dilation, backend_settings(), *output_pad,
        )  # fmt: skip
        route = _routes.get(key)
        if route is None:
            passes = "".join(pass_ for pass_, wanted in zip("dwb", mask, strict=True) if wanted)
            geometry = Geometry(stride, pad, dilation, transposed, output_pad, groups)
            route = _remember(key, Route({"x": x, "w": w, "y": y}, None, geometry, passes, settings))

        if route.copied:
            # PyTorch takes the layout of its results from x and w, so those keep their names and go to it unchanged.
            dense_x, dense_w, y = route.arranged("x", x), route.arranged("w", w), route.arranged("y", y)
            x_at, w_at, y_at = dense_x.data_ptr(), dense_w.data_ptr(), y.data_ptr()
        steps = route.steps
        theirs: tuple[Tensor | None, ...] = (None, None, None)
        if route.passed_on:
            # PyTorch reads bias_sizes only where the input is empty.
            theirs = original(y, x, w, None if x_at else bias_sizes, *route.left_arguments)
            if not settings.fallback:
                raise route.refusal()
            for tally in route.passed_on.values():
                tally.calls += 1
            if not steps:
                return theirs
        return (
            steps["d"].run(0, w_at, y_at, 0) if "d" in steps else theirs[0],
            steps["w"].run(x_at, 0, y_at, 0) if "w" in steps else theirs[1],
            steps["b"].run(0, 0, y_at, 0) if "b" in steps else theirs[2],
        )

    return convolution_backward
