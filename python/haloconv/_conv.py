"""Convolution of NumPy and DLPack arrays."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from . import _abi
from ._abi import InvalidArgumentError
from ._arrays import View, dense_strides, empty_like, view_of, wait_for_default_stream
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
    plan.run(
        image.address,
        views["w"].address,
        0,
        0 if bias is None else views["bias"].address,
        views["y"].address,
        aligned,
        0,
    )
    if image.device != _abi.CPU:
        # DLPack cannot tell the array's library to wait for this stream.
        wait_for_default_stream(image.device)
    return y


def _floating(arguments: dict[str, Any]) -> dict[str, Any]:
    """Lists and NumPy's integers take the floating type of the other NumPy arrays, or else float64."""
    floats = [a.dtype for a in arguments.values() if isinstance(a, np.ndarray) and a.dtype.kind not in "biu"]
    arrays = {}
    for name, given in arguments.items():
        if isinstance(given, np.ma.MaskedArray):
            raise InvalidArgumentError(f"{name} is a masked array, but must be a plain one: call filled() first")
        if isinstance(given, (list, tuple)) or (isinstance(given, np.ndarray) and given.dtype.kind in "biu"):
            try:
                given = np.asarray(given, floats[0] if floats else np.float64)
            except (TypeError, ValueError) as error:
                raise InvalidArgumentError(f"{name} is not an array of numbers: {error}") from None
        if not hasattr(given, "__dlpack__"):
            raise InvalidArgumentError(f"{name} is a {type(given).__name__}, but must be a NumPy or DLPack array")
        arrays[name] = given
    return arrays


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
