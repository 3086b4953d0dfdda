"""haloconv.jax against JAX's own convolution, on JAX's default device. Small integers make every result exact."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402
from jax import lax  # noqa: E402

import haloconv  # noqa: E402
import haloconv.jax  # noqa: E402

ROOT = Path(__file__).resolve().parents[2]
ours = functools.partial(haloconv.jax.conv_general_dilated, cpu=True, fallback=False)
NHWC = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
PLAIN = {"window_strides": (1, 1), "padding": "SAME", **NHWC}


def integers(shape, dtype=jnp.float32, seed=0):
    return jnp.asarray(np.random.default_rng(seed).integers(-1, 2, shape)).astype(dtype)


def custom_calls(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text().count("@haloconv(")


def assert_same(got, wanted):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def with_gradients(conv, **options):
    def function(x, w):
        y, pull = jax.vjp(functools.partial(conv, **options), x, w)
        return y, pull(integers(y.shape, y.dtype, 2))

    return function


@pytest.mark.parametrize(
    ("x", "w", "dtype", "options"),
    [
        ((2, 9, 8, 16), (3, 3, 16, 24), "float32", PLAIN),
        ((2, 6, 5, 16), (3, 3, 16, 16), "bfloat16", PLAIN | {"window_strides": (2, 2)}),
        ((2, 4, 5, 6, 7), (8, 4, 2, 3, 1), "float16", {"window_strides": (1, 2, 1), "padding": "VALID"}),
        ((2, 6, 30), (4, 3, 5), "float32", {"window_strides": (3,), "padding": [(-2, 9)], "feature_group_count": 2}),
        ((1, 9, 9, 4), (3, 2, 1, 8), "float32", PLAIN | {"rhs_dilation": (2, 3), "feature_group_count": 4}),
        (
            (2, 5, 4, 6),
            (3, 4, 3, 4),
            "float32",
            PLAIN
            | {"padding": [(2, 1), (5, 0)], "lhs_dilation": (2, 3), "rhs_dilation": (2, 1), "feature_group_count": 2},
        ),
        ((5, 3, 7, 2), (2, 4, 3, 3), "float32", PLAIN | {"dimension_numbers": ("WCHN", "HOWI", "CWNH")}),
    ],
)
def test_all_three_passes_are_taken_and_exact(x, w, dtype, options):
    x, w = integers(x, dtype), integers(w, dtype, 1)
    function = with_gradients(ours, **options)
    assert custom_calls(function, x, w) == 3
    assert_same(jax.jit(function)(x, w), jax.jit(with_gradients(lax.conv_general_dilated, **options))(x, w))


X, W = (2, 6, 5, 3), (3, 3, 3, 4)


def second_derivative(conv):
    def size_of_gradients(x, w):
        return sum((each**2).sum() for each in with_gradients(conv)(x, w)[1])

    return jax.grad(size_of_gradients, (0, 1))


def mapped_gradient(conv):
    return lambda x, w: jax.grad(lambda w: jax.vmap(conv, (2, None))(jnp.stack([x, -2 * x, x], 2), w).sum())(w)


@pytest.mark.parametrize(
    "transform",
    [
        second_derivative,
        mapped_gradient,
        lambda conv: lambda x, w: jax.jvp(conv, (x, w), (x[::-1], w[::-1])),
        lambda conv: lambda x, w: jax.vmap(with_gradients(conv), (0, None))(x[:, None], w),
        lambda conv: lambda x, w: jax.vmap(with_gradients(conv), (None, 1))(x, jnp.stack([w, w[::-1]], 1)),
        lambda conv: lambda x, w: lax.scan(lambda x, _: (jax.checkpoint(conv)(x, w)[..., 1:], None), x, length=2)[0],
    ],
)
def test_transformations(transform):
    x, w = integers(X), integers(W, seed=1)
    function, wanted = (transform(functools.partial(conv, **PLAIN)) for conv in (ours, lax.conv_general_dilated))
    assert_same(jax.jit(function)(x, w), jax.jit(wanted)(x, w))


def test_without_jit_and_from_numpy():
    x, w = np.asarray(integers(X)), np.asarray(integers(W))
    wanted = lax.conv_general_dilated(x, w, **PLAIN)
    assert_same(ours(x, w, **PLAIN), wanted)
    with jax.disable_jit():
        assert_same(ours(x, w, **PLAIN), wanted)


@pytest.mark.parametrize(
    ("x", "dtype", "options"),
    [
        (X, "complex64", {}),
        (X, "bfloat16", {"preferred_element_type": jnp.float32}),
        (X, "float32", {"batch_group_count": 2}),
        (X, "float32", {"lhs_dilation": (2, 2), "window_strides": (2, 1), "padding": [(0, 0), (0, 0)]}),
        ((0, 6, 5, 3), "float32", {}),
    ],
)
def test_what_the_library_lacks_goes_to_lax(x, dtype, options):
    x, w, options = integers(x, dtype), integers(W, dtype), PLAIN | options
    assert custom_calls(functools.partial(ours, **options), x, w) == 0
    assert_same(ours(x, w, **options), lax.conv_general_dilated(x, w, **options))


def test_the_cpu_is_left_to_xla_unless_asked_for():
    with jax.default_device(jax.devices("cpu")[0]):
        x, w, options = integers(X), integers(W, seed=1), PLAIN | {"window_strides": (2, 1)}
        function = with_gradients(haloconv.jax.conv_general_dilated, **options)
        assert custom_calls(function, x, w) == 0
        assert_same(function(x, w), with_gradients(lax.conv_general_dilated, **options)(x, w))


@pytest.mark.parametrize("asked", [{"precision": "highest"}, {}])
def test_float32_keeps_its_accuracy_where_precision_is_asked_for(asked):
    x, w = jnp.full((1, 8, 8, 32), 1 + 2**-14), jnp.ones((1, 1, 32, 32))
    with jax.default_matmul_precision(None if asked else "highest"):
        assert "dtype=tf32" not in str(jax.make_jaxpr(functools.partial(ours, **PLAIN, **asked))(x, w)).replace("'", "")
        assert float(ours(x, w, **PLAIN, **asked).min()) == 32 + 2**-9


def test_bad_arguments_raise_what_lax_raises():
    x, w = integers(X), integers(W)
    for arguments in [(x[..., 1:], w), (x, w.astype(jnp.float16)), (x[0], w)]:
        with pytest.raises((TypeError, ValueError)) as theirs:
            lax.conv_general_dilated(*arguments, **PLAIN)
        with pytest.raises(theirs.type):
            ours(*arguments, **PLAIN)
    with pytest.raises(ValueError, match="math is 'quick'"):
        ours(x, w, **PLAIN, math="quick")


def test_flax_layers_take_it_as_an_argument():
    nn, nnx = pytest.importorskip("flax.linen"), pytest.importorskip("flax.nnx")
    x = integers(X)
    layer = functools.partial(nn.Conv, 4, (3, 3), strides=2, padding="CIRCULAR")
    weights = jax.tree.map(lambda each: integers(each.shape), jax.eval_shape(layer().init, jax.random.key(0), x))
    gradient, wanted = (
        jax.grad(lambda weights, x, each=each: (each.apply(weights, x) ** 2).sum(), (0, 1))
        for each in (layer(conv_general_dilated=ours), layer())
    )
    assert custom_calls(gradient, weights, x) == 3
    assert_same(jax.jit(gradient)(weights, x), jax.jit(wanted)(weights, x))
    made = nnx.Conv(3, 4, (3, 3), conv_general_dilated=ours, rngs=nnx.Rngs(0))
    assert custom_calls(lambda x: made(x), x) == 1


def test_a_program_split_over_devices_is_left_to_xla():
    program = """
import functools, jax, jax.numpy as jnp, haloconv.jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 2)
conv = functools.partial(haloconv.jax.conv_general_dilated, window_strides=(1,), padding="VALID", cpu=True)
mesh = jax.make_mesh((2,), ("batch",), (AxisType.Auto,))
x, w, split = jnp.ones((4, 2, 9)), jnp.ones((3, 2, 2)), NamedSharding(mesh, P("batch"))
by_hand = jax.shard_map(conv, mesh=mesh, in_specs=(P("batch"), P()), out_specs=P("batch"))
for each in jax.jit(conv, out_shardings=split), jax.jit(by_hand):
    assert "@haloconv(" not in each.lower(x, w).as_text() and (each(x, w) == 4).all()
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_the_function_for_arrays_points_here_under_jit():
    with pytest.raises(haloconv.InvalidArgumentError, match=r"haloconv\.jax\.conv_general_dilated"):
        jax.jit(haloconv.conv)(integers((1, 2, 5)), integers((2, 2, 3)))


@pytest.mark.skipif(not jax.__version__.startswith("0.10."), reason="later headers have other names")
def test_the_declared_interface_is_xlas():
    fields = {
        ("Extension", "Extension_Base"): "type next",
        ("Version", "Api_Version"): "major_version minor_version",
        ("Metadata", "Metadata"): "api_version traits",
        ("MetadataExtension", "Metadata_Extension"): "metadata",
        ("NewError", "Error_Create_Args"): "message errc",
        ("Query<void*>", "Stream_Get_Args"): "ctx answer=stream",
        ("Query<int>", "DeviceOrdinal_Get_Args"): "ctx answer=device_ordinal",
        ("Api", "Api"): "create_error=XLA_FFI_Error_Create get_stream=XLA_FFI_Stream_Get "
        "get_device=XLA_FFI_DeviceOrdinal_Get",
        ("Buffer", "Buffer"): "data dims",
        ("Buffers", "Args"): "size buffers=args",
        ("Buffers", "Rets"): "size buffers=rets",
        ("Text", "ByteSpan"): "ptr len",
        ("Attributes", "Attrs"): "size attrs",
        ("CallFrame", "CallFrame"): "extension_start api ctx args rets attrs",
    }
    claims = [
        f"offsetof({own}, {name.split('=')[0]}) == offsetof(XLA_FFI_{theirs}, {name.split('=')[-1]})"
        for (own, theirs), names in fields.items()
        for name in names.split()
    ]
    claims += ["kMajorVersion == XLA_FFI_API_MAJOR", "kMinorVersion <= XLA_FFI_API_MINOR"]
    claims += ["kMetadataExtension == XLA_FFI_Extension_Metadata", "kInternalError == XLA_FFI_Error_Code_INTERNAL"]
    source = '#include "xla/ffi.hpp"\n#include "xla/ffi/api/c_api.h"\nusing namespace haloconv::xla;\n'
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    command = [
        "c++",
        "-std=c++20",
        "-fsyntax-only",
        "-xc++",
        "-",
        f"-I{ROOT / 'src'}",
        "-isystem",
        jax.ffi.include_dir(),
    ]
    subprocess.run(command, input=source, text=True, check=True)
