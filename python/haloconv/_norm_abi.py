"""The C interface of include/haloconv/norm.h, through ctypes."""

import ctypes
import functools
import struct
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p

from . import _abi
from ._plans import Device

# The names of each enumeration, by value; and of the gradients, by bit.
KINDS = ("instance", "group", "batch", "running", "rms", "l2", "scale")
ACTIVATIONS = (None, "relu", "leaky_relu", "silu", "gelu", "gelu_tanh")
GRADIENTS = ("x", "weight", "bias", "residual")


class NormProblem(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int32) for name in ("kind", "gradients", "dtype", "layout", "rank", "align", "activation")),
        *((name, c_int32) for name in ("weight", "bias", "residual", "per_sample", "narrow_parameters")),
        *((name, c_int32) for name in ("moments", "updates_running")),
        *((name, c_int64) for name in ("n", "c", "groups")),
        ("size", c_int64 * 3),
        *((name, c_double) for name in ("eps", "factor", "slope")),
        *((f"{name}_strides", c_int64 * 5) for name in ("x", "y", "residual", "x_gradient", "residual_gradient")),
    )


# haloconv_norm_arguments: struct_size, x, weight, bias, residual, statistics, workspace, workspace_bytes, stream;
# y, moments, running_mean, running_variance, momentum; y_gradient, the four gradients, x_gradient_sum.
ARGUMENTS = struct.Struct("NPPPPPPQP" + "PPPPd" + "PPPPPP")

_FUNCTIONS: dict[str, tuple[type | None, list[type]]] = {
    "create": (c_int, [POINTER(NormProblem), POINTER(_abi.Options), POINTER(c_void_p)]),
    "destroy": (None, [c_void_p]),
    "workspace_bytes": (c_uint64, [c_void_p]),
    "run": (c_int, [c_void_p, c_char_p]),
}


@functools.cache
def _library() -> ctypes.CDLL:
    library = _abi.library()
    for name, (result, arguments) in _FUNCTIONS.items():
        function = getattr(library, f"haloconv_norm_plan_{name}")
        function.restype, function.argtypes = result, arguments
    return library


class NormPlan:
    """One pass of a norm, loaded. Any thread may run it."""

    def __init__(self, problem: NormProblem, device: Device) -> None:
        self._handle = c_void_p()
        library = _library()
        self._run, self._destroy = library.haloconv_norm_plan_run, library.haloconv_norm_plan_destroy
        _abi.check(library.haloconv_norm_plan_create(problem, device.options(), self._handle))
        self.workspace_bytes: int = library.haloconv_norm_plan_workspace_bytes(self._handle)

    def __del__(self) -> None:
        if self._handle:
            self._destroy(self._handle)

    def run(self, *fields: float) -> None:
        """Takes the fields of ARGUMENTS that follow its size."""
        if status := self._run(self._handle, ARGUMENTS.pack(ARGUMENTS.size, *fields)):
            _abi.raise_error(status)
