import io
import struct

import numpy as np
import pytest

FILES = ["--input", "x.npy", "--weight", "w.npy", "--output", "y.npy"]


def integers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(np.float32)


def convolve(x, w, stride=1, pad=0, pad_end=None, dilation=1, groups=1):
    rank = x.ndim - 2
    stride, dilation, near, far = (
        np.broadcast_to(each, rank) for each in (stride, dilation, pad, pad if pad_end is None else pad_end)
    )
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(near, far, strict=True)])
    extent = (np.array(w.shape[2:]) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, tuple(extent), axis=tuple(range(2, x.ndim)))
    windows = windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    summed = ([1, *range(x.ndim, windows.ndim)], list(range(1, w.ndim)))
    pairs = zip(np.split(windows, groups, 1), np.split(w.astype(np.float64), groups), strict=True)
    return np.concatenate([np.moveaxis(np.tensordot(a, b, summed), -1, 1) for a, b in pairs], 1)


def adjoint(linear, shape, gradient):
    """The gradient of a linear function's argument, one element at a time."""
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([np.vdot(linear(unit), gradient) for unit in units]).reshape(shape)


@pytest.fixture
def conv(haloconv, tmp_path):
    def run(*flags, **arrays):
        for flag, array in arrays.items():
            np.save(tmp_path / f"{flag}.npy", array)
            flags += ("--" + flag.replace("_", "-"), f"{flag}.npy")
        haloconv("conv", *flags, "--output", "result.npy")
        return np.load(tmp_path / "result.npy")

    return run


@pytest.fixture
def files(tmp_path):
    x, w = integers(2, 4, 5, 6), integers(6, 4, 3, 2)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "w.npy", w)
    return x, w


@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize("size", [(9,), (7, 8), (5, 6, 7)])
def test_forward_with_every_flag(conv, device, layout, size):
    rank = len(size)
    x, w, bias = integers(2, 4, *size), integers(6, 2, *(2, 3, 2)[:rank]), integers(6)
    stride, pad_end = (2, 1, 3)[:rank], (0, 2, 1)[:rank]
    flags = ["--stride", "x".join(map(str, stride)), "--pad", 1, "--pad-end", ",".join(map(str, pad_end))]
    flags += ["--dilation", 2, "--groups", 2, "--layout", layout, "--device", device]
    expected = convolve(x, w, stride, 1, pad_end, 2, 2) + bias.reshape(-1, *[1] * rank)
    np.testing.assert_array_equal(conv(*flags, input=x, weight=w, bias=bias), expected)


def test_same_and_negative_padding(conv):
    x, w = integers(1, 1, 8), integers(1, 1, 4)
    np.testing.assert_array_equal(conv("--pad", "same", input=x, weight=w), convolve(x, w, pad=1, pad_end=2))
    np.testing.assert_array_equal(conv("--pad", -1, input=x, weight=w), convolve(x[..., 1:-1], w))


@pytest.mark.parametrize("layout", ["first", "last"])
def test_gradients_and_transposed_layers(conv, device, layout):
    x, w, dy = integers(2, 4, 6, 5), integers(6, 2, 3, 3), integers(2, 6, 3, 3)
    dx = adjoint(lambda unit: convolve(unit, w, 2, 1, groups=2), x.shape, dy)
    dw = adjoint(lambda unit: convolve(x, unit, 2, 1, groups=2), w.shape, dy)
    layer = ["--stride", 2, "--pad", 1, "--groups", 2, "--layout", layout, "--device", device]
    up = [*layer, "--transposed", "--output-pad", "1x0"]
    for result, expected in [
        (conv(*layer, "--pass", "data", "--input-size", "6x5", grad_output=dy, weight=w), dx),
        (conv(*layer, "--pass", "data", grad_output=dy, weight=w, input=x), dx),
        (conv(*layer, "--pass", "weight", "--filter-size", 3, grad_output=dy, input=x), dw),
        (conv(*layer, "--pass", "weight", grad_output=dy, input=x, weight=w), dw),
        (conv(*layer, "--pass", "bias", grad_output=dy), dy.sum((0, 2, 3))),
        (conv(*up, input=dy, weight=w), dx),
        (conv(*up, "--pass", "data", "--input-size", 3, grad_output=x, weight=w), convolve(x, w, 2, 1, groups=2)),
        (conv(*up, "--pass", "weight", "--filter-size", 3, grad_output=x, input=dy), dw),
    ]:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(("mode", "numpy_mode"), [("replicate", "edge"), ("reflect", "reflect"), ("circular", "wrap")])
def test_fusions_in_every_pass(conv, device, mode, numpy_mode):
    def layer(x, w):
        return convolve(np.pad(x.repeat(2, axis=3), [(0, 0), (0, 0), (2, 2), (1, 1)], numpy_mode), w)

    x, w, y = integers(2, 2, 4, 3), integers(3, 2, 3, 3), integers(2, 3, 6, 6)
    flags = ["--pad", "2x1", "--pad-mode", mode, "--upsample", "1x2", "--device", device]
    total = layer(x, w) + y
    result = conv(*flags, "--activation", "leaky_relu", "--slope", 0.5, input=x, weight=w, residual=y)
    np.testing.assert_array_equal(result, np.maximum(total, total / 2))
    dx, dw = (conv(*flags, "--pass", each, input=x, weight=w, grad_output=y) for each in ("data", "weight"))
    np.testing.assert_array_equal(dx, adjoint(lambda unit: layer(unit, w), x.shape, y))
    np.testing.assert_array_equal(dw, adjoint(lambda unit: layer(x, unit), w.shape, y))


def test_an_empty_batch(conv, device):
    x, w = integers(0, 2, 5), integers(3, 2, 2)
    assert conv("--device", device, input=x, weight=w).shape == (0, 3, 4)
    dw = conv("--device", device, "--pass", "weight", input=x, weight=w, grad_output=integers(0, 3, 4))
    np.testing.assert_array_equal(dw, np.zeros(w.shape))


@pytest.mark.parametrize(
    ("stored", "saved"),
    [(code, "f4") for code in ["?", "i1", "u1", ">i2", "<u2", ">f4"]]
    + [(code, "f8") for code in ["<i4", ">u4", ">i8", "<u8", ">f8"]]
    + [("<f2", "f2"), (">f2", "f2")],
)
@pytest.mark.parametrize(("order", "version"), [("C", (1, 0)), ("F", (2, 0)), ("F", (3, 0))])
def test_arrays_as_numpy_writes_them(haloconv, tmp_path, files, stored, saved, order, version):
    x, w = files
    x = (abs(x) * 80 if "u" in stored else x).astype(stored, order=order)
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    haloconv("conv", *FILES)
    y = np.load(tmp_path / "y.npy")
    assert y.dtype == saved
    np.testing.assert_array_equal(y, convolve(x, w))


def test_bf16_rounds_the_input_and_is_saved_as_float32(conv):
    x = np.array([[[1 + 2**-9, 1 + 2**-7, np.inf, np.nan]]])
    y = conv("--dtype", "bf16", input=x, weight=np.ones((1, 1, 1)))
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, [[[1, 1 + 2**-7, np.inf, np.nan]]])


def test_it_says_what_ran_and_what_was_rounded(haloconv, tmp_path, files):
    np.save(tmp_path / "w.npy", files[1].astype(np.float64))
    result = haloconv("conv", *FILES, "--device", "cpu", "--config", "scalar")
    assert "ran scalar in f32 on the CPU" in result.stderr
    assert "--weight w.npy is float64, and is rounded to f32" in result.stderr
    assert result.stdout == ""
    assert haloconv.json("conv", *FILES)["shape"] == [2, 6, 3, 5]


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def with_header(text):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode()


GOOD = saved(integers(2, 4, 5, 6))
BAD_FILES = {
    "it is empty": b"",
    "is not a .npy file": b"1,2,3\n4,5,6\n",
    "such as .npz": saved(integers(2), np.savez),
    "truncated within its header": GOOD[:40],
    "needs 960 bytes of data, and there are 959": GOOD[:-1],
    "version is 4.0": GOOD[:6] + b"\4" + GOOD[7:],
    "the element type is '<c8'": saved(np.zeros(3, np.complex64)),
    "the element type is '|O'": saved(np.array([None])),
    "the element type is a structure": saved(np.zeros(3, [("a", "f4")])),
    "must not be negative": with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"),
    "overflows 64 bits": with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**40}, {2**40})}}"),
    "needs 4398046511104 bytes": with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**40},)}}"),
    "the header is damaged": with_header("print(1)"),
    "has shape (5, 6): it must have batch, channels": saved(integers(5, 6)),
    "their ranks must agree": saved(integers(2, 4, 5)),
    "it must be (6, 3, 3, 2), for 3 input channels": saved(integers(2, 3, 5, 6)),
    "which overflows f16": saved(np.full((2, 4, 5, 6), 1e5)),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_and_the_output_untouched(haloconv, tmp_path, files, cause):
    (tmp_path / "x.npy").write_bytes(BAD_FILES[cause])
    (tmp_path / "y.npy").write_text("precious")
    message = haloconv.refusal("conv", *FILES, "--dtype", "f16")
    assert cause in message
    assert ".npy" in message
    assert (tmp_path / "y.npy").read_text() == "precious"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--stride 0", "stride is 0"),
        ("--stride 1x1x1", "one for each of the 2 spatial axes"),
        ("--dilation 9", "dilation"),
        ("--groups 0", "groups is 0"),
        ("--groups 3", "groups"),
        ("--pad 9223372036854775807", "overflow"),
        ("--pad 10000000", "of memory, but"),
        ("--output-pad 1", "output_pad"),
        ("--dtype int8", "dtype is 'int8'"),
        ("--bias x.npy", "--bias x.npy has shape (2, 4, 5, 6): it must be (6,)"),
        ("--residual x.npy", "--residual x.npy has shape (2, 4, 5, 6): it must be (2, 6, 3, 5)"),
        ("--pad 5 --pad-mode reflect", "pad is 5 along the height, with pad_mode=reflect"),
        ("--pad-mode reflect/zeros/zeros", "pad_mode is 'reflect/zeros/zeros'"),
        ("--upsample 2x2x2", "upsample is '2x2x2'"),
        ("--slope 0.1", "only leaky_relu has a slope"),
        ("--pass data --grad-output x.npy --activation relu", "--activation is 'relu': --pass data has no use"),
        ("--bias absent.npy", "absent.npy: cannot be read"),
        ("--pass data", "--grad-output is missing"),
        ("--pass weight --grad-output x.npy", "it must be (2, 6, 3, 5), like the layer's output"),
        ("--grad-output x.npy", "--pass forward has no use for it"),
        ("--pass backward", "--pass is 'backward'"),
    ],
)
def test_bad_flags_are_refused(haloconv, tmp_path, files, flags, cause):
    assert cause in haloconv.refusal("conv", *FILES, *flags.split())
    assert not (tmp_path / "y.npy").exists()


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(haloconv, tmp_path, files):
    resource = pytest.importorskip("resource")
    (tmp_path / "y.npy").write_text("precious")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    result = haloconv("conv", *FILES, "--device", "cpu", status=3, preexec_fn=limit_file_size)
    assert "y.npy: cannot be written" in result.stderr
    assert (tmp_path / "y.npy").read_text() == "precious"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["w.npy", "x.npy", "y.npy"]
    assert "absent/y.npy: cannot be written" in haloconv.refusal("conv", *FILES[:-1], "absent/y.npy")


@pytest.mark.linux
def test_output_through_a_link_or_a_pipe(haloconv, tmp_path, files):
    (tmp_path / "old.npy").touch()
    (tmp_path / "y.npy").symlink_to("old.npy")
    piped, dashed = (haloconv("conv", *FILES[:-1], name, text=False).stdout for name in ("/dev/stdout", "-"))
    haloconv("conv", *FILES)
    assert (tmp_path / "y.npy").is_symlink()
    assert (tmp_path / "old.npy").read_bytes() == piped == saved(convolve(*files).astype(np.float32, order="C"))
    assert dashed == piped
    assert not (tmp_path / "-").exists()
    assert "--json needs standard output" in haloconv.refusal("conv", *FILES[:-1], "-", "--json")


@pytest.mark.parametrize("output", ["x.npy", "./w.npy", pytest.param("soft.npy", marks=pytest.mark.linux), "hard.npy"])
def test_no_input_is_overwritten(haloconv, tmp_path, files, output):
    (tmp_path / "soft.npy").symlink_to("x.npy")
    (tmp_path / "hard.npy").hardlink_to(tmp_path / "w.npy")
    before = (tmp_path / output).read_bytes()
    assert "it is also an input" in haloconv.refusal("conv", *FILES[:-1], output)
    assert (tmp_path / output).read_bytes() == before


@pytest.mark.parametrize(("integer", "floating", "large"), [("u2", "f2", 2049), ("i4", "f4", 2**24 + 1)])
def test_integers_are_promoted_as_numpy_does(conv, integer, floating, large):
    counts, difference = np.array([[[large, large + 2]]], integer), np.array([[[-1, 1]]], floating)
    for y in conv(input=counts, weight=difference), conv(input=difference, weight=counts):
        np.testing.assert_array_equal(y, np.array([[[2]]], np.result_type(integer, floating)), strict=True)
    assert conv(input=difference, weight=difference, bias=counts[0, 0, :1]).item() == large + 2


def test_nvidias_ban_on_tf32_is_obeyed(haloconv, files):
    ban = {"NVIDIA_TF32_OVERRIDE": "0"}
    assert "dtype=f32" in haloconv.json("conv", *FILES, "--dtype", "tf32", env=ban)["problem"]
    rows = haloconv.json("explain", "c=32 k=32 input=32x32 filter=3 dtype=tf32", "--arch", "sm_90", env=ban)
    assert [row["tensor_cores"] for row in rows] == [False] * 3
