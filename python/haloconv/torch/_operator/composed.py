"""The fused convolution in PyTorch's own operators, for second derivatives and for passes that are left to PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .._private import has_storage
from .options import Geometry, Operands, Options


def sum_type(dtype: torch.dtype) -> torch.dtype:
    """Of scales, shifts and moments."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def needs_pytorch_backward(gradient: Tensor) -> bool:
    """Whether this backward pass is itself differentiated, or runs on a batch of gradients, which has no memory."""
    return torch.is_grad_enabled() or not has_storage(gradient)


def activated(x: Tensor, activation: str | None, slope: float) -> Tensor:
    match activation:
        case "relu":
            return F.relu(x)
        case "leaky_relu":
            return F.leaky_relu(x, slope)
        case "silu":
            return F.silu(x)
        case "gelu" | "gelu_tanh":
            return F.gelu(x, approximate="tanh" if activation == "gelu_tanh" else "none")
    return x


def moments_of(y: Tensor) -> Tensor:
    variance, mean = torch.var_mean(y.detach().flatten(2).to(sum_type(y.dtype)), 2, correction=0)
    return torch.stack([mean, variance], 2)


def scaled(x: Tensor, scale: Tensor | None, shift: Tensor | None, options: Options) -> Tensor:
    value, spatial = x, (1,) * (x.dim() - 2)
    if scale is not None and shift is not None:
        value = x * scale.reshape(*scale.shape, *spatial) + shift.reshape(*shift.shape, *spatial)
    return activated(value, options.input_activation, options.input_slope).to(x.dtype)


def pads_as_pytorch(options: Options) -> bool:
    return options.pad == options.pad_end and not (options.pad_mode or options.pad_mode_end)


def geometry(options: Options) -> Geometry:
    """Of the plain convolution that reads `assembled`."""
    pad = options.pad if pads_as_pytorch(options) else (0,)
    return Geometry(options.stride, pad, options.dilation, options.transposed, options.output_pad, options.groups)


def assembled(operands: Operands, options: Options) -> Tensor:
    """The input after all of its fusions."""
    x = scaled(operands.x, operands.scale, operands.shift, options)
    for axis, factor in enumerate(options.upsample, 2):
        x = x.repeat_interleave(factor, axis) if factor > 1 else x
    if operands.x2 is not None:
        x = torch.cat([x, operands.x2], 1) if options.join == "channels" else torch.cat([operands.x2, x], 2)
    if pads_as_pytorch(options):
        return x
    zeros = ("zeros",) * len(options.pad)
    sides = zip(options.pad, options.pad_end, options.pad_mode or zeros, options.pad_mode_end or zeros, strict=True)
    for axis, (near, far, near_mode, far_mode) in enumerate(sides, 2):
        if near or far:
            # Each side reads the input before its padding, whatever the other side's mode.
            size = x.shape[axis]
            before, after = _padded(x, axis, near, 0, near_mode), _padded(x, axis, 0, far, far_mode)
            x = torch.cat([before, after.narrow(axis, size, far)], axis) if near and far else before if near else after
    return x


def _padded(x: Tensor, axis: int, near: int, far: int, mode: str) -> Tensor:
    amounts = [0, 0] * (x.dim() - 1 - axis) + [near, far] + [0, 0] * (axis - 2)
    return F.pad(x, amounts, "constant" if mode == "zeros" else mode)


def convolved(operands: Operands, options: Options) -> Tensor:
    """Before the output's fusions."""
    return torch.convolution(assembled(operands, options), operands.w, operands.bias, *geometry(options))


def finished(y: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    """The operator's results, given the sum of the convolution and the residual."""
    y = activated(y, options.activation, options.slope)
    return y, moments_of(y) if options.moments else y.new_empty(0, dtype=sum_type(y.dtype))


def composed(operands: Operands, options: Options) -> tuple[Tensor, Tensor]:
    y = convolved(operands, options)
    return finished(y if operands.residual is None else y + operands.residual, options)
