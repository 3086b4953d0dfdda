"""The convolution with its fusions, as a PyTorch operator."""

from .function import conv

__all__ = ["conv"]
