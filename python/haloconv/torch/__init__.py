"""haloconv for PyTorch: after `enable()`, an unmodified model uses the library for its convolutions."""

from . import _interpolation  # noqa: F401 - A graph from Inductor's cache may call its operator.
from ._compare import Comparison, compare
from ._fuse import Fusion, fuse, fusions
from ._norm import norm
from ._operator import conv
from ._prepare import prepare
from ._report import report, reset_stats, stats
from ._split import SplitAlongDepth
from ._switch import disable, enable

__all__ = [
    "Comparison",
    "Fusion",
    "SplitAlongDepth",
    "compare",
    "conv",
    "disable",
    "enable",
    "fuse",
    "fusions",
    "norm",
    "prepare",
    "report",
    "reset_stats",
    "stats",
]
