"""The error of a result against float64, on a sample of its elements, so that it is cheap at any size."""

import contextlib
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .._problem import Problem
from ._private import set_deterministic_algorithms

POSITIONS = 256
CHANNEL_PAIRS = 32
TAPS = 8

Index = tuple[Tensor | slice, ...]


class Sample:
    """Some elements of the result of one pass, worked out from the definition with no convolution routine."""

    def __init__(self, problem: Problem, x: Tensor, w: Tensor, y: Tensor, bias: Tensor | None = None) -> None:
        """`y` is the output's gradient; the forward pass uses only its shape."""
        self._problem, self._device = problem, x.device
        self._random = torch.Generator().manual_seed(0)
        # A transposed layer is an ordinary one with x and y exchanged.
        image, output = (y, x) if problem.transposed else (x, y)
        if problem.pass_ == "w":
            self._index, self._values = self._filter_gradient(image, w, output)
        elif (problem.pass_ == "f") != problem.transposed:
            self._index, self._values = self._correlation(image, w, output, towards_image=False)
        else:
            self._index, self._values = self._correlation(output, w, image, towards_image=True)
        if problem.pass_ == "f" and bias is not None:
            self._values += bias

    def error(self, result: Tensor) -> float:
        """The norm of the error over the norm of the true values."""
        return relative(float((result[self._index].double() - self._values).norm()), float(self._values.norm()))

    def _draw(self, size: int, count: int) -> Tensor:
        """Both ends are always drawn, since borders are where kernels go wrong."""
        drawn = torch.randint(size, (count,), generator=self._random)
        drawn[0], drawn[1] = 0, size - 1
        return drawn.to(self._device)

    def _correlation(self, source: Tensor, w: Tensor, target: Tensor, towards_image: bool) -> tuple[Index, Tensor]:
        p, rank = self._problem, len(self._problem.filter)
        count = max(2, min(POSITIONS, 2**25 // (source.shape[1] * math.prod(p.filter))))
        batch = self._draw(target.shape[0], count)
        positions = [self._draw(size, count) for size in target.shape[2:]]
        inside = torch.ones((count, *p.filter), dtype=torch.bool, device=self._device)
        coordinates = []
        for axis, position in enumerate(positions):
            offsets = torch.arange(p.filter[axis], device=self._device) * p.dilation[axis] - p.pad[axis]
            if towards_image:
                scaled = position[:, None] - offsets
                at, exists = scaled // p.stride[axis], scaled % p.stride[axis] == 0
            else:
                at = position[:, None] * p.stride[axis] + offsets
                exists = torch.ones_like(at, dtype=torch.bool)
            clamped = at.clamp(0, source.shape[2 + axis] - 1)
            shape = [count, *(-1 if other == axis else 1 for other in range(rank))]
            inside &= (exists & (at == clamped)).view(shape)
            coordinates.append(clamped.view(shape))
        index: Index = (batch.view(-1, *[1] * rank), slice(None), *coordinates)
        patches = source[index].double()
        patches = patches.where(inside[..., None], 0).reshape(count, math.prod(p.filter), p.groups, -1)
        filters = w.double().reshape(p.groups, -1, w.shape[1], math.prod(p.filter))
        values = torch.einsum("stgk,gkct->sgc" if towards_image else "stgc,gkct->sgk", patches, filters)
        return (batch, slice(None), *positions), values.flatten(1)

    def _filter_gradient(self, image: Tensor, w: Tensor, output: Tensor) -> tuple[Index, Tensor]:
        p = self._problem
        count = max(2, min(CHANNEL_PAIRS, 2**27 // max(image[:, 0].numel(), output[:, 0].numel())))
        k, c = self._draw(w.shape[0], count), self._draw(w.shape[1], count)
        images = image[:, k // (w.shape[0] // p.groups) * w.shape[1] + c].double()
        outputs = output[:, k].double()
        taps = [self._draw(size, TAPS) for size in p.filter]
        sums = []
        for tap in torch.stack(taps, 1).tolist():
            a, b = images, outputs
            for axis, t in enumerate(tap):
                offset, stride = t * p.dilation[axis] - p.pad[axis], p.stride[axis]
                first = max(0, -(offset // stride))
                a = a[(*[slice(None)] * (2 + axis), slice(first * stride + offset, None, stride))]
                b = b[(*[slice(None)] * (2 + axis), slice(first, None))]
                length = min(a.shape[2 + axis], b.shape[2 + axis])
                a, b = a.narrow(2 + axis, 0, length), b.narrow(2 + axis, 0, length)
            sums.append((a * b).flatten(2).sum(2).sum(0))
        return (k[:, None], c[:, None], *taps), torch.stack(sums, 1)


@contextlib.contextmanager
def poisoned_allocations() -> Iterator[None]:
    """New tensors start as NaN. Else an element that a kernel skips may still hold an earlier run's right answer."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        set_deterministic_algorithms(before[0], warn_only=before[1])


def largest_difference(ours: Tensor, theirs: Tensor) -> float:
    """Over every element, relative to the largest: it catches a few wrong elements that a sample would miss."""
    return relative(float((ours - theirs).abs_().max()), float(theirs.abs().max()))


def relative(error: float, scale: float) -> float:
    return error / scale if scale else error
