"""The operators that look along depth, on a slab. Each takes the arguments of its namesake in torch.nn.functional.

A boundary at plane b goes to plane ceil(b / stride) on the way down and to b * stride on the way up, so that the
skip connections of a U-Net meet slabs of their own depth.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._abi import InvalidArgumentError
from ..._problem import per_axis
from .slab import DEPTH, Slab, SumOverRanks

Axes = int | Sequence[int]


def refusal(what: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{what} is not supported on a volume that is split along depth")


def _slide(
    x: Slab, apply: Callable[[Tensor], Tensor], reach: int, stride: int, ends: Sequence[int], fill: float
) -> Slab:
    """Run a sliding-window operator that has no depth padding of its own. `ends` is the padding that it should have."""
    depth = (x.depth + sum(ends) - reach) // stride + 1
    bounds = x.cut([-(-start // stride) for start in x.bounds[:-1]], depth)
    windows = [(a * stride - ends[0], (b - 1) * stride - ends[0] + reach) for a, b in itertools.pairwise(bounds)]
    return Slab(apply(x.window(windows, value=fill)), bounds, x.group)


def conv3d(
    input: Slab,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
) -> Slab:
    stride, dilation = per_axis("stride", stride, 3), per_axis("dilation", dilation, 3)
    reach = [(taps - 1) * step + 1 for taps, step in zip(weight.shape[2:], dilation, strict=True)]
    if padding == "same":
        near, far = [(r - 1) // 2 for r in reach], [r // 2 for r in reach]
    else:
        near = far = list(per_axis("padding", 0 if padding == "valid" else padding, 3))  # type: ignore[arg-type]

    def apply(window: Tensor) -> Tensor:
        if near[1:] != far[1:]:
            window = F.pad(window, (0, far[2] - near[2], 0, far[1] - near[1]))
        return F.conv3d(window, weight, bias, stride, (0, *near[1:]), dilation, groups)

    return _slide(input, apply, reach[0], stride[0], (near[0], far[0]), 0)


def conv_transpose3d(
    input: Slab,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Axes = 1,
    padding: Axes = 0,
    output_padding: Axes = 0,
    groups: int = 1,
    dilation: Axes = 1,
) -> Slab:
    stride, dilation = per_axis("stride", stride, 3), per_axis("dilation", dilation, 3)
    padding, output_padding = per_axis("padding", padding, 3), per_axis("output_padding", output_padding, 3)
    step, crop, reach = stride[0], padding[0], (weight.shape[2] - 1) * dilation[0] + 1
    depth = (input.depth - 1) * step + reach - 2 * crop + output_padding[0]
    bounds = input.cut([start * step for start in input.bounds[:-1]], depth)

    def planes_between(output: int) -> list[int]:
        """The first and last input planes that reach an output plane; where none does, those on either side."""
        return sorted((-((reach - 1 - output - crop) // step), (output + crop) // step))

    windows = [(planes_between(a)[0], planes_between(b - 1)[1] + 1) for a, b in itertools.pairwise(bounds)]
    whole = F.conv_transpose3d(
        input.window(windows), weight, bias, stride, (0, *padding[1:]), (0, *output_padding[1:]), groups, dilation
    )
    start, end = bounds[input.rank : input.rank + 2]
    return Slab(whole.narrow(DEPTH, start + crop - windows[input.rank][0] * step, end - start), bounds, input.group)


def pad(input: Slab, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Slab:
    front, back = pad[4:6] if len(pad) > 4 else (0, 0)
    if mode in ("reflect", "circular") and max(front, back) > input.depth - (mode == "reflect"):
        raise InvalidArgumentError(
            f"pad is {tuple(pad)}, which is more than mode {mode!r} allows at depth {input.depth}"
        )
    if mode != "constant" and min(front, back) < 0:
        raise refusal(f"negative padding in mode {mode!r}")
    # The boundaries keep their numbers, so that an unpadded convolution after this restores the slabs.
    bounds = input.cut(input.bounds[:-1], input.depth + front + back)
    window = input.window([(a - front, b - front) for a, b in itertools.pairwise(bounds)], mode, value or 0)
    others = (*pad[:4], 0, 0, *pad[6:]) if len(pad) > 4 else pad
    return Slab(F.pad(window, others, mode, value), bounds, input.group)


def max_pool3d(
    input: Slab,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    dilation: Axes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Slab:
    if ceil_mode or return_indices:
        raise refusal("max_pool3d with ceil_mode or return_indices")
    size, step, ends = _pooling(kernel_size, stride, padding)
    apply = functools.partial(F.max_pool3d, kernel_size=size, stride=step, padding=(0, *ends[1:]), dilation=dilation)
    reach = (size[0] - 1) * per_axis("dilation", dilation, 3)[0] + 1
    return _slide(input, apply, reach, step[0], (ends[0], ends[0]), -math.inf)


def avg_pool3d(
    input: Slab,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Slab:
    size, step, ends = _pooling(kernel_size, stride, padding)
    if ceil_mode or (ends[0] and not count_include_pad):
        raise refusal("avg_pool3d with ceil_mode, or with depth padding that does not count,")

    def apply(window: Tensor) -> Tensor:
        return F.avg_pool3d(window, size, step, (0, *ends[1:]), False, count_include_pad, divisor_override)

    return _slide(input, apply, size[0], step[0], (ends[0], ends[0]), 0)


def _pooling(size: Axes, stride: Axes | None, padding: Axes) -> tuple[tuple[int, ...], ...]:
    return per_axis("kernel_size", size, 3), per_axis("stride", stride or size, 3), per_axis("padding", padding, 3)


def interpolate(input: Slab, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **options: Any) -> Slab:
    scale = scale_factor[0] if isinstance(scale_factor, Sequence) else scale_factor
    if size is not None or scale != int(scale) or mode == "area" or options.get("align_corners"):
        raise refusal("interpolate with a size, a fractional scale along depth, mode 'area' or align_corners")
    scale, border = int(scale), int(mode == "trilinear")
    window = input.window([(a - border, b + border) for a, b in itertools.pairwise(input.bounds)], "replicate")
    whole = F.interpolate(window, None, scale_factor, mode, **options)
    planes = whole.narrow(DEPTH, border * scale, input.tensor.shape[DEPTH] * scale)
    return Slab(planes, tuple(bound * scale for bound in input.bounds), input.group)


def _normalise(
    x: Slab, groups: int, over_batch: bool, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Slab, Tensor, Tensor]:
    """Normalise by the whole volume's statistics. Also return the mean and the unbiased variance, as (n, groups)."""
    values = x.tensor.to(torch.promote_types(x.tensor.dtype, torch.float32)).unflatten(1, (groups, -1))
    axes = (0, 2, 3, 4, 5) if over_batch else (2, 3, 4, 5)
    count = math.prod(values.shape[axis] for axis in axes) // x.tensor.shape[DEPTH] * x.depth
    # The variance is taken about the true mean, in a second exchange, so that nothing cancels.
    mean = SumOverRanks.apply(values.sum(axes, keepdim=True), x.group) / count
    centred = values - mean
    squares = SumOverRanks.apply(centred.square().sum(axes, keepdim=True), x.group)
    result = (centred * torch.rsqrt(squares / count + eps)).flatten(1, 2)
    if weight is not None:
        result = result * weight.view(-1, 1, 1, 1)
    if bias is not None:
        result = result + bias.view(-1, 1, 1, 1)
    return x._replace(tensor=result.to(x.tensor.dtype)), mean.flatten(1), squares.flatten(1) / (count - 1)


def group_norm(
    input: Slab, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Slab:
    return _normalise(input, num_groups, False, weight, bias, eps)[0]


def batch_norm(
    input: Slab,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    over_batch: bool = True,
) -> Slab:
    if not training:
        return input._replace(tensor=F.batch_norm(input.tensor, running_mean, running_var, weight, bias, eps=eps))
    result, mean, variance = _normalise(input, input.tensor.shape[1], over_batch, weight, bias, eps)
    for running, seen in ((running_mean, mean), (running_var, variance)):
        if running is not None:
            running.lerp_(seen.detach().mean(0).to(running.dtype), momentum)
    return result


def instance_norm(
    input: Slab,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Slab:
    return batch_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps, over_batch=False)


_ALL = (conv3d, conv_transpose3d, pad, max_pool3d, avg_pool3d, interpolate, group_norm, batch_norm, instance_norm)
BY_FUNCTION: dict[object, Callable[..., Slab]] = {getattr(F, operator.__name__): operator for operator in _ALL}
