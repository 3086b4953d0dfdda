"""Finds the steps around a model's convolutions, and runs them as fused operators.

PyTorch's tracer, Dynamo, turns a forward method into a graph of calls, with guards that say when the graph applies.
`tracing` arranges for that. `convs` and `norms` find chains of calls, `effects` says whether a chain may become one
call, `rewrite` replaces it, and `layouts` keeps the strides that other code can see.
"""

from .model import fuse
from .record import Fusion, fusions

__all__ = ["Fusion", "fuse", "fusions"]
