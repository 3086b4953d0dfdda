"""Seeded layers across the ranges that vision, medical, video and audio networks use. It reads no benchmark list."""

import dataclasses
import math
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from haloconv._problem import Problem, per_axis
from layer_file import Row, flops

# Sizes are drawn until the time at an H100's rates is in this range.
LEAST_MICROSECONDS, MOST_MICROSECONDS = 2, 300
FLOPS_PER_MICROSECOND = {"f16": 8e8, "bf16": 8e8, "tf32": 4e8, "f32": 5e7}
BYTES_PER_MICROSECOND = 3e6
TYPES = {"f16": 8, "bf16": 5, "tf32": 5, "f32": 2}
WIDTHS = (16, 24, 32, 32, 48, 64, 64, 64, 96, 128, 128, 128, 160, 192, 256, 256, 320, 384, 512, 512, 640, 768, 1024)

Channels = Callable[[random.Random], tuple[int, int, int]]  # Inputs, outputs and groups.


def width(rng: random.Random) -> int:
    return rng.choice(WIDTHS) if rng.random() < 0.85 else round(9 * 40 ** rng.random())


def dense(rng: random.Random) -> tuple[int, int, int]:
    c = width(rng)
    k = rng.choice([c, c, c, 2 * c, width(rng)])
    return (c, k, 1) if rng.random() < 0.5 else (k, c, 1)


def bottleneck(rng: random.Random) -> tuple[int, int, int]:
    c = width(rng)
    k = c * rng.choice([1, 2, 4, 6])
    return (c, k, 1) if rng.random() < 0.5 else (k, c, 1)


def stem(rng: random.Random) -> tuple[int, int, int]:
    return rng.choice([1, 1, 2, 3, 3, 4]), rng.choice([16, 24, 32, 48, 64, 96, 128]), 1


def patches(rng: random.Random) -> tuple[int, int, int]:
    return rng.choice([1, 3, 3, 4]), rng.choice([96, 192, 384, 512, 768, 1024]), 1


def head(rng: random.Random) -> tuple[int, int, int]:
    return min(width(rng), 256), rng.choice([1, 2, 3, 3, 4, 8, 14, 21]), 1


def few(rng: random.Random) -> tuple[int, int, int]:
    c = rng.randint(1, 8)
    return (c, c, c) if rng.random() < 0.5 else (c, rng.randint(1, 8), 1)


def depthwise(rng: random.Random) -> tuple[int, int, int]:
    c = width(rng)
    return c, c * rng.choice([1] * 9 + [2]), c


def grouped(rng: random.Random) -> tuple[int, int, int]:
    groups, each = rng.choice([2, 4, 8, 16, 32]), rng.choice([4, 8, 16, 24, 32, 48, 64, 128])
    return groups * each, groups * each * rng.choice([1, 1, 1, 2]), groups


class Kind(NamedTuple):
    name: str
    weight: int
    channels: Channels
    shapes: str  # Filters, each with its stride after a slash.
    dilations: tuple[int, ...] = (1,)
    transposed: bool = False


class Field(NamedTuple):
    name: str
    sides: tuple[tuple[int, int], ...]  # The range of each axis.
    most_batch: int
    kinds: list[Kind]


VISION = [
    Kind("dense", 16, dense, "3 3 3 3 3 5 1x7 7x1"),
    Kind("pointwise", 7, bottleneck, "1"),
    Kind("strided", 6, dense, "3/2 3/2 4/2 2/2 1/2 5/2"),
    Kind("dilated", 3, dense, "3", (2, 4, 6, 12, 18, 24, 36)),
    Kind("transposed", 4, dense, "2/2 3/2 4/2 4/2 8/4 16/8", transposed=True),
    Kind("stem", 3, stem, "3 3/2 7/2 7/4 9"),
    Kind("patches", 1, patches, "2/2 4/4 14/14 16/16"),
    Kind("head", 2, head, "1 3 3 7"),
    Kind("few", 2, few, "3 5 11 1x15 21 4/2"),
    Kind("depthwise", 6, depthwise, "3 3 5 7 7 3/2 5/2 13 31 1x21"),
    Kind("grouped", 4, grouped, "3 3 3/2 1"),
]
MEDICAL = [
    Kind("dense", 9, dense, "3 3 3 3 1x3x3 5 1"),
    Kind("strided", 3, dense, "3/2 3/2 2/2 3/1x2x2"),
    Kind("dilated", 1, dense, "3", (2, 4, 8)),
    Kind("transposed", 3, dense, "2/2 2/2 3/2 1x2x2/1x2x2 4/2", transposed=True),
    Kind("stem", 2, stem, "3 3 5 7/2 2/2"),
    Kind("head", 1, head, "1 3"),
    Kind("few", 1, few, "3 5 9"),
    Kind("depthwise", 2, depthwise, "3 5 7 3/2 5/2"),
]
VIDEO = [
    Kind("dense", 7, dense, "3 3 3 1x3x3 3x1x1"),
    Kind("strided", 2, dense, "3/1x2x2 3/2 1x3x3/1x2x2 3x1x1/2x1x1"),
    Kind("stem", 1, stem, "3 3x7x7/1x2x2 1x7x7/1x2x2"),
    Kind("patches", 1, patches, "1x2x2/1x2x2 2x4x4/2x4x4 2x16x16/2x16x16"),
    Kind("head", 1, head, "3"),
    Kind("depthwise", 1, depthwise, "3 3/1x2x2 5x1x1"),
]
AUDIO = [
    Kind("dense", 4, dense, "1 3 3 5 7 9 11"),
    Kind("dilated", 4, dense, "3 3 7 11", (2, 3, 5, 9, 27, 128, 512)),
    Kind("strided", 3, dense, "3/2 4/2 8/4 10/5 16/8 5/3"),
    Kind("transposed", 3, dense, "4/2 8/4 10/5 16/8 11/5", transposed=True),
    Kind("stem", 1, stem, "7 15 10/5 16/8 251"),
    Kind("head", 1, head, "1 7"),
    Kind("few", 1, few, "12/2 65 257"),
    Kind("depthwise", 2, depthwise, "4 7 15 31 127 12/2"),
    Kind("grouped", 1, grouped, "41/4 41/2 128 31"),
]
FIELDS = [
    Field("vision", ((7, 1024),) * 2, 256, VISION),
    Field("medical", ((4, 192),) * 3, 8, MEDICAL),
    Field("video", ((2, 64), (7, 512), (7, 512)), 32, VIDEO),
    Field("audio", ((100, 500_000),), 64, AUDIO),
]


def draw_size(rng: random.Random, sides: tuple[tuple[int, int], ...]) -> tuple[int, ...]:
    """Most are round and even-sided, as in training. The others are ragged, as users' own images are."""
    along, is_ragged = rng.random(), rng.random() < 0.35
    size = [least * (most / least) ** along for least, most in sides]
    if is_ragged:
        return tuple(max(2, round(side * rng.uniform(0.7, 1.4))) for side in size)
    odd = rng.choice([1, 1, 3, 5, 7])
    return tuple(odd << max(0, round(math.log2(side / odd))) for side in size)


def floor_microseconds(problem: Problem) -> float:
    elements = sum(math.prod(problem.shape(name)[0]) for name in "xwy")
    traffic: float = elements * (2 if problem.dtype in ("f16", "bf16") else 4) / BYTES_PER_MICROSECOND
    return max(flops(problem) / FLOPS_PER_MICROSECOND[problem.dtype], traffic)


def draw_problem(rng: random.Random, field: Field, kind: Kind) -> Problem | None:
    """None if no size suits the layer that was drawn."""
    rank = len(field.sides)
    taps, _, steps = rng.choice(kind.shapes.split()).partition("/")
    filter_, stride = (per_axis("", [int(each) for each in text.split("x")], rank) for text in (taps, steps or "1"))
    dilation = rng.choice(kind.dilations)
    pad = tuple(
        dilation * (size - step + 1) // 2 if size > step else 0 for size, step in zip(filter_, stride, strict=True)
    )
    c, k, groups = kind.channels(rng)
    layer = Problem(
        n=1,
        c=c,
        k=k,
        input=filter_,
        filter=filter_,
        stride=stride,
        dilation=(dilation,) * rank,
        pad=pad,
        pad_end=pad,
        output_pad=(0,) * rank,
        groups=groups,
        transposed=kind.transposed,
        dtype=rng.choices(list(TYPES), list(TYPES.values()))[0],
        layout="first" if rng.random() < (0.9 if rank == 1 else 0.55) else "last",
    )
    for _ in range(100):
        batch = round(field.most_batch ** rng.random())
        batch = batch if rng.random() < 0.25 else 1 << (batch.bit_length() - 1)
        problem = dataclasses.replace(layer, n=batch, input=draw_size(rng, field.sides))
        fits = all(side >= max(size, 2 * dilation) for side, size in zip(problem.input, filter_, strict=True))
        if fits and LEAST_MICROSECONDS < floor_microseconds(problem) < MOST_MICROSECONDS:
            return problem
    return None


def drawn_layers(seed: int) -> Iterator[Row]:
    """Without end."""
    rng, number = random.Random(seed), 0
    kinds = [(field, kind) for field in FIELDS for kind in field.kinds]
    while True:
        field, kind = rng.choices(kinds, [kind.weight for _, kind in kinds])[0]
        if problem := draw_problem(rng, field, kind):
            number += 1
            yield Row(f"{field.name}_{seed}_{number}", kind.name, "fdw", problem)
