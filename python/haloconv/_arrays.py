"""Where an array's elements are, for NumPy arrays and anything that speaks DLPack."""

import contextlib
import ctypes
import sys
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from . import _abi
from ._abi import InvalidArgumentError
from ._problem import Sizes

NUMPY_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
_DLPACK_TYPES = {(2, 16): "f16", (4, 16): "bf16", (2, 32): "f32", (2, 64): "f64"}  # By code and bits.
_DLPACK_HOST = (1, 3)  # Ordinary and page-locked memory.
_DLPACK_CUDA = (2, 13)  # Device and managed memory.
_LEGACY_DEFAULT_STREAM = 1
_DLPACK_VERSION = (1, 0)  # The first that can export a read-only array.


class View(NamedTuple):
    address: int
    shape: Sizes
    strides: Sizes  # In elements.
    dtype: str
    device: int  # A CUDA ordinal, or _abi.CPU.
    owner: object  # Keeps the memory alive.


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("dl_tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def view_of(name: str, array: Any) -> View:
    return _numpy_view(name, array) if isinstance(array, np.ndarray) else _dlpack_view(name, array)


def _numpy_view(name: str, array: np.ndarray[Any, Any]) -> View:
    if array.dtype.name not in NUMPY_TYPES:
        raise InvalidArgumentError(f"{name} has type {array.dtype}, but must be one of {', '.join(NUMPY_TYPES)}")
    size = array.itemsize
    if not array.dtype.isnative or array.ctypes.data % size or any(s < 0 or s % size for s in array.strides):
        array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    strides = tuple(stride // size for stride in array.strides)
    return View(array.ctypes.data, array.shape, strides, NUMPY_TYPES[array.dtype.name], _abi.CPU, array)


def _export(array: Any, **options: int) -> object:
    """The capsule frees what it holds."""
    try:
        return array.__dlpack__(max_version=_DLPACK_VERSION, **options)
    except TypeError:  # DLPack's way of finding a producer that is older than versions.
        return array.__dlpack__(**options)


def _export_from_gpu(array: Any, ordinal: int) -> object:
    """The producer makes the stream that is named wait for its own work, on whichever device it holds current."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    device: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if torch and isinstance(array, torch.Tensor):
        device = torch.cuda.device(ordinal)
    elif cupy and isinstance(array, cupy.ndarray) and cupy.cuda.Device().id != ordinal:
        device = array.device
    with device:
        return _export(array, stream=_LEGACY_DEFAULT_STREAM)


def _tensor_in(name: str, capsule: object) -> Any:
    kind = _capsule_name(capsule)
    if kind == b"dltensor":
        return _DLTensor.from_address(_capsule_pointer(capsule, kind))
    managed = _DLManagedTensorVersioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != _DLPACK_VERSION[0]:
        raise InvalidArgumentError(f"{name} speaks DLPack {managed.major}, but must speak {_DLPACK_VERSION[0]}")
    return managed.dl_tensor


def _dlpack_view(name: str, array: Any) -> View:
    kind, ordinal = array.__dlpack_device__()
    if kind not in (*_DLPACK_HOST, *_DLPACK_CUDA):
        raise InvalidArgumentError(f"{name} is on DLPack device type {int(kind)}, but must be on the CPU or a CUDA GPU")
    on_gpu = kind in _DLPACK_CUDA
    try:
        capsule = _export_from_gpu(array, ordinal) if on_gpu else _export(array)
    except BufferError as error:
        raise InvalidArgumentError(f"{name} cannot be shared through DLPack: {error}") from None
    tensor = _tensor_in(name, capsule)
    if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _DLPACK_TYPES:
        described = getattr(array, "dtype", f"code {tensor.code} with {tensor.bits} bits")
        raise InvalidArgumentError(f"{name} has type {described}, but must be one of {', '.join(NUMPY_TYPES)}")
    if getattr(array, "is_neg", bool)():
        raise InvalidArgumentError(f"{name} has a pending negation, which DLPack loses: call resolve_neg() first")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape, "first")
    if not on_gpu and min(strides, default=0) < 0:
        return _numpy_view(name, np.from_dlpack(array))
    address, dtype = (tensor.data or 0) + tensor.byte_offset, _DLPACK_TYPES[tensor.code, tensor.bits]
    return View(address, shape, strides, dtype, ordinal if on_gpu else _abi.CPU, capsule)


def dense_strides(shape: Sizes, layout: str) -> Sizes:
    """As PyTorch gives them, also on axes of size 1, from which its operators guess the layout."""
    axes = list(range(len(shape)))
    if layout == "last":
        axes.append(axes.pop(1))
    strides, step = [0] * len(shape), 1
    for axis in reversed(axes):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def empty_like(array: Any, view: View, shape: Sizes, layout: str) -> Any:
    """A new array of the same library, type and device. It is channels-last only if the library has strides."""
    stored = (shape[0], *shape[2:], shape[1]) if layout == "last" else shape
    library = sys.modules.get(type(array).__module__.partition(".")[0])
    if hasattr(array, "new_empty_strided"):
        return array.new_empty_strided(shape, dense_strides(shape, layout))
    if library is not None and library.__name__ == "cupy":
        with array.device:
            result = library.empty(stored, array.dtype)
    elif hasattr(array, "__array_namespace__") and not isinstance(array, np.ndarray):
        return array.__array_namespace__().empty(shape, dtype=array.dtype, device=array.device)
    elif view.device == _abi.CPU:
        dtype = (array if isinstance(array, np.ndarray) else np.from_dlpack(array)).dtype
        result = np.empty(stored, dtype.newbyteorder("="))
    else:
        raise InvalidArgumentError(f"x is a {type(array).__name__} on a GPU, which offers no way to allocate a result")
    return result.transpose(0, len(shape) - 1, *range(1, len(shape) - 1)) if layout == "last" else result


def wait_for_default_stream(ordinal: int) -> None:
    """In the context where the library ran: the current one if it is on that GPU, else the GPU's primary one."""
    driver = ctypes.CDLL(_abi.DRIVER_FILE)
    device, context = c_int32(), c_void_p()

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            raise _abi.Error(f"{function} failed on GPU {ordinal} with CUDA error {status}")

    if driver.cuCtxGetDevice(ctypes.byref(device)) == 0 and device.value == ordinal:
        call("cuStreamSynchronize", None)
        return
    call("cuDeviceGet", ctypes.byref(device), ordinal)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxPushCurrent_v2", context)
    try:
        call("cuStreamSynchronize", None)
    finally:
        driver.cuCtxPopCurrent_v2(ctypes.byref(context))
        driver.cuDevicePrimaryCtxRelease_v2(device)
