"""Convolution of NumPy and DLPack arrays."""

import dataclasses
import sys
import threading
from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np

from . import _abi
from ._abi import InvalidArgumentError
from ._arrays import NUMPY_TYPES, View, dense_strides, empty_like, view_of, wait_for_default_stream
from ._plans import Device, plan_for
from ._problem import (
    FULL_ALIGNMENT,
    Fusions,
    Problem,
    alignment,
    check_choice,
    forward_problem,
    pad_modes,
    slope_of,
    whole_number,
)

_ELEMENT_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "f64": 8}
_LONG_PRODUCTS = 10**9


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["same", "valid"] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    output_padding: int | Sequence[int] = 0,
    pad_mode: str | Sequence[str] = "zeros",
    activation: str | None = None,
    slope: float = 0.01,
    tf32: bool = False,
    math: Literal["strict", "fast"] = "strict",
) -> Any:
    """Convolve as PyTorch does, on the device where the arrays are, and return an array of the same kind as `x`.

    Args:
        x: (batch, channels, one to three spatial axes), with any strides.
        w: (output channels, channels / groups, filter...), or if transposed (channels, output channels / groups, ...).
        bias: A value for each output channel.
        stride: One number, or one for each spatial axis. Likewise `padding`, `dilation` and `output_padding`.
        padding: On both sides. "same" keeps the size at stride 1, with any odd one at the end.
        pad_mode: "zeros", "replicate", "reflect" or "circular"; or one for each spatial axis.
        activation: Applied to the result: "relu", "leaky_relu" with its `slope`, "silu", "gelu" or "gelu_tanh".
        tf32: Let a GPU round float32 operands to 11 bits, to use its tensor cores.
        math: "fast" allows algorithms that round differently.

    Raises:
        InvalidArgumentError: It names the argument, its value and the rule.
        UnavailableError: The library is missing, or the arrays are on a GPU and NVRTC is.
    """
    check_choice("math", math, _abi.MATHS)
    arrays = _floating({"x": x, "w": w} if bias is None else {"x": x, "w": w, "bias": bias})
    views = {name: view_of(name, array) for name, array in arrays.items()}
    image = views["x"]
    _check_alike(views)
    problem = forward_problem(
        image.shape,
        views["w"].shape,
        None if bias is None else views["bias"].shape,
        stride,
        0 if isinstance(padding, str) else padding,
        dilation,
        bool(transposed),
        output_padding,
        whole_number("groups", groups),
    )
    modes, slope = pad_modes("pad_mode", pad_mode, len(problem.input)), slope_of("activation", activation, slope)
    fusions = Fusions(pad_mode=modes, pad_mode_end=modes, activation=activation, slope=slope)
    problem = dataclasses.replace(problem, fusions=fusions)
    if isinstance(padding, str):
        problem = _with_named_padding(problem, padding)
    if bias is not None and problem.k > 1 and views["bias"].strides != (1,):
        views["bias"] = _adjacent(arrays["bias"], views["bias"])

    layout = "last" if image.shape[1] > 1 and image.strides[1] == 1 else "first"
    y = empty_like(arrays["x"], image, problem.shape("y")[0], layout)
    views["y"] = view_of("y", y)
    dtype = "tf32" if tf32 and image.dtype == "f32" else image.dtype
    plan = plan_for(_placed(dataclasses.replace(problem, dtype=dtype, math=math), views), Device(image.device))

    elements = (plan.workspace_bytes + 2 * FULL_ALIGNMENT) // _ELEMENT_BYTES[image.dtype]
    workspace = view_of("workspace", empty_like(arrays["x"], image, (elements,), "first"))
    aligned = workspace.address + -workspace.address % FULL_ALIGNMENT
    w_address, bias_address = views["w"].address, 0 if bias is None else views["bias"].address
    if image.device == _abi.CPU and _is_long(problem, views):
        plan.run_interruptibly(image.address, w_address, bias_address, views["y"].address, aligned)
    else:
        plan.run(image.address, w_address, 0, bias_address, views["y"].address, aligned, 0)
    if image.device != _abi.CPU:
        # DLPack cannot tell the array's library to wait for this stream.
        wait_for_default_stream(image.device)
    return y


def _is_long(problem: Problem, views: dict[str, View]) -> bool:
    """Whether Ctrl-C would have to wait for it, and the cost of a thread is lost in it."""
    products = prod(views["x" if problem.transposed else "y"].shape) * prod(views["w"].shape[1:])
    return products > _LONG_PRODUCTS and threading.current_thread() is threading.main_thread()


def _floating(arguments: dict[str, Any]) -> dict[str, Any]:
    """Turn lists and NumPy's integers into floating arrays, widening the other NumPy arrays if they need it."""
    arrays, lists = dict(arguments), []
    for name, given in arguments.items():
        if isinstance(given, np.ma.MaskedArray):
            raise InvalidArgumentError(f"{name} is a masked array, but must be a plain one: call filled() first")
        if isinstance(given, (list, tuple)):
            lists.append(name)
            try:
                arrays[name] = np.asarray(given, np.float64)
            except (TypeError, ValueError, OverflowError) as error:
                raise InvalidArgumentError(f"{name} is not an array of numbers: {error}") from None
        elif (jax := sys.modules.get("jax")) and isinstance(given, jax.core.Tracer):
            raise InvalidArgumentError(f"{name} is being traced by JAX: use haloconv.jax.conv_general_dilated there")
        elif not hasattr(given, "__dlpack__"):
            raise InvalidArgumentError(f"{name} is a {type(given).__name__}, but must be a NumPy or DLPack array")

    typed = {name: given.dtype for name, given in arguments.items() if isinstance(given, np.ndarray)}
    integers = [name for name, dtype in typed.items() if dtype.kind in "biu"]
    floats = {typed[name].newbyteorder("=") for name in typed if name not in integers}
    if len(floats) > 1 or any(dtype.name not in NUMPY_TYPES for dtype in floats):
        common, typed = np.dtype(np.float64), {name: typed[name] for name in integers}  # The rest are refused by name.
    else:
        common = _promoted(next(iter(floats), np.dtype(np.float64)), [typed[name] for name in integers])
    if not all(_keeps_whole_numbers(common, arrays[name]) for name in lists):
        common = np.dtype(np.float64)
    return arrays | {name: np.asarray(arrays[name], common) for name in (*typed, *lists)}


def _promoted(floating: np.dtype[Any], integers: list[np.dtype[Any]]) -> np.dtype[Any]:
    """As NumPy does, which has no rule for bfloat16. Both 16-bit types hold every 8-bit integer."""
    wide = [dtype for dtype in integers if dtype.itemsize > 1]
    return np.result_type(floating if floating.itemsize > 2 else np.float32, *wide) if wide else floating


def _keeps_whole_numbers(dtype: np.dtype[Any], values: np.ndarray[Any, Any]) -> bool:
    whole = values[values == np.trunc(values)]
    with np.errstate(over="ignore"):
        return bool((whole.astype(dtype).astype(np.float64) == whole).all())


def _check_alike(views: dict[str, View]) -> None:
    def place(view: View) -> str:
        return f"{view.dtype} on {'the CPU' if view.device == _abi.CPU else f'GPU {view.device}'}"

    for name, view in views.items():
        if place(view) != place(views["x"]):
            raise InvalidArgumentError(f"{name} is {place(view)}, but must be {place(views['x'])}, as x is")


def _with_named_padding(problem: Problem, padding: str) -> Problem:
    check_choice("padding", padding, ("same", "valid"))
    if padding == "valid":
        return problem
    if problem.transposed or set(problem.stride) != {1}:
        raise InvalidArgumentError("padding is 'same', which needs a stride of 1 and a layer that is not transposed")
    totals = [(taps - 1) * dilation for taps, dilation in zip(problem.filter, problem.dilation, strict=True)]
    return dataclasses.replace(problem, pad=tuple(t // 2 for t in totals), pad_end=tuple(t - t // 2 for t in totals))


def _adjacent(bias: Any, view: View) -> View:
    copy = empty_like(bias, view, view.shape, "first")
    copy[...] = np.from_dlpack(bias) if isinstance(copy, np.ndarray) and not isinstance(bias, np.ndarray) else bias
    return view_of("bias", copy)


def _placed(problem: Problem, views: dict[str, View]) -> Problem:
    x, w, y = tensors = [views[name] for name in "xwy"]
    problem = dataclasses.replace(problem, align=alignment(x.address, w.address, y.address))
    for layout in ("first", "last"):
        if all(view.strides == dense_strides(view.shape, layout) for view in tensors):
            return dataclasses.replace(problem, layout=layout)
    return dataclasses.replace(problem, layout="strided", x_strides=x.strides, w_strides=w.strides, y_strides=y.strides)
