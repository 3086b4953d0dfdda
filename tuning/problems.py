"""Prints the dataset's problems: random layers, each at a few image and batch sizes. It reads no benchmark list."""

import argparse
import math
import random
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

SIZES_OF_A_LAYER = 3
# Sizes are drawn until the time at these rates, which are a little under an H100's, is in this range.
FLOPS_PER_MICROSECOND, BYTES_PER_MICROSECOND = 5e8, 2.2e6
LEAST_MICROSECONDS, MOST_MICROSECONDS = 8, 220


@dataclass(frozen=True)
class Layer:
    c: int
    k: int
    groups: int
    filter: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: int
    padded: bool
    transposed: bool
    dtype: str
    layout: str
    passes: str

    def pad(self) -> list[int]:
        pairs = zip(self.filter, self.stride, strict=True)
        return [self.dilation * (taps - 1) // 2 if self.padded and taps != step else 0 for taps, step in pairs]

    def output(self, sizes: list[int]) -> list[int]:
        result = []
        for size, taps, step, pad in zip(sizes, self.filter, self.stride, self.pad(), strict=True):
            beyond = self.dilation * (taps - 1) - 2 * pad
            result.append((size - 1) * step + beyond + 1 if self.transposed else (size - beyond - 1) // step + 1)
        return result

    def microseconds(self, batch: int, sizes: list[int]) -> float:
        inputs, outputs = batch * math.prod(sizes), batch * math.prod(self.output(sizes))
        weights = self.c * self.k // self.groups * math.prod(self.filter)
        flops, elements = 2 * weights * (inputs if self.transposed else outputs), inputs * self.c + outputs * self.k
        time = max(flops / FLOPS_PER_MICROSECOND, 2 * (elements + weights) / BYTES_PER_MICROSECOND)
        return time * (2 if self.dtype == "tf32" else 1)


def weighted(rng: random.Random, weights: dict[T, int]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


def log_uniform(rng: random.Random, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def draw_width(rng: random.Random) -> int:
    kind = weighted(rng, {"power": 10, "multiple": 5, "any": 4})
    if kind == "power":
        return weighted(rng, {8: 1, 16: 3, 32: 5, 64: 6, 128: 5, 256: 4, 512: 2, 1024: 1})
    return 8 * log_uniform(rng, 3, 100) if kind == "multiple" else log_uniform(rng, 5, 600)


def draw_channels(rng: random.Random) -> tuple[int, int, int]:
    width = draw_width(rng)
    kind = weighted(rng, {"equal": 34, "double": 22, "unrelated": 20, "stem": 7, "head": 4, "depthwise": 7, "group": 6})
    if kind == "depthwise":
        return width, width, width
    if kind == "group":
        groups, fan = rng.choice([2, 4, 8, 16, 32]), rng.choice([2, 4, 8, 16, 32])
        return groups * fan, groups * fan, groups
    if kind in ("stem", "head"):
        few, many = rng.randint(1, 4), min(width, 192)
        return (few, many, 1) if kind == "stem" else (many, few, 1)
    other = {"equal": width, "double": min(2 * width, 1024), "unrelated": draw_width(rng)}[kind]
    return (width, other, 1) if rng.random() < 0.5 else (other, width, 1)


def draw_layer(rng: random.Random) -> Layer:
    rank = weighted(rng, {1: 1, 2: 5, 3: 4})
    c, k, groups = draw_channels(rng)
    transposed = groups == 1 and rng.random() < 0.1
    step = 2 if transposed else weighted(rng, {1: 15, 2: 4})
    if step == 2:
        taps = weighted(rng, {2: 4, 3: 3, 4: 3} if transposed else {1: 1, 2: 2, 3: 8, 4: 1, 5: 1, 7: 1})
    else:
        taps = weighted(rng, {3: 4, 5: 2, 7: 2, 11: 1} if rank == 1 else {1: 3, 3: 14, 5: 2, 7: 1})
    taps = min(taps, 5) if rank == 3 else taps
    taps = max(taps, 3) if groups > 1 else taps
    flat = int(rank == 3 and rng.random() < 0.15)
    return Layer(
        c=c,
        k=k,
        groups=groups,
        filter=(1,) * flat + (taps,) * (rank - flat),
        stride=(1,) * flat + (step,) * (rank - flat),
        dilation=weighted(rng, {1: 22, 2: 2, 4: 1}) if step == 1 and taps > 1 else 1,
        padded=rng.random() < 0.92,
        transposed=transposed,
        dtype=weighted(rng, {"f16": 6, "bf16": 3, "tf32": 1}),
        layout=weighted(rng, {"last": 3, "first": 2}),
        passes=rng.choice("fdw"),
    )


def draw_sizes(rng: random.Random, layer: Layer) -> tuple[int, list[int]]:
    rank = len(layer.filter)
    least, most, most_batch = {1: (128, 100_000, 128), 2: (7, 1024, 256), 3: (6, 192, 16)}[rank]
    usual = [side for base in (6, 7, 8, 10) for side in (base << shift for shift in range(15)) if least <= side <= most]
    for _ in range(10_000):
        ragged = rng.random() < 0.4
        side = log_uniform(rng, least, most) if ragged else rng.choice(usual)
        sizes = [side] * rank
        if ragged or rng.random() < 0.3:
            sizes = [max(least, round(side * rng.uniform(0.6, 1.4))) for _ in sizes]
            sizes = sizes if ragged else [-(-size // 8) * 8 for size in sizes]
        batch = log_uniform(rng, 1, most_batch)
        batch = batch if rng.random() < 0.3 else 1 << (batch.bit_length() - 1)
        if min(layer.output(sizes)) > 1 and LEAST_MICROSECONDS < layer.microseconds(batch, sizes) < MOST_MICROSECONDS:
            return batch, sizes
    raise ValueError(f"no size suits {layer}")


def line_of(name: str, layer: Layer, batch: int, sizes: list[int]) -> str:
    axes = {"input": sizes, "filter": layer.filter, "stride": layer.stride, "pad": layer.pad()}
    words = {"name": name, "n": batch, "c": layer.c, "k": layer.k}
    words |= {key: "x".join(map(str, values)) for key, values in axes.items()}
    words |= {"dilation": layer.dilation, "groups": layer.groups, "transposed": int(layer.transposed)}
    words |= {"dtype": layer.dtype, "layout": layer.layout, "passes": layer.passes}
    return " ".join(f"{key}={value}" for key, value in words.items())


def problem_lines(layers: int, seed: int) -> list[str]:
    """Problems of one layer share its name, so that they can be held out together."""
    rng = random.Random(seed)
    lines = []
    for number in range(layers):
        layer = draw_layer(rng)
        lines += [line_of(f"layer{number}", layer, *draw_sizes(rng, layer)) for _ in range(SIZES_OF_A_LAYER)]
    return list(dict.fromkeys(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=260)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("\n".join(problem_lines(options.layers, options.seed)))


if __name__ == "__main__":
    main()
