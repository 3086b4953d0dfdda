"""Normalisation, fused with its residual and activation: as a function, and as the operators that tracers see."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _abi
from . import _norm_passes as passes
from ._dispatch import needs_dispatch
from ._norm_composed import differentiable_gradients
from ._norm_passes import Inputs, Settings
from ._operator.composed import needs_pytorch_backward
from ._override import hide_from_dynamo

_KINDS = ("instance", "group", "batch", "rms", "l2", "scale")


def norm(
    x: Tensor,
    kind: str,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int = 1,
    eps: float = 1e-5,
    activation: str | None = None,
    slope: float = 0.01,
    factor: float = 1.0,
    residual: Tensor | None = None,
    moments: Tensor | None = None,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    momentum: float = 0.1,
    training: bool = True,
) -> Tensor:
    """Return activation(normalise(x) * factor * weight + bias + residual), with the type and memory format of x.

    `kind` is "instance", "group" or "batch", as in torch.nn.functional; "rms" or "l2" (F.normalize) over the channels
    of each pixel; or "scale", which does not normalise. `activation` is None, "relu", "leaky_relu", "silu", "gelu" or
    "gelu_tanh". `weight` and `bias` are (c) or (n, c). `moments` is a hint that saves a pass: the (n, c, 2) means and
    biased variances of x. Only a batch norm has running statistics, and only it heeds `training`.
    """
    if kind not in _KINDS:
        raise _abi.InvalidArgumentError(f"kind is {kind!r}: it must be one of {_KINDS}")
    if kind == "batch" and not training:
        kind = "running"
    settings = Settings(kind, groups, eps, activation, slope, factor)
    tensors = (x, weight, bias, residual, moments, running_mean, running_var)
    # A trace may not see tangents. The error ends it, and the call comes here again with real tensors.
    if forward_ad._current_level >= 0 and (torch.compiler.is_compiling() or any(map(_has_tangent, tensors))):
        raise NotImplementedError("haloconv.torch.norm has no forward-mode derivative")
    y: Tensor
    if torch.compiler.is_compiling() or needs_dispatch(tensors):
        if kind != "batch" or running_mean is None or running_var is None:
            y = torch.ops.haloconv.norm(*tensors, *settings)[0]
        else:
            y, statistics = torch.ops.haloconv.norm(*tensors[:5], None, None, *settings)
            passes.update_running(x, statistics, running_mean, running_var, momentum)
    elif torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors):
        y = _Direct.apply(x, weight, bias, residual, Inputs(*tensors), settings, momentum)
    else:
        y = passes.forward(Inputs(*tensors), settings, momentum)[0]
    return y


def _has_tangent(tensor: Tensor | None) -> bool:
    return tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None


for _function in (_has_tangent, passes.forward, passes.backward):
    hide_from_dynamo(_function)


def _save(ctx: Any, inputs: Inputs, settings: Settings, statistics: Tensor) -> None:
    residual = inputs.residual if settings.activation else None
    ctx.save_for_backward(inputs.x, inputs.weight, inputs.bias, residual, statistics)
    ctx.settings = settings


def _gradients(ctx: Any, y_gradient: Tensor) -> list[Tensor | None]:
    x, weight, bias, residual, statistics = ctx.saved_tensors
    needed = ctx.needs_input_grad
    wanted = (*needed[:3], needed[3] and residual is not None)
    inputs = Inputs(x, weight, bias, residual, None, None, None, y_gradient, statistics)
    if needs_pytorch_backward(y_gradient):
        gradients = differentiable_gradients(inputs, ctx.settings, wanted)
    elif torch.compiler.is_compiling() or needs_dispatch(inputs):
        made = iter(torch.ops.haloconv.norm_backward(y_gradient, *inputs[:4], statistics, *ctx.settings, wanted))
        gradients = [next(made) if each else None for each in wanted]
    else:
        gradients = passes.backward(inputs, ctx.settings, wanted)
    if needed[3] and residual is None:
        gradients[3] = y_gradient
    return gradients


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        inputs, settings, momentum = arguments[4:]
        y, statistics = passes.forward(inputs, settings, momentum)
        _save(ctx, inputs, settings, statistics)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        return *_gradients(ctx, gradients[0]), None, None, None


# The operators change nothing: "running" is the kind that reads running statistics, and `norm` updates them itself.
_SETTINGS = "str kind, int groups, float eps, str? activation, float slope, float factor"
_library = torch.library.Library("haloconv", "FRAGMENT")
_library.define(
    "norm(Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor? moments, Tensor? running_mean, "
    f"Tensor? running_var, {_SETTINGS}) -> (Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides],
)
_library.define(
    "norm_backward(Tensor y_gradient, Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor statistics, "
    f"{_SETTINGS}, bool[4] wanted) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides],
)


def _forward_call(arguments: Sequence[Any]) -> tuple[Inputs, Settings]:
    inputs, settings = Inputs(*arguments[:7]), Settings(*arguments[7:])
    if settings.kind == "batch" and inputs.running_mean is not None and inputs.running_var is not None:
        raise _abi.InvalidArgumentError("kind is 'batch': the operator does not update a running_mean")
    return inputs, settings


def _backward_call(arguments: Sequence[Any]) -> tuple[Inputs, Settings, tuple[bool, ...]]:
    y_gradient, x, weight, bias, residual, statistics = arguments[:6]
    inputs = Inputs(x, weight, bias, residual, None, None, None, y_gradient, statistics)
    return inputs, Settings(*arguments[6:-1]), tuple(arguments[-1])


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    return passes.forward(*_forward_call(arguments))


def _fake_forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    inputs, settings = _forward_call(arguments)
    passes.check(inputs, settings)
    x = inputs.x
    return torch.empty_like(x), x.new_empty(passes.statistics_shape(x, settings), dtype=passes.real_type(x))


def _backward(*arguments: Any) -> list[Tensor]:
    return [each for each in passes.backward(*_backward_call(arguments)) if each is not None]


def _fake_backward(*arguments: Any) -> list[Tensor]:
    inputs, _, wanted = _backward_call(arguments)
    x, dtype = inputs.x, passes.parameter_type(inputs)
    parameters = [None if each is None else x.new_empty(each.shape, dtype=dtype) for each in inputs[1:3]]
    gradients = zip((torch.empty_like(x), *parameters, torch.empty_like(x)), wanted, strict=True)
    return [gradient for gradient, is_wanted in gradients if is_wanted and gradient is not None]


def _below_autograd(operator: Callable[..., Any], kernel: Callable[..., Any], count: int, *arguments: Any) -> Any:
    """The first `count` arguments are tensors."""
    with torch._C._AutoDispatchBelowAutograd():
        return (operator if needs_dispatch(arguments[:count]) else kernel)(*arguments)


_run_forward = functools.partial(_below_autograd, torch.ops.haloconv.norm.default, _forward, 7)
_run_backward = functools.partial(_below_autograd, torch.ops.haloconv.norm_backward.default, _backward, 6)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        y, statistics = _run_forward(*arguments)
        _save(ctx, *_forward_call(arguments), statistics)
        ctx.mark_non_differentiable(statistics)
        return y, statistics

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        return *_gradients(ctx, gradients[0]), *[None] * (len(ctx.needs_input_grad) - 4)


class _NormBackward(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, *arguments: Any) -> tuple[Tensor, ...]:
        return tuple(_run_backward(*arguments))

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise _abi.Error(
            "haloconv::norm_backward has no derivative: differentiate haloconv::norm with create_graph=True"
        )


def _with_autograd(function: Any, run: Callable[..., Any], *arguments: Any) -> Any:
    """torch.library.register_autograd would send every call of a compiled graph through the dispatcher twice."""
    is_recorded = torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)
    return (function.apply if is_recorded else run)(*arguments)


hide_from_dynamo(_below_autograd)
hide_from_dynamo(_with_autograd)
_library.impl("norm", _forward, "CompositeExplicitAutograd")
_library.impl("norm_backward", _backward, "CompositeExplicitAutograd")
_library.impl("norm", functools.partial(_with_autograd, _Norm, _run_forward), "Autograd")
_library.impl("norm_backward", functools.partial(_with_autograd, _NormBackward, _run_backward), "Autograd")
torch.library.register_fake("haloconv::norm", _fake_forward, lib=_library)
torch.library.register_fake("haloconv::norm_backward", _fake_backward, lib=_library)
