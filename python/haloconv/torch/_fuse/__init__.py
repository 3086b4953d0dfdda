"""Runs the steps around a model's convolutions as fused operators.

The model's Python always runs. Its calls into PyTorch are read (`steps`) and deferred (`calls`, `deferral`) until a
result is needed, and then whole chains of them (`convs`, `norms`) are computed at once. The calls come from a running
model (`eager`, `placeholder`), or from a graph that torch.compile has captured (`graphs`).
"""

from .model import Fusion, fuse, fuse_every_model, fusions

__all__ = ["Fusion", "fuse", "fuse_every_model", "fusions"]
