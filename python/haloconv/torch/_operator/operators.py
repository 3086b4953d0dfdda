"""haloconv::conv and haloconv::conv_backward, with their shapes, derivatives and casts."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from .. import _private
from .._dispatch import check_devices, define, needs_dispatch, without_autograd
from .._survey import Survey, surveying, this_thread
from .composed import composed, convolved, finished, needs_pytorch_backward, scaled, sum_type
from .layer import dense_like, join_axis, joined_shape, laid_out, layout_of, output_shape
from .options import Operands, Options, options_from

_library = torch.library.Library("haloconv", "FRAGMENT")
_OPERANDS = "Tensor x, Tensor w, Tensor? bias, Tensor? x2, Tensor? scale, Tensor? shift, Tensor? residual, str options"
_library.define(f"conv_ahead({_OPERANDS}, bool trains) -> ()")
_library.define(
    "conv_backward(Tensor y, Tensor x, Tensor w, Tensor? x2, Tensor? scale, Tensor? shift, str options, str passes)"
    " -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
_backward_operator = torch.ops.haloconv.conv_backward.default

Gradients = list[Tensor | None]


def forward_shapes(*arguments: Any) -> tuple[Tensor, Tensor]:
    (x, w, _, x2, *_), options = arguments, options_from(arguments[-1])
    check_devices(Operands._fields, arguments)
    shape = output_shape(x, w, x2, options)
    moments = x.new_empty((*shape[:2], 2) if options.moments else 0, dtype=sum_type(x.dtype))
    return dense_like(x, shape, layout_of(x, w)), moments


def _backward_shapes(y: Tensor, x: Tensor, w: Tensor, x2: Tensor | None, *rest: Any) -> list[Tensor]:
    options, passes = options_from(rest[-2]), rest[-1]
    inputs = [joined_shape(x, x2, options)] if options.only_joins() else [t.shape for t in (x, x2) if t is not None]
    shapes = inputs * ("d" in passes) + [w.shape] * ("w" in passes)
    gradients = [dense_like(x, shape, layout_of(x, w)) for shape in shapes]
    if "b" in passes:
        gradients.append(x.new_empty(y.shape[1]))
    if "d" in passes and options.sums:
        gradients.append(x.new_empty((2, *x.shape[:2]), dtype=sum_type(x.dtype)))
    return gradients


conv = define(_library, f"conv({_OPERANDS}) -> (Tensor, Tensor)", forward_shapes, [torch.Tag.pt2_compliant_tag])
conv_operator = conv.default
_below_autograd = functools.partial(without_autograd, conv)


def call_conv(*arguments: Any) -> Any:
    """The operator, for arguments that autocast would leave as they are."""
    if torch.compiler.is_compiling() or needs_dispatch(arguments[:-1]):
        return conv_operator(*arguments)
    return _with_autograd(*arguments)


def surveyed(operands: Operands, text: str) -> tuple[Tensor, Tensor]:
    torch.ops.haloconv.conv_ahead(*operands, text, torch.is_grad_enabled())
    with surveying(Survey.PAUSED):
        y, moments = composed(operands, options_from(text))
        return laid_out(y, layout_of(operands.x, operands.w)), moments


def _gradient_passes(needs: Iterable[bool], options: Options) -> str:
    """`needs` says, for each operand, whether its gradient is wanted."""
    x, w, bias, x2, scale, shift, *_ = needs
    return "d" * (x or x2 or scale or shift) + "w" * w + "b" * (bias and not options.bias_cancels)


class _Convolution(torch.autograd.Function):
    """Its activation, if any, has a slope that the sign of the output tells."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        x, w, _, x2, scale, shift, _, ctx.text = arguments
        y, moments = _below_autograd(*arguments)
        ctx.save_for_backward(x, w, x2, scale, shift, y if options_from(ctx.text).activation else None)
        ctx.mark_non_differentiable(moments)
        ctx.set_materialize_grads(False)
        return y, moments

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, _: object) -> tuple[Tensor | None, ...]:
        if dy is None:
            return (None,) * 8
        x, w, x2, scale, shift, y = ctx.saved_tensors
        operands, options, needs = Operands(x, w, None, x2, scale, shift), options_from(ctx.text), ctx.needs_input_grad
        dy = through_activation(dy, y, options)
        if needs_pytorch_backward(dy):
            gradients = differentiable_gradients(dy, operands, functools.partial(convolved, options=options), needs)
        else:
            dx, *others, _ = conv_gradients(dy, operands, ctx.text, needs)
            dscale = dshift = None
            if dx is not None and (scale is not None or options.input_activation) and any((needs[0], *needs[4:6])):
                dx, dscale, dshift = _through_scaling(dx, x, scale, shift, options)
            gradients = [dx, *others, dscale, dshift]
        return tuple(g if needed else None for g, needed in zip((*gradients, dy, None), needs, strict=True))


def through_activation(dy: Tensor, y: Tensor | None, options: Options) -> Tensor:
    if options.activation == "relu":
        dy = torch.ops.aten.threshold_backward.default(dy, y, 0)
    elif options.activation:
        dy = torch.ops.aten.leaky_relu_backward.default(dy, y, options.slope, True)
    return dy


def conv_gradients(dy: Tensor, operands: Operands, text: str, needs: tuple[bool, ...]) -> Gradients:
    """Of x once it is scaled and activated, and of w, the bias and x2; then the sums, if the options ask."""
    x, w, _, x2, scale, shift, _ = operands
    options = options_from(text)
    passes = _gradient_passes(needs, options)
    results: list[Tensor] = _backward_operator(dy, x, w, x2, scale, shift, text, passes) if passes else []
    sums = results.pop() if "d" in passes and options.sums else None
    dbias = results.pop() if "b" in passes else dy.new_zeros(dy.shape[1]) if needs[2] else None
    dw = results.pop() if "w" in passes else None
    # Autograd would copy it to the filter's layout, in a launch that the compiler saves.
    if dw is not None and _private.frame_being_compiled() is not None and w.is_contiguous():
        dw = dw.contiguous()
    dx, dx2 = [*results, None, None][:2]
    if dx is not None and x2 is not None and dx2 is None:
        axis = join_axis(options)
        if options.join == "channels":
            dx, dx2 = dx.split_with_sizes([x.shape[axis], x2.shape[axis]], axis)
        else:
            dx2, dx = dx.split_with_sizes([x2.shape[axis], x.shape[axis]], axis)
    return [dx, dw, dbias, dx2, sums]


def _through_scaling(dx: Tensor, x: Tensor, scale: Tensor | None, shift: Tensor | None, options: Options) -> Gradients:
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        scale, shift = (t if t is None else t.detach().requires_grad_() for t in (scale, shift))
        leaves = [t for t in (x, scale, shift) if t is not None]
        found = torch.autograd.grad(scaled(x, scale, shift, options), leaves, dx)
    return [*found, None, None][:3]


def differentiable_gradients(
    dy: Tensor, operands: Operands, convolve: Callable[[Operands], Tensor], needs: tuple[bool, ...]
) -> Gradients:
    # Views keep apart the gradients of operands that are the same tensor, or that depend on each other.
    with torch.enable_grad():
        views: list[Any] = [tensor if tensor is None else tensor.view_as(tensor) for tensor in operands]
    wanted = [index for index, view in enumerate(views) if view is not None and needs[index]]
    gradients: Gradients = [None, None, dy.sum([0, *range(2, dy.dim())]) if needs[2] else None, None, None, None]
    if wanted:
        with torch.enable_grad(), torch.autocast(dy.device.type, enabled=False):
            y = convolve(Operands(*views))
        found = torch.autograd.grad(y, [views[index] for index in wanted], dy, create_graph=torch.is_grad_enabled())
        for index, gradient in zip(wanted, found, strict=True):
            gradients[index] = gradient
    return gradients


def _with_autograd(*arguments: Any) -> Any:
    tensors, text = arguments[:-1], arguments[-1]
    if _private.is_in_dual_level() or _private.is_in_func_transform():
        return composed(Operands(*tensors), options_from(text))
    if this_thread.survey and not (torch.compiler.is_compiling() or needs_dispatch(tensors)):
        return surveyed(Operands(*tensors), text)
    if not (torch.is_grad_enabled() and _private.any_requires_grad(*tensors)):
        return _below_autograd(*arguments)
    options = options_from(text)
    if options.activation in (None, "relu") or (options.activation == "leaky_relu" and options.slope >= 0):
        return _Convolution.apply(*arguments)
    # The other derivatives need the activation's input, so that must be stored too.
    y, _ = _Convolution.apply(*tensors, options._replace(activation=None, slope=0, moments=False).text())
    return finished(y, options)


def _with_autocast(device_type: str, skipped: object, *arguments: Any) -> Any:
    dtype = torch.get_autocast_dtype(device_type)
    cast = list(arguments)
    for index in (0, 1, 2, 3, 6):  # All but the scale and the shift.
        tensor = cast[index]
        if tensor is not None and tensor.dtype not in (dtype, torch.float64) and tensor.is_floating_point():
            cast[index] = tensor.to(dtype)
    with _private.without_keys(skipped):
        return conv_operator(*cast)


def _register() -> None:
    for function in (without_autograd, _with_autograd, _with_autocast):
        _private.hide_from_dynamo(function)
    _library.impl("conv", _with_autograd, "Autograd")
    _library.impl("conv_ahead", torch.library.fallthrough_kernel, "Autograd")
    _library.impl("conv_backward", _backward_shapes, "Meta")
    for key in ("CPU", "CUDA"):
        skipped = _private.DispatchKeySet(getattr(_private.DispatchKey, f"Autocast{key}"))
        _library.impl("conv", functools.partial(_with_autocast, key.lower(), skipped), f"Autocast{key}")


_register()
