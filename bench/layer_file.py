"""The rows of a layers file, and random tensors for them."""

import csv
import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from haloconv._abi import DTYPES
from haloconv._problem import Problem, per_axis
from haloconv.torch._operator.options import Geometry

TORCH_TYPES = {"f16": torch.half, "bf16": torch.bfloat16, "tf32": torch.float, "f32": torch.float, "f64": torch.double}


class Row(NamedTuple):
    name: str
    category: str
    passes: str
    problem: Problem

    def geometry(self) -> Geometry:
        p = self.problem
        return Geometry(p.stride, p.pad, p.dilation, p.transposed, p.output_pad, p.groups)


def read_rows(path: Path) -> Iterator[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        for line, fields in enumerate(csv.DictReader(file), 2):
            try:
                yield parse_row({key: value for key, value in fields.items() if value})
            except KeyError as error:
                raise ValueError(f"{path}, line {line}: there is no {error}") from None
            except ValueError as error:
                raise ValueError(f"{path}, line {line}: {error}") from None


def parse_row(fields: dict[str, str]) -> Row:
    size = tuple(map(int, fields["input"].split("x")))

    def axes(key: str, default: str | None = None) -> tuple[int, ...]:
        text = fields[key] if default is None else fields.get(key, default)
        return per_axis(key, [int(value) for value in text.split("x")], len(size))

    dtype, passes = fields.get("dtype", "f32"), fields.get("passes", "fdw")
    if dtype not in DTYPES or set(passes) - set("fdw"):
        raise ValueError(f"dtype is {dtype!r} and passes is {passes!r}, but they must be among {DTYPES} and 'fdw'")
    problem = Problem(
        n=int(fields["n"]),
        c=int(fields["c"]),
        k=int(fields["k"]),
        input=size,
        filter=axes("filter"),
        stride=axes("stride", "1"),
        dilation=axes("dilation", "1"),
        pad=axes("pad", "0"),
        pad_end=axes("pad", "0"),
        output_pad=axes("output_pad", "0"),
        groups=int(fields.get("groups", "1")),
        transposed=fields.get("transposed") == "1",
        dtype=dtype,
    )
    problem.shape("y")
    return Row(fields.get("name", problem.layer_text()), fields.get("class", "other"), passes, problem)


def flops(problem: Problem) -> int:
    positions = problem.input if problem.transposed else problem.shape("y")[0][2:]
    return 2 * math.prod(problem.shape("w")[0]) * problem.n * math.prod(positions)


def cut_down(problem: Problem, gflop: float) -> Problem:
    """Halve the batch, then the longest axis, until it is small enough. A byte moved counts as 20 operations."""
    while flops(problem) + 80 * sum(math.prod(problem.shape(name)[0]) for name in "xy") > gflop * 1e9:
        axis = problem.input.index(max(problem.input))
        halved = (*problem.input[:axis], problem.input[axis] // 2, *problem.input[axis + 1 :])
        if problem.n > 1:
            problem = dataclasses.replace(problem, n=problem.n // 2)
        elif halved[axis] >= 2 * problem.filter[axis] * problem.dilation[axis]:
            problem = dataclasses.replace(problem, input=halved)
        else:
            break
    return problem


def random_tensors(problem: Problem, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    def random(name: str) -> Tensor:
        shape = problem.shape(name)[0]
        if problem.layout == "last":
            shape = (shape[0], *shape[2:], shape[1])
        values = torch.randn(shape, device=device, dtype=TORCH_TYPES[problem.dtype])
        return values.movedim(-1, 1) if problem.layout == "last" else values

    w = random("w")
    return random("x"), w.mul_(w[0].numel() ** -0.5), random("y")
