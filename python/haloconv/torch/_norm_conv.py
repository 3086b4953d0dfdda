"""A convolution whose loader applies the norm before it, or whose epilogue applies the norm after it."""

from typing import Any

import torch
from torch import Tensor

from . import _norm, _private
from ._dispatch import needs_dispatch, without_autograd
from ._norm_composed import Inputs, Settings, composed_of
from ._operator import operators
from ._operator.composed import convolved, needs_pytorch_backward, sum_type
from ._operator.layer import laid_out, layout_of
from ._operator.options import Operands, options_from
from ._survey import Survey, surveying, this_thread

_library = torch.library.Library("haloconv", "FRAGMENT")
_INPUTS = "Tensor x, Tensor? weight, Tensor? bias, Tensor? moments"
_FACTORS = "(Tensor, Tensor, Tensor)"
_library.define(f"norm_factors({_INPUTS}, Tensor? mean, Tensor? var, {_norm.SETTINGS}) -> {_FACTORS}", tags=_norm.TAGS)
_library.define(
    f"norm_factors_updating({_INPUTS}, Tensor(a!)? mean, Tensor(b!)? var, {_norm.SETTINGS}, float momentum)"
    f" -> {_FACTORS}"
)
# The norm's weight and bias stand where the convolution has its scale and shift, and get their gradients.
_library.define(
    "norm_conv(Tensor x, Tensor w, Tensor? bias, Tensor? x2, Tensor? norm_weight, Tensor? norm_bias, Tensor? residual,"
    f" str options, Tensor scale, Tensor shift, Tensor statistics, {_norm.SETTINGS}) -> (Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.define(
    "conv_norm(Tensor x, Tensor w, Tensor? bias, Tensor? x2, Tensor gain, str options) -> (Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)
_conv_norm = torch.ops.haloconv.conv_norm.default
_factors = torch.ops.haloconv.norm_factors.default
_factors_updating = torch.ops.haloconv.norm_factors_updating.default
_operator = torch.ops.haloconv.norm_conv.default


def norm_conv(operands: Operands, text: str, norm: Inputs, settings: Settings, momentum: float) -> Any:
    """What `call_conv` gives for the norm of x. `text` has the norm's activation as that of the input."""
    x, w, bias, x2, _, _, residual = operands
    scale, shift, statistics = _factors_of(x, norm, settings, momentum)
    tensors = x, w, bias, x2, norm.weight, norm.bias, residual
    if not (torch.is_grad_enabled() and _private.any_requires_grad(*tensors)):
        return operators.call_conv(x, w, bias, x2, scale, shift, residual, text)
    is_seen = torch.compiler.is_compiling() or needs_dispatch(tensors)
    return (_operator if is_seen else _with_autograd)(*tensors, text, scale, shift, statistics, *settings)


def conv_norm(operands: Operands, gain: Tensor, text: str) -> Any:
    """For inference. `text` names the norm."""
    x, w, bias, x2, *_ = operands
    if this_thread.survey and not (torch.compiler.is_compiling() or needs_dispatch(operands)):
        return _surveyed_with_norm(operands, gain, text)
    return _conv_norm(x, w, bias, x2, gain, text)


def _surveyed_with_norm(operands: Operands, gain: Tensor, text: str) -> Any:
    options = options_from(text)
    torch.ops.haloconv.conv_ahead(*operands, text, False)
    settings = Settings(options.norm or "", 1, options.eps, options.activation, options.slope, options.factor)
    with surveying(Survey.PAUSED):
        y = composed_of(Inputs(convolved(operands, options), gain, None, None), settings)
        return laid_out(y, layout_of(operands.x, operands.w)), None


def _conv_norm_shapes(x: Tensor, w: Tensor, bias: Tensor | None, x2: Tensor | None, _: Tensor, text: str) -> Any:
    return operators.forward_shapes(x, w, bias, x2, None, None, None, text)


def _factors_of(x: Tensor, norm: Inputs, settings: Settings, momentum: float) -> Any:
    """The scale and the shift of each sample's each channel, and the statistics. No gradient flows through them."""
    tensors, mean, variance = (x, norm.weight, norm.bias, norm.moments), norm.running_mean, norm.running_var
    if settings.kind != "batch" or mean is None or variance is None:
        return _factors(*tensors, mean, variance, *settings)
    if not (torch.compiler.is_compiling() or needs_dispatch(tensors)):
        return _factors_updating(*tensors, mean, variance, *settings, momentum)
    results = _factors(*tensors, None, None, *settings)
    _norm.update_running(x, results[2], mean, variance, momentum)
    return results


def _factors_shapes(x: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    scale, shift = (x.new_empty(x.shape[:2], dtype=sum_type(x.dtype)) for _ in range(2))
    return scale, shift, _norm.forward_shapes(x, weight, bias, None, *rest)[1]


def _of_conv(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return *arguments[:4], *arguments[8:10], *arguments[6:8]


class _NormConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        x, w, _, x2, weight, bias, _, ctx.text, scale, shift, statistics = arguments[:11]
        y, moments = without_autograd(operators.conv, *_of_conv(arguments))
        kept = y if options_from(ctx.text).activation else None
        ctx.save_for_backward(x, w, x2, scale, shift, kept, weight, bias, statistics)
        ctx.settings = Settings(*arguments[11:])
        ctx.mark_non_differentiable(moments)
        ctx.set_materialize_grads(False)
        return y, moments

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, _: object) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad
        if dy is None:
            return (None,) * len(needs)
        x, w, x2, scale, shift, y, weight, bias, statistics = ctx.saved_tensors
        options = options_from(ctx.text)
        dy = operators.through_activation(dy, y, options)
        if needs_pytorch_backward(dy):

            def convolve(views: Operands) -> Tensor:
                normalised = composed_of(
                    Inputs(views.x, views.scale, views.shift, None, statistics=statistics), ctx.settings
                )
                return convolved(Operands(normalised, views.w, None, views.x2), options._replace(input_activation=None))

            gradients = operators.differentiable_gradients(dy, Operands(x, w, None, x2, weight, bias), convolve, needs)
        else:
            dx, *others, sums = operators.conv_gradients(dy, Operands(x, w, None, x2, scale, shift), ctx.text, needs)
            wanted = needs[0], needs[4], needs[5], False
            inputs = Inputs(x, weight, bias, None, y_gradient=dx, statistics=statistics)
            dx, *of_norm = _norm.gradients(inputs, ctx.settings, wanted, sums)[:3]
            gradients = [dx, *others, *of_norm]
        return tuple(
            gradient if needed else None for gradient, needed in zip((*gradients, dy, *[None] * 10), needs, strict=True)
        )


def _with_autograd(*arguments: Any) -> Any:
    if this_thread.survey and not (torch.compiler.is_compiling() or needs_dispatch(arguments[:7])):
        return operators.surveyed(Operands(*_of_conv(arguments)[:-1]), arguments[7])
    return _NormConvolution.apply(*arguments)


_private.hide_from_dynamo(_with_autograd)
_library.impl("norm_conv", _with_autograd, "Autograd")
_library.impl("norm_conv", lambda *arguments: operators.conv.bare(*_of_conv(arguments)), "CompositeExplicitAutograd")
_library.impl("conv_norm", torch.library.fallthrough_kernel, "Autograd")
_library.impl("conv_norm", _conv_norm_shapes, "Meta")
for _name in ("norm_factors", "norm_factors_updating"):
    _library.impl(_name, torch.library.fallthrough_kernel, "Autograd")
    _library.impl(_name, _factors_shapes, "Meta")
