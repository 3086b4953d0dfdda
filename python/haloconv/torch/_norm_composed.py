"""A norm in PyTorch's own operators, for second derivatives and batches of gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ._operator.composed import activated, sum_type


class Settings(NamedTuple):
    kind: str  # "running" is a batch norm in inference.
    groups: int
    eps: float
    activation: str | None
    slope: float
    factor: float


class Inputs(NamedTuple):
    x: Tensor
    weight: Tensor | None
    bias: Tensor | None
    residual: Tensor | None
    moments: Tensor | None = None
    running_mean: Tensor | None = None
    running_var: Tensor | None = None
    y_gradient: Tensor | None = None
    statistics: Tensor | None = None


def composed_norm(*arguments: Any) -> Tensor:
    """Of the operator's arguments."""
    inputs = Inputs(*arguments[:7])
    if inputs.running_mean is not None and inputs.running_var is not None:
        inputs = inputs._replace(statistics=torch.stack([inputs.running_mean, inputs.running_var], 1))
    return composed_of(inputs, Settings(*arguments[7:13]))


def differentiable_gradients(inputs: Inputs, settings: Settings, wanted: Sequence[bool]) -> list[Tensor | None]:
    """Of x, the weight, the bias and the residual."""
    with torch.enable_grad(), torch.autocast(inputs.x.device.type, enabled=False):
        # Views keep apart the gradients of operands that are the same tensor, or that depend on each other.
        views: list[Any] = [tensor if tensor is None else tensor.view_as(tensor) for tensor in inputs[:4]]
        y = composed_of(Inputs._make([*views, *inputs[4:]]), settings)
    sources = [view for view, is_wanted in zip(views, wanted, strict=True) if is_wanted]
    again = torch.is_grad_enabled()
    found = iter(torch.autograd.grad(y, sources, inputs.y_gradient, create_graph=again) if sources else ())
    return [next(found) if is_wanted else None for is_wanted in wanted]


def composed_of(inputs: Inputs, settings: Settings) -> Tensor:
    x = inputs.x

    def along_channels(parameter: Tensor) -> Tensor:
        return parameter.reshape(*parameter.shape, *[1] * (x.dim() - 2))

    y = x.to(sum_type(x.dtype))
    if settings.kind == "running" and inputs.statistics is not None:
        mean, variance = map(along_channels, inputs.statistics.unbind(1))
        y = (y - mean) * torch.rsqrt(variance + settings.eps)
    else:
        y = _normalised(y, settings)
    y = y * settings.factor
    y = y if inputs.weight is None else y * along_channels(inputs.weight)
    y = y if inputs.bias is None else y + along_channels(inputs.bias)
    y = y if inputs.residual is None else y + inputs.residual
    return activated(y, settings.activation, settings.slope).to(x.dtype)


def _normalised(x: Tensor, settings: Settings) -> Tensor:
    match settings.kind:
        case "scale":
            return x
        case "l2":
            return F.normalize(x, eps=settings.eps)
        case "rms" | "layer":
            x = x - x.mean(1, keepdim=True) if settings.kind == "layer" else x
            return x * torch.rsqrt(x.square().mean(1, keepdim=True) + settings.eps)
    n, c = x.shape[:2]
    sets = x.reshape(n, settings.groups if settings.kind == "group" else c, -1)
    variance, mean = torch.var_mean(sets, (0, 2) if settings.kind == "batch" else 2, correction=0, keepdim=True)
    return ((sets - mean) * torch.rsqrt(variance + settings.eps)).view(x.shape)
