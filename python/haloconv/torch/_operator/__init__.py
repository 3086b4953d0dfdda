"""The convolution with its fusions, as a PyTorch operator."""

from .function import conv
from .layer import reason_to_leave
from .operators import call_conv

__all__ = ["call_conv", "conv", "reason_to_leave"]
