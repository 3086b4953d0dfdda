"""The convolution with its fusions, as a PyTorch operator."""

from .function import conv
from .layer import reason_to_leave

__all__ = ["conv", "reason_to_leave"]
