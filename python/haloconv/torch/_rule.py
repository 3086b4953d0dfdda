"""Which calls go on to PyTorch, so that enabling the library never makes a model slower.

The rule comes from `python bench/layers.py bench/layers.csv`, and tests/python/test_rule.py holds it to those figures.
"""

from .._plans import Kernel
from .._problem import Problem

MEASURED_ARCHITECTURES = (90,)


def reason_to_pass_on(problem: Problem, kernel: Kernel, arch: int) -> str | None:
    """For one pass on dense tensors, on a GPU such as 90 for sm_90. None means that the library takes it."""
    if arch not in MEASURED_ARCHITECTURES:
        return f"not measured on sm_{arch}"
    if kernel.family == "bias":
        return "too few channels" if problem.layout == "last" and problem.k < 8 else None
    if kernel.tensor_cores or kernel.family.startswith(("depthwise", "grouped")):
        return None
    return f"the {kernel.family} kernel is not faster"
