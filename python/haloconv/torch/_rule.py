"""Which calls go on to PyTorch, so that enabling the library does not make a model slower.

The rule comes from the runs of docs/benchmarks.md, and tests/python/test_rule.py holds it to their figures.
"""

import math

from .._plans import Kernel
from .._problem import Problem


def reason_to_pass_on(problem: Problem, kernel: Kernel, arch: int, has_leeway: bool = False) -> str | None:
    """For one pass on dense tensors, on a GPU such as 90 for sm_90. None means that the library takes it.

    A pass has leeway if it saves other work, which outweighs a small gap.
    """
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
    if problem.bias or has_leeway or "winograd" in kernel.config:
        return None
    return _reason_on_hopper(problem, narrow, wide)


def _reason_on_hopper(p: Problem, narrow: int, wide: int) -> str | None:
    if narrow >= 128 and len(p.input) == 3 and p.pass_ != "w" and _share_of_tiles_filled(p) <= 0.75:
        return "slower on a wide volume with short, ragged rows"
    is_at_matrix_limit = _is_at_limit_last if p.layout == "last" else _is_at_limit_first
    if narrow >= 128 and is_at_matrix_limit(p, narrow, wide):
        return "no faster on a wide layer"
    if math.prod(p.filter) == 1 and len(p.input) < 3 and narrow >= 64 and p.pass_ != "w":
        return "slower on a plain matrix product"
    return None


def _share_of_tiles_filled(p: Problem) -> float:
    """Tiles are a multiple of 8 pixels wide. Along an axis with one tap, rows join."""
    width: int = p.input[-1] if p.transposed else p.shape("y")[0][-1]
    return 1.0 if p.filter[-1] == 1 else width / (8 * math.ceil(width / 8))


def _is_at_limit_last(p: Problem, narrow: int, wide: int) -> bool:
    """cuDNN copies nothing here, but it is slow in 1D, where a pass upsamples, and on plain 2D weight gradients."""
    strided = max(p.stride) > 1
    upsamples = strided and p.pass_ == ("f" if p.transposed else "d")
    if len(p.input) == 1 or upsamples or (len(p.input) == 2 and p.pass_ == "w" and not strided):
        return False
    return _fills_cudnn_tiles(p, narrow, wide) or narrow >= 512 or p.dtype == "tf32"


def _is_at_limit_first(p: Problem, narrow: int, wide: int) -> bool:
    """cuDNN transposes every tensor here, which only these kinds can afford."""
    if max(p.stride) > 1:
        affords_copies = p.pass_ == "w" and not p.transposed
    else:
        affords_copies = math.prod(p.filter) >= 27 and (_is_small(p, wide) or narrow >= 512)
    return affords_copies and _fills_cudnn_tiles(p, narrow, wide)


def _fills_cudnn_tiles(p: Problem, narrow: int, wide: int) -> bool:
    wide_tile = 128 if _is_small(p, wide) and p.pass_ == "w" else 256
    return narrow % 128 == 0 and wide % wide_tile == 0 and wide >= 256


def _is_small(p: Problem, wide: int) -> bool:
    return p.n * math.prod(p.input) * wide < 2**24
