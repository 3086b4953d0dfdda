"""Normalisation, fused with its residual and activation: as a function, and as the operators that tracers see."""

import functools
import numbers
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _abi
from . import _private
from ._dispatch import Operator, check_devices, define, needs_dispatch, without_autograd
from ._norm_composed import Inputs, Settings, differentiable_gradients
from ._operator.composed import needs_pytorch_backward, sum_type

_KINDS = ("instance", "group", "batch", "layer", "rms", "l2", "scale")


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

    `kind` is "instance", "group" or "batch", as in torch.nn.functional; "layer", "rms" or "l2" (F.normalize) over the
    channels of each pixel; or "scale", which does not normalise. `activation` is None, "relu", "leaky_relu", "silu",
    "gelu" or "gelu_tanh". `weight` and `bias` are (c) or (n, c). `moments` is a hint that saves a pass: the (n, c, 2)
    means and biased variances of x. Only a batch norm has running statistics, and only it heeds `training`.
    """
    if kind not in _KINDS:
        raise _abi.InvalidArgumentError(f"kind is {kind!r}: it must be one of {_KINDS}")
    if activation not in _abi.ACTIVATIONS:
        raise _abi.InvalidArgumentError(f"activation is {activation!r}: it must be one of {_abi.ACTIVATIONS}")
    if kind == "batch" and not training:
        kind = "running"
    updates = kind == "batch" and running_mean is not None and running_var is not None
    if updates and not isinstance(momentum, numbers.Real):
        raise _abi.InvalidArgumentError(
            f"momentum is {momentum!r}: it must be a number. For a cumulative average, pass 1 / the batches seen"
        )
    settings = Settings(kind, groups, eps, activation, slope, factor)
    tensors = (x, weight, bias, residual, moments, running_mean, running_var)
    # A trace may not see tangents. The error ends it, and the call comes here again with real tensors.
    if _private.is_in_dual_level() and (torch.compiler.is_compiling() or any(map(_has_tangent, tensors))):
        raise NotImplementedError("haloconv.torch.norm has no forward-mode derivative")
    results: tuple[Tensor, Tensor]
    if not (torch.compiler.is_compiling() or needs_dispatch(tensors)):
        results = _run_updating(*tensors, *settings, momentum) if updates else _run(*tensors, *settings)
    elif updates and running_mean is not None and running_var is not None:
        results = _norm.default(*tensors[:5], None, None, *settings)
        update_running(x, results[1], running_mean, running_var, momentum)
    else:
        results = _norm.default(*tensors, *settings)
    y: Tensor = results[0]
    return y


def update_running(x: Tensor, statistics: Tensor, mean: Tensor, variance: Tensor, momentum: float) -> None:
    if x.numel() == 0:
        return
    count = x.numel() // x.shape[1]
    if count == 1:
        raise _abi.InvalidArgumentError("a running variance needs more than 1 value in each channel of x")
    mean.detach().copy_((1 - momentum) * mean.detach() + momentum * statistics[:, 0])
    variance.detach().copy_((1 - momentum) * variance.detach() + momentum * count / (count - 1) * statistics[:, 1])


def _has_tangent(tensor: Tensor | None) -> bool:
    return tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None


# Tracers see `norm`, which changes nothing. Only eager calls let the kernel update the running statistics.
_INPUTS = "Tensor x, Tensor? weight, Tensor? bias, Tensor? residual"
SETTINGS = "str kind, int groups, float eps, str? activation, float slope, float factor"
TAGS = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
_library = torch.library.Library("haloconv", "FRAGMENT")
_FORWARD = f"{_INPUTS}, Tensor? moments, Tensor? running_mean, Tensor? running_var, {SETTINGS}"
_UPDATING = f"{_INPUTS}, Tensor? moments, Tensor(a!)? running_mean, Tensor(b!)? running_var, {SETTINGS}"
_BACKWARD = f"Tensor y_gradient, {_INPUTS}, Tensor statistics, Tensor? sums, {SETTINGS}, bool[4] wanted"


def forward_shapes(*arguments: Any) -> tuple[Tensor, Tensor]:
    x, settings = arguments[0], Settings(*arguments[7:13])
    check_devices(("x", "weight", "bias", "residual", "moments", "running_mean", "running_var"), arguments)
    n, c = (*x.shape, 1, 1)[:2]
    shapes = {"instance": (n, c, 2), "group": (n, settings.groups, 2), "batch": (c, 2), "running": (c, 2)}
    return torch.empty_like(x), x.new_empty(shapes.get(settings.kind, (0,)), dtype=sum_type(x.dtype))


def _backward_shapes(_: Tensor, x: Tensor, *rest: Any) -> list[Tensor]:
    parameters, wanted = rest[:2], rest[-1]
    dtype = x.dtype if all(each is None or each.dtype == x.dtype for each in parameters) else sum_type(x.dtype)
    of_parameters = [None if each is None else x.new_empty(each.shape, dtype=dtype) for each in parameters]
    gradients = zip((torch.empty_like(x), *of_parameters, torch.empty_like(x)), wanted, strict=True)
    return [gradient for gradient, is_wanted in gradients if is_wanted and gradient is not None]


_norm = define(_library, f"norm({_FORWARD}) -> (Tensor, Tensor)", forward_shapes, TAGS)
_updating = define(_library, f"norm_updating({_UPDATING}, float momentum) -> (Tensor, Tensor)", forward_shapes, [])
_backward = define(_library, f"norm_backward({_BACKWARD}) -> Tensor[]", _backward_shapes, TAGS)


class _Norm(torch.autograd.Function):
    """Of either forward operator, which is its last argument."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        x, weight, bias, residual = arguments[:4]
        y, statistics = without_autograd(arguments[-1], *arguments[:-1])
        ctx.settings = Settings(*arguments[7:13])
        ctx.save_for_backward(x, weight, bias, residual if ctx.settings.activation else None, statistics)
        ctx.mark_non_differentiable(statistics)
        ctx.set_materialize_grads(False)
        return y, statistics

    @staticmethod
    def backward(ctx: Any, y_gradient: Tensor | None, _: object) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad
        if y_gradient is None:
            return (None,) * len(needed)
        x, weight, bias, residual, statistics = ctx.saved_tensors
        wanted = (*needed[:3], needed[3] and residual is not None)
        inputs = Inputs(x, weight, bias, residual, y_gradient=y_gradient, statistics=statistics)
        find = differentiable_gradients if needs_pytorch_backward(y_gradient) else gradients
        found = find(inputs, ctx.settings, wanted)
        if needed[3] and residual is None:
            found[3] = y_gradient
        return *found, *[None] * (len(needed) - 4)


def gradients(
    inputs: Inputs, settings: Settings, wanted: Sequence[bool], sums: Tensor | None = None
) -> list[Tensor | None]:
    """Of x, the weight, the bias and the residual. A convolution's `sums` save a pass."""
    arguments = inputs.y_gradient, *inputs[:4], inputs.statistics, sums, *settings, wanted
    made = iter(without_autograd(_backward, *arguments) if any(wanted) else ())
    return [next(made) if each else None for each in wanted]


class _NormBackward(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, *arguments: Any) -> tuple[Tensor, ...]:
        return tuple(without_autograd(arguments[-1], *arguments[:-1]))

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise _abi.Error(
            "haloconv::norm_backward has no derivative: differentiate haloconv::norm with create_graph=True"
        )


def _with_autograd(function: Any, operator: Operator, *arguments: Any) -> Any:
    """torch.library.register_autograd would cost every call of a compiled graph more time."""
    if torch.is_grad_enabled() and _private.any_requires_grad(*arguments):
        return function.apply(*arguments, operator)
    return without_autograd(operator, *arguments)


_run = functools.partial(_with_autograd, _Norm, _norm)
_run_updating = functools.partial(_with_autograd, _Norm, _updating)

for _function in (_has_tangent, without_autograd, _with_autograd):
    _private.hide_from_dynamo(_function)
_library.impl("norm", _run, "Autograd")
_library.impl("norm_backward", functools.partial(_with_autograd, _NormBackward, _backward), "Autograd")
