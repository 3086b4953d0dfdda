"""The C interface of include/haloconv/haloconv.h, through ctypes."""

import ctypes
import functools
import os
import struct
import sys
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import NoReturn


class Error(RuntimeError):
    """The base of this package's errors."""


class InvalidArgumentError(Error, ValueError):
    """The caller broke a rule. No output was touched."""


class UnavailableError(Error):
    """The machine lacks something: the library, a GPU, a driver or NVRTC."""


class OutOfMemoryError(Error, MemoryError):
    """The problem does not fit in the device's memory."""


class Problem(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int32) for name in ("pass_", "dtype", "layout", "math", "rank", "transposed", "bias", "align")),
        *((name, c_int64) for name in ("n", "c", "k", "groups")),
        *((name, c_int64 * 3) for name in ("input", "filter", "stride", "dilation", "pad", "pad_end", "output_pad")),
        *((name, c_int64 * 5) for name in ("x_strides", "w_strides", "y_strides")),
        *((name, c_int32) for name in ("scaling", "input_activation", "activation")),
        *((name, c_double) for name in ("input_slope", "slope")),
        ("upsample", c_int64 * 3),
        *((name, c_int64) for name in ("join_channels", "join_depth")),
        *((name, c_int32 * 3) for name in ("pad_mode", "pad_mode_end")),
        *((name, c_int32) for name in ("residual", "moments")),
        ("x2_strides", c_int64 * 5),
        ("fp8", c_int64),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_int32),
        ("threads", c_int32),
        ("workspace_limit", c_uint64),
        ("config", c_char_p),
    )


# haloconv_arguments is filled on every call, and packing bytes is several times quicker than a ctypes structure.
# struct_size, x, w, y, bias, output, alpha, beta, workspace, workspace_bytes, stream, packed_filter,
# x2, scale, shift, residual, x2_gradient, moments; and x_scale and w_scale, which stay null
ARGUMENTS = struct.Struct("NPPPPPddPQPPPPPPPP16x")

# The names of each enumeration, by value.
PASSES = "fdwb"
DTYPES = ("f16", "bf16", "tf32", "f32", "f64")
LAYOUTS = ("first", "last", "strided")
MATHS = ("strict", "fast")
TORCH_MATHS = (*MATHS, "fp8")
TENSORS = ("x", "w", "y", "x2")
ACTIVATIONS = (None, "relu", "leaky_relu", "silu", "gelu", "gelu_tanh")
PAD_MODES = ("zeros", "replicate", "reflect", "circular")
SCALINGS = (None, "channel", "sample")
CPU = -1

LIBRARY_FILE, DRIVER_FILE = ("libhaloconv.dll", "nvcuda.dll") if os.name == "nt" else ("libhaloconv.so", "libcuda.so.1")

_ERRORS: dict[int, type[Error]] = {1: InvalidArgumentError, 2: UnavailableError, 3: OutOfMemoryError}

_FUNCTIONS: dict[str, tuple[type | None, list[type]]] = {
    "version": (c_char_p, []),
    "last_error": (c_char_p, []),
    "problem_shape": (c_int, [POINTER(Problem), c_int, POINTER(c_int64), POINTER(c_int64)]),
    "problem_describe": (c_int, [POINTER(Problem), POINTER(Options), POINTER(c_char_p)]),
    "plan_create": (c_int, [POINTER(Problem), POINTER(Options), POINTER(c_void_p)]),
    "plan_destroy": (None, [c_void_p]),
    "plan_describe": (c_char_p, [c_void_p]),
    "plan_run": (c_int, [c_void_p, c_char_p]),
    "plan_run_until": (c_int, [c_void_p, c_char_p, POINTER(c_int)]),
    "compile_count": (c_uint64, []),
}


def library_path() -> Path:
    """HALOCONV_LIBRARY if it is set; else the copy in this package; else, in a checkout, the one in build/."""
    if chosen := os.environ.get("HALOCONV_LIBRARY"):
        return Path(chosen).absolute()
    # An editable install spreads the package over two folders.
    folders = [*sys.modules["haloconv"].__path__, str(Path(__file__).resolve().parents[2] / "build")]
    for folder in folders:
        if (path := Path(folder, LIBRARY_FILE)).is_file():
            return path
    raise UnavailableError(f"{LIBRARY_FILE} is not in {' or '.join(folders)}: build it, or set HALOCONV_LIBRARY")


@functools.cache
def library() -> ctypes.CDLL:
    """Open the library, which does not start CUDA. Its functions release the GIL."""
    path = library_path()
    try:
        opened = ctypes.CDLL(str(path))
    except OSError as error:
        raise UnavailableError(f"cannot use the library {path}: {error}") from None
    declare(opened, _FUNCTIONS)
    return opened


def declare(opened: ctypes.CDLL, functions: dict[str, tuple[type | None, list[type]]]) -> None:
    try:
        for name, (result, arguments) in functions.items():
            function = getattr(opened, f"haloconv_{name}")
            function.restype, function.argtypes = result, arguments
    except AttributeError as error:
        raise UnavailableError(f"cannot use the library {library_path()}: {error}") from None


def last_error() -> str:
    return str(library().haloconv_last_error().decode(errors="replace"))


def raise_error(status: int) -> NoReturn:
    raise _ERRORS.get(status, Error)(last_error())


def check(status: int) -> None:
    if status:
        raise_error(status)
