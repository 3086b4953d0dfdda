"""Check and time haloconv.torch.norm beside PyTorch's operators and a plain copy, in both layouts.

The exit status is 1 if a result is wrong.
"""

import argparse
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import checkout  # noqa: F401
import haloconv.torch
from haloconv.torch._report import table
from haloconv.torch._timing import Timer

GROUPS = 32
ERROR_LIMITS = {torch.half: 2**-9, torch.bfloat16: 2**-6, torch.float: 2**-15}

Norm = Callable[[Tensor, Tensor, Tensor], Tensor]


class Case(NamedTuple):
    kind: str
    activation: str
    shape: tuple[int, ...]
    dtype: torch.dtype

    def ours(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        groups = GROUPS if self.kind == "group" else 1
        return haloconv.torch.norm(x, self.kind, weight, bias, groups=groups, activation=self.activation)

    def pytorch(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if self.kind == "instance":
            y = F.instance_norm(x, weight=weight, bias=bias)
        elif self.kind == "group":
            y = F.group_norm(x, GROUPS, weight, bias)
        elif self.kind == "batch":
            y = F.batch_norm(x, None, None, weight, bias, training=True)
        else:
            y = F.normalize(x, dim=1, eps=1e-5) * weight.view(-1, 1, 1, 1) + bias.view(-1, 1, 1, 1)
        activated: Tensor = getattr(F, self.activation)(y)
        return activated


CASES = [
    Case("instance", "leaky_relu", (2, 32, 128, 128, 128), torch.half),
    Case("instance", "leaky_relu", (2, 256, 16, 16, 16), torch.half),
    Case("group", "silu", (1, 128, 16, 128, 128), torch.bfloat16),
    Case("batch", "relu", (16, 144, 16, 56, 56), torch.half),
    Case("l2", "silu", (1, 96, 4, 480, 832), torch.bfloat16),
]


def both_passes(norm: Norm, tensors: list[Tensor], y_gradient: Tensor) -> list[Tensor]:
    leaves = [each.detach().requires_grad_() for each in tensors]
    y = norm(*leaves)
    return [y.detach(), *torch.autograd.grad(y, leaves, y_gradient)]


def measure(case: Case, memory_format: torch.memory_format, timer: Timer, device: str) -> tuple[float, list[float]]:
    """Return the worst relative error against float64, and the times."""
    x, y_gradient = (
        torch.randn(case.shape, device=device, dtype=case.dtype).to(memory_format=memory_format) for _ in range(2)
    )
    tensors = [x, *(torch.rand(case.shape[1], device=device, dtype=case.dtype) + 0.5 for _ in range(2))]
    expected = both_passes(case.pytorch, [each.double() for each in tensors], y_gradient.double())
    results = zip(both_passes(case.ours, tensors, y_gradient), expected, strict=True)
    error = float(torch.stack([(got - wanted).norm() / wanted.norm() for got, wanted in results]).max())
    calls: list[Callable[[], object]] = [
        x.clone,
        lambda: case.ours(*tensors),
        lambda: case.pytorch(*tensors),
        lambda: both_passes(case.ours, tensors, y_gradient),
        lambda: both_passes(case.pytorch, tensors, y_gradient),
    ]
    return error, [timer(call).microseconds for call in calls]


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    timer, all_right = Timer(torch.device(device)), True
    rows = [["kind", "shape", "layout", "error", "copy us", "forward us", "PyTorch", "with backward us", "PyTorch"]]
    for case in CASES:
        if device == "cpu":
            case = case._replace(shape=(*case.shape[:2], 4, 16, 16), dtype=torch.float)
        for layout, memory_format in (("first", torch.contiguous_format), ("last", torch.channels_last_3d)):
            error, times = measure(case, memory_format, timer, device)
            is_right = error <= ERROR_LIMITS[case.dtype]
            all_right &= is_right
            verdict = f"{error:.1e}" + ("" if is_right else " WRONG")
            rows.append([case.kind, "x".join(map(str, case.shape)), layout, verdict, *(f"{us:.0f}" for us in times)])
    print(table(rows))
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
