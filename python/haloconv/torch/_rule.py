"""Which calls go on to PyTorch, so that enabling the library does not make a model slower.

The rule comes from `python bench/layers.py bench/layers.csv`, and tests/python/test_rule.py holds it to those figures.
"""

import math

from .._plans import Kernel
from .._problem import Problem


def reason_to_pass_on(problem: Problem, kernel: Kernel, arch: int) -> str | None:
    """For one pass on dense tensors, on a GPU such as 90 for sm_90. None means that the library takes it."""
    if arch != 90:
        return f"not measured on sm_{arch}"
    if problem.dtype == "f64":
        return "not measured in f64"
    narrow, wide = sorted((problem.c // problem.groups, problem.k // problem.groups))
    if kernel.family == "bias":
        return "slower on a few channels stored last" if problem.layout == "last" and problem.k < 8 else None
    if problem.groups > 1:
        return None if kernel.family == "grouped" and wide <= 4 else "not measured on groups like these"
    if not kernel.tensor_cores:
        return f"the {kernel.family} kernel is slower"
    if kernel.family.startswith("mma"):
        return None if narrow <= 32 and wide <= 64 else "slower on this many channels without wgmma"
    # PyTorch adds a bias in a further pass over the output, which costs more than any of the gaps below.
    return None if problem.bias else _reason_on_hopper(problem, narrow, wide)


def _reason_on_hopper(p: Problem, narrow: int, wide: int) -> str | None:
    """The kinds of layer where cuDNN is at the limit of the card's memory, or fills its multiprocessors better."""
    last, taps, strided = p.layout == "last", math.prod(p.filter), max(p.stride) > 1
    positions = p.n * math.prod(p.input if p.transposed else p.shape("y")[0][2:])
    if narrow >= 128 and wide >= 256 and positions * wide < 2**24:
        upsamples = strided and p.pass_ == ("f" if p.transposed else "d")
        if (last and not upsamples) or (p.pass_ == "w" and not p.transposed) or (narrow >= 512 and taps >= 9):
            return "slower on a wide layer with few pixels"
    if taps == 1 and len(p.input) < 3 and narrow >= 64 and p.pass_ != "w":
        return "slower on a plain matrix product"
    if last and p.pass_ == "w" and strided and p.filter == p.stride and narrow >= 32:
        return "slower on a plain matrix product"
    return None
