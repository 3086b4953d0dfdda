"""Which tensors a pass reads where they lie, and which are made dense first."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from .._arrays import dense_strides
from .._plans import kernel_for
from .._problem import FULL_ALIGNMENT, Problem, Sizes, alignment
from ._layer import Layer

READS = {"f": {"x", "x2", "w"}, "d": {"y", "w"}, "w": {"x", "x2", "y"}, "b": {"y"}}
_LEAST_RANGE_BYTES = 64


class Placement(NamedTuple):
    strides: Sizes
    align: int = FULL_ALIGNMENT


def placements_of(tensors: Mapping[str, Tensor]) -> dict[str, Placement]:
    return {name: Placement(tensor.stride(), alignment(tensor.data_ptr())) for name, tensor in tensors.items()}


def arrange(
    layer: Layer, placements: Mapping[str, Placement], passes: list[str]
) -> tuple[set[str], dict[str, Problem]]:
    """Return the tensors to make dense, and the problem of each pass after that.

    PyTorch copies every tensor that is not dense. Here a slice or an offset view stays where it is, if that keeps the
    kernel which dense tensors would get. A range of channels, such as a part of a concatenation's gradient, stays if it
    keeps the family.
    """
    read = {name for pass_ in passes for name in READS[pass_] if name in placements}
    irregular = {name for name in read if not is_dense(layer, name, placements[name])}
    reordered = {name for name in irregular - {"w"} if not _is_slice(layer, name, placements[name])}

    def problems(copied: set[str]) -> dict[str, Problem]:
        kept = {name: placements[name] for name in irregular - copied}
        return {pass_: _placed(layer, pass_, kept) for pass_ in passes}

    def configs(copied: set[str]) -> list[str]:
        return [kernel_for(problem, layer.device).config for problem in problems(copied).values()]

    def families(copied: set[str]) -> list[str]:
        return [kernel_for(problem, layer.device).family for problem in problems(copied).values()]

    ranges = {name for name in irregular - {"w"} if _is_range_of_channels(layer, name, placements[name])}
    most = irregular - ranges if ranges and families(irregular - ranges) == families(irregular) else irregular
    attempts = (reordered, reordered | (irregular & {"w"}), most)
    copied = next(attempt for attempt in attempts if attempt == most or configs(attempt) == configs(most))
    return copied, problems(copied)


def is_dense(layer: Layer, name: str, placement: Placement) -> bool:
    axes = zip(layer.shapes[name], layer.strides[name], placement.strides, strict=True)
    return placement.align == FULL_ALIGNMENT and all(size == 1 or dense == stride for size, dense, stride in axes)


def _is_slice(layer: Layer, name: str, placement: Placement) -> bool:
    """Whether it has the layer's order of axes, with adjacent elements along the innermost."""
    axes = zip(layer.shapes[name], layer.strides[name], placement.strides, strict=True)
    strides = [stride for _, stride in sorted((dense, stride) for size, dense, stride in axes if size > 1)]
    return strides[:1] in ([], [1]) and strides == sorted(strides)


def _is_range_of_channels(layer: Layer, name: str, placement: Placement) -> bool:
    """Of a dense channels-last tensor, and wide and aligned enough to be read at full rate."""
    shape, pixel = layer.shapes[name], placement.strides[-1]
    whole = dense_strides((shape[0], pixel, *shape[2:]), "last")
    size = layer.dtype.itemsize
    return (
        layer.problem.layout == "last"
        and all(extent == 1 or a == b for extent, a, b in zip(shape, whole, placement.strides, strict=True))
        and pixel > shape[1]
        and shape[1] * size >= _LEAST_RANGE_BYTES
        and alignment(placement.align, pixel * size, shape[1] * size) == FULL_ALIGNMENT
    )


def _placed(layer: Layer, pass_: str, kept: Mapping[str, Placement]) -> Problem:
    kept = {name: placement for name, placement in kept.items() if name in READS[pass_]}
    problem = layer.dense_pass(pass_)
    if not kept:
        return problem
    x, w, y, x2 = (
        kept[name].strides if name in kept else dense_strides(problem.shape(name)[0], problem.layout)
        for name in ("x", "w", "y", "x2")
    )
    align = min(placement.align for placement in kept.values())
    return dataclasses.replace(
        problem, layout="strided", x_strides=x, w_strides=w, y_strides=y, x2_strides=x2, align=align
    )
