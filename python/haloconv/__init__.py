"""1D, 2D and 3D convolution on NVIDIA GPUs and on the CPU. For PyTorch models, see haloconv.torch."""

from ._abi import Error, InvalidArgumentError, OutOfMemoryError, UnavailableError
from ._conv import conv

__all__ = ["Error", "InvalidArgumentError", "OutOfMemoryError", "UnavailableError", "conv"]


def __getattr__(name: str) -> str:
    # Asked of the library, and only on demand, so that importing the package opens nothing.
    if name == "__version__":
        from ._abi import library

        return str(library().haloconv_version().decode())
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
