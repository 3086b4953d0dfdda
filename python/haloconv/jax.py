"""A stand-in for jax.lax.conv_general_dilated. See docs/arrays.md."""

import ctypes
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import _abi
from ._problem import Problem, check_choice

__all__ = ["conv_general_dilated"]

_TARGET = "haloconv"
_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}

# The three passes are the derivatives of one trilinear form in x, w and y. Each reads two of them, in that order.
_WRITES = {"f": "y", "d": "x", "w": "w"}
_READS = {"f": "xw", "d": "wy", "w": "xy"}
_PASS_THAT_WRITES = {tensor: pass_ for pass_, tensor in _WRITES.items()}


@dataclasses.dataclass(frozen=True)
class _Call:
    """One pass. Its arrays have their axes in the order of the problem's layout."""

    problem: Problem
    fallback: bool
    cpu: bool

    def but(self, **changes: Any) -> "_Call":
        return dataclasses.replace(self, problem=dataclasses.replace(self.problem, **changes))

    def shape(self, tensor: str) -> tuple[int, ...]:
        outer, channels, *spatial = self.problem.shape(tensor)[0]
        return (outer, *spatial, channels) if self.problem.layout == "last" else (outer, channels, *spatial)

    def __call__(self, a: Array, b: Array) -> Any:
        return _primitive.bind(a, b, call=self)


def conv_general_dilated(
    lhs: Array,
    rhs: Array,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
    *,
    math: str = "strict",
    fallback: bool = True,
    cpu: bool = False,
) -> Array:
    """As in jax.lax, which gets what this library does not take.

    math: "fast" allows algorithms that round differently.
    fallback: whether a pass goes to XLA if cuDNN is expected to be about as fast.
    cpu: whether to take passes on the CPU too.
    """
    check_choice("math", math, _abi.MATHS)
    in_lax = functools.partial(
        lax.conv_general_dilated,
        window_strides=window_strides,
        padding=padding,
        lhs_dilation=lhs_dilation,
        rhs_dilation=rhs_dilation,
        dimension_numbers=dimension_numbers,
        feature_group_count=feature_group_count,
        batch_group_count=batch_group_count,
        precision=precision,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )
    # JAX checks the arguments, and puts them in one form.
    traced = jax.make_jaxpr(in_lax)(lhs, rhs)
    if [equation.primitive for equation in traced.eqns] != [lax.conv_general_dilated_p]:
        return in_lax(lhs, rhs)
    given = traced.eqns[0].params
    problem = _problem_of(traced.in_avals[0], traced.in_avals[1], traced.out_avals[0], given, math)
    if problem is None:
        return in_lax(lhs, rhs)

    def in_layout(axes: Sequence[int]) -> tuple[int, ...]:
        return (axes[0], *axes[2:], axes[1]) if problem.layout == "last" else tuple(axes)

    lhs_axes, rhs_axes, out_axes = given["dimension_numbers"]
    image, w = jnp.transpose(lhs, in_layout(lhs_axes)), jnp.transpose(rhs, rhs_axes)
    if problem.pass_ == "d":
        flipped = jnp.flip(w, range(2, w.ndim)).reshape(problem.groups, -1, *w.shape[1:])
        w = flipped.swapaxes(1, 2).reshape(problem.k, -1, *problem.filter)
    w = w.transpose(in_layout(range(w.ndim)))
    call = _Call(problem, fallback, cpu)
    result = call(image, w) if problem.pass_ == "f" else call(w, image)
    return jnp.moveaxis(result, range(w.ndim), in_layout(out_axes))


def _problem_of(lhs: Any, rhs: Any, out: Any, given: dict[str, Any], math: str) -> Problem | None:
    """None for what the library does not have. A dilated input makes it the data gradient of a strided layer."""
    is_plain = all(type(size) is int and size > 0 for size in (*lhs.shape, *rhs.shape, *out.shape))
    is_whole = all(each.sharding.mesh.empty for each in (lhs, rhs, out))
    has_one_type = lhs.dtype.name in _TYPES and lhs.dtype == rhs.dtype == out.dtype
    upsamples = any(step > 1 for step in given["lhs_dilation"])
    if not (is_plain and is_whole and has_one_type and 3 <= lhs.ndim <= 5 and given["batch_group_count"] == 1):
        return None
    if upsamples and max(given["window_strides"]) > 1:
        return None
    if not (given["precision"] is None or isinstance(given["precision"], tuple)):
        return None  # It names an algorithm.
    numbers = given["dimension_numbers"]
    source, w, target = (
        [each.shape[axis] for axis in axes] for each, axes in zip((lhs, rhs, out), numbers, strict=True)
    )
    x, y = (target, source) if upsamples else (source, target)
    pads = [
        [dilation * (taps - 1) - pad if upsamples else pad for pad in sides]
        for sides, taps, dilation in zip(given["padding"], w[2:], given["rhs_dilation"], strict=True)
    ]
    dtype = _TYPES[lhs.dtype.name]
    allows_tf32 = all(each == lax.Precision.DEFAULT for each in given["precision"] or ())
    problem = Problem(
        n=x[0],
        c=x[1],
        k=y[1],
        input=tuple(x[2:]),
        filter=tuple(w[2:]),
        stride=tuple(map(int, given["lhs_dilation" if upsamples else "window_strides"])),
        dilation=tuple(map(int, given["rhs_dilation"])),
        pad=tuple(int(near) for near, _ in pads),
        pad_end=tuple(int(far) for _, far in pads),
        output_pad=(0,) * len(pads),
        groups=int(given["feature_group_count"]),
        pass_="d" if upsamples else "f",
        dtype="tf32" if dtype == "f32" and allows_tf32 else dtype,
        math=math,
        layout="last" if numbers.lhs_spec[1] == lhs.ndim - 1 else "first",
    )
    try:
        problem.shape("y")
    except _abi.InvalidArgumentError:
        return None  # Such as padding that crops the whole image.
    return problem


def _in_xla(a: Array, b: Array, *, call: _Call) -> Any:
    p, axes = call.problem, range(a.ndim)
    order = (0, axes[-1], *axes[1:-1]) if p.layout == "last" else tuple(axes)
    forward = functools.partial(
        lax.conv_general_dilated,
        window_strides=p.stride,
        padding=tuple(zip(p.pad, p.pad_end, strict=True)),
        rhs_dilation=p.dilation,
        dimension_numbers=lax.ConvDimensionNumbers(order, order, order),
        feature_group_count=p.groups,
        precision=lax.Precision.HIGHEST if p.dtype == "f32" else lax.Precision.DEFAULT,
    )
    if p.pass_ == "f":
        return forward(a, b)
    linear: Callable[[Array], Array] = (lambda x: forward(x, a)) if p.pass_ == "d" else (lambda w: forward(a, w))
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(call.shape(_WRITES[p.pass_]), a.dtype))(b)[0]


@functools.cache
def _library(platform: str) -> ctypes.CDLL:
    library = _abi.library()
    handler = jax.ffi.pycapsule(getattr(library, f"haloconv_xla_{platform}"))
    jax.ffi.register_ffi_target(_TARGET, handler, platform="CUDA" if platform == "cuda" else platform)
    return library


def _on_platform(a: Array, b: Array, *, call: _Call, platform: str) -> Any:
    """The kernels are compiled here, where a failure can still go to XLA."""
    p, workspace_bytes = call.problem, ctypes.c_int64()
    if platform == "cpu" and p.dtype == "tf32":
        p = dataclasses.replace(p, dtype="f32")
    text = f"{p.layer_text()} math={p.math} passes={p.pass_}"
    try:
        prepare = _library(platform).haloconv_xla_prepare
        device = _abi.CPU if platform == "cpu" else _first_gpu()
        _abi.check(prepare(text.encode(), device, call.fallback, ctypes.byref(workspace_bytes)))
    except _abi.Error as error:
        if not call.fallback:
            raise
        warnings.warn(f"haloconv leaves a convolution to XLA: {error}", RuntimeWarning, stacklevel=1)
        workspace_bytes.value = -1
    if workspace_bytes.value < 0:
        return _in_xla(a, b, call=call)
    output = jax.ShapeDtypeStruct(call.shape(_WRITES[p.pass_]), a.dtype)
    workspace = jax.ShapeDtypeStruct((workspace_bytes.value,), jnp.uint8)
    return jax.ffi.ffi_call(_TARGET, (output, workspace))(a, b, problem=text)[0]


def _first_gpu() -> int:
    try:
        return int(jax.local_devices(backend="cuda")[0].local_hardware_id)
    except RuntimeError as error:  # A program may be exported where there is none.
        raise _abi.UnavailableError(str(error)) from None


def _lower(context: Any, a: Any, b: Any, *, call: _Call, platform: str | None) -> Any:
    # XLA can split its own convolution over devices, but would gather every operand of a custom call.
    is_split = getattr(context.module_context.axis_context, "num_devices", 1) > 1
    takes = not is_split and (platform == "cuda" or (platform == "cpu" and call.cpu))
    function = functools.partial(_on_platform, platform=platform or "") if takes else _in_xla
    return mlir.lower_fun(function, multiple_results=False)(context, a, b, call=call)


def _transpose(cotangent: Any, a: Any, b: Any, *, call: _Call) -> tuple[Any, Any]:
    pass_ = call.problem.pass_
    tensors = {**dict(zip(_READS[pass_], (a, b), strict=True)), _WRITES[pass_]: ad.instantiate_zeros(cotangent)}
    adjoint = _PASS_THAT_WRITES[_READS[pass_][0 if ad.is_undefined_primal(a) else 1]]
    result = call.but(pass_=adjoint)(*(tensors[name] for name in _READS[adjoint]))
    return (result, None) if ad.is_undefined_primal(a) else (None, result)


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, call: _Call) -> tuple[Any, int]:
    """A mapped image joins the batch. A filter for each example, or its gradient, is left to XLA."""
    reads = _READS[call.problem.pass_]
    if "w" not in reads or axes[reads.index("w")] is not None:
        return jax.vmap(functools.partial(_in_xla, call=call), tuple(axes))(*arrays), 0
    w, place = arrays[reads.index("w")], 1 - reads.index("w")
    images = jnp.moveaxis(arrays[place], axes[place] or 0, 0)
    count, n = images.shape[:2]
    if type(count) is not int or count == 0 or not jax.typeof(images).sharding.mesh.empty:
        return jax.vmap(functools.partial(_in_xla, call=call), tuple(axes))(*arrays), 0
    joined = images.reshape(count * n, *images.shape[2:])
    result = call.but(n=count * n)(*((joined, w) if place == 0 else (w, joined)))
    return result.reshape(count, n, *result.shape[1:]), 0


@functools.partial(jax.jit, static_argnames="call")
def _compiled(a: Array, b: Array, call: _Call) -> Any:
    return call(a, b)


def _eagerly(a: Array, b: Array, *, call: _Call) -> Any:
    with jax.disable_jit(False):
        return _compiled(a, b, call)


_primitive = Primitive("haloconv")
_primitive.def_impl(_eagerly)
_primitive.def_abstract_eval(
    lambda a, b, *, call: jax.core.ShapedArray(call.shape(_WRITES[call.problem.pass_]), a.dtype)
)
ad.defjvp(_primitive, lambda tangent, a, b, *, call: call(tangent, b), lambda tangent, a, b, *, call: call(a, tangent))
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
for _platform in (None, "cpu", "cuda"):
    mlir.register_lowering(_primitive, functools.partial(_lower, platform=_platform), _platform)
