"""haloconv.conv, on NumPy and DLPack arrays."""

import ctypes
import re
import signal
import subprocess
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import haloconv
from haloconv import _abi, _plans
from haloconv._problem import alignment, forward_problem
from torch_support import ROOT, integers, needs_gpu, python


def array(*shape, dtype=np.float32):
    return integers(*shape).numpy().astype(dtype)


def by_pytorch(x, w, bias=None, transposed=False, **options):
    function = getattr(F, f"conv{'_transpose' * transposed}{x.ndim - 2}d")
    return function(
        *(a if a is None else torch.tensor(np.array(a, np.float64)) for a in (x, w, bias)), **options
    ).numpy()


class OnlyDLPack:
    def __init__(self, wrapped):
        self.__dlpack__, self.__dlpack_device__ = wrapped.__dlpack__, wrapped.__dlpack_device__


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("x", "w", "k", "options"),
    [
        ((2, 3, 9), (4, 3, 3), 4, {"stride": 2, "padding": 1}),
        ((1, 4, 7, 8), (6, 2, 2, 3), 6, {"groups": 2, "dilation": (2, 1), "padding": [1]}),
        ((1, 2, 4, 5, 6), (3, 2, 2, 3, 4), 3, {"padding": "same"}),
        ((1, 2, 4, 5, 6), (3, 2, 2, 3, 4), 3, {"padding": "valid"}),
        ((2, 4, 3, 4), (4, 3, 3, 3), 6, {"transposed": True, "stride": 2, "output_padding": (1, 0), "groups": 2}),
        ((0, 2, 5), (3, 2, 3), 3, {}),
    ],
)
def test_equals_pytorch(x, w, k, options, dtype):
    x, w, bias = array(*x, dtype=dtype), array(*w, dtype=dtype), array(k, dtype=dtype)
    y = haloconv.conv(x, w, bias, **options)
    np.testing.assert_array_equal(y, by_pytorch(x, w, bias, **options).astype(dtype), strict=True)


def test_pad_modes_and_activation():
    x, w = array(2, 3, 4, 5), array(4, 3, 3, 3)
    y = haloconv.conv(x, w, padding="same", pad_mode=("reflect", "circular"), activation="leaky_relu", slope=0.5)
    padded = np.pad(np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)], "reflect"), [(0, 0)] * 3 + [(1, 1)], "wrap")
    sums = by_pytorch(padded, w)
    np.testing.assert_array_equal(y, np.where(sums < 0, sums / 2, sums))


def misaligned(a):
    return np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        np.flip,
        misaligned,
        lambda a: a.astype(">f4"),
        lambda a: np.repeat(a, 2, -1)[..., ::2],
        lambda a: np.broadcast_to(a[..., :1], a.shape),
        lambda a: np.concatenate([[0], a.ravel()], dtype=a.dtype)[1:].reshape(a.shape),
        lambda a: a.astype(np.int8),
        lambda a: a.tolist(),
    ],
)
def test_takes_any_numpy_array(arrange):
    arrays = [arrange(a) for a in (array(2, 3, 5, 6), array(4, 3, 2, 3), array(4))]
    np.testing.assert_array_equal(haloconv.conv(*arrays), by_pytorch(*map(np.asarray, arrays)))


@pytest.mark.parametrize("floating", ["f2", "f4", ">f4", "f8"])
@pytest.mark.parametrize("integer", ["?", "u1", "i1", "u2", ">i2", "i4", "u8"])
def test_integers_are_promoted_as_numpy_does(integer, floating):
    top = 1 if integer == "?" else min(np.iinfo(np.dtype(integer).type).max, 2**52 + 1)
    counts, difference = np.array([[[top - 1, top]]], integer), np.array([[[-1, 1]]], floating)
    for y in haloconv.conv(counts, difference), haloconv.conv(difference, counts):
        np.testing.assert_array_equal(y, np.ones((1, 1, 1), np.result_type(integer, floating)), strict=True)


def test_a_list_takes_the_type_of_the_arrays_unless_that_changes_a_whole_number():
    difference = np.array([[[-1, 1]]], np.float16)
    assert haloconv.conv([[[0.1, 7]]], difference).dtype == np.float16
    assert haloconv.conv([[[2049, 2051, 100_001]]], difference).tolist() == [[[2, 97_950]]]


def test_ctrl_c_ends_a_long_call_but_a_signal_that_is_handled_does_not():
    def call_under(handler, x, w):
        before = signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3 if handler is signal.default_int_handler else 0.005)
        try:
            return haloconv.conv(x, w)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)

    x, w, start = np.ones((1, 64, 400_000), np.float32), np.ones((64, 64, 4001), np.float32), time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        call_under(signal.default_int_handler, x, w)  # 13 TFLOP.
    assert time.monotonic() - start < 10
    assert (call_under(lambda *_: None, x[..., :4100], w) == 64 * 4001).all()


def test_channels_last_stays_so():
    x, w = np.moveaxis(array(2, 5, 6, 3), -1, 1), array(4, 3, 3, 3)
    y = haloconv.conv(x, w)
    assert np.moveaxis(y, 1, -1).flags.c_contiguous
    np.testing.assert_array_equal(y, by_pytorch(x, w))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_dlpack_arrays_come_back_as_their_own_kind(device, dtype):
    x, w, bias = integers(2, 4, 6, 7)[:, 1:], integers(4, 3, 3, 3), integers(8)[::2]
    y = haloconv.conv(*(torch.stack([t, t], -1).to(device, dtype)[..., 1] for t in (x, w, bias)), padding=1)
    torch.testing.assert_close(y, F.conv2d(x, w, bias, padding=1).to(device, dtype), rtol=0, atol=0)


def test_needs_nothing_but_dlpack():
    arrays = array(1, 2, 6)[..., ::-1], array(3, 2, 3), array(6)[::2]
    np.testing.assert_array_equal(haloconv.conv(*map(OnlyDLPack, arrays)), by_pytorch(*arrays))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy exports only DLPack 0")
def test_takes_read_only_arrays_through_dlpack():
    x, w = np.broadcast_to(array(1, 2, 6), (3, 2, 6)), array(3, 2, 3)
    np.testing.assert_array_equal(haloconv.conv(OnlyDLPack(x), w), by_pytorch(x, w))


def test_takes_a_producer_that_is_older_than_dlpack_1():
    x, w = array(1, 2, 6), array(3, 2, 3)
    old = OnlyDLPack(w)
    old.__dlpack__ = lambda stream=None: w.__dlpack__()
    np.testing.assert_array_equal(haloconv.conv(x, old), by_pytorch(x, w))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_takes_tensors_on_a_gpu_that_is_not_current():
    x, w = integers(1, 2, 6), integers(3, 2, 3)
    assert torch.equal(haloconv.conv(x.to("cuda:1"), w.to("cuda:1")).cpu(), F.conv1d(x, w))
    assert torch.cuda.current_device() == 0


@needs_gpu
def test_waits_for_a_side_stream():
    x, w = integers(2, 16, 8, 8, 8), integers(16, 16, 3, 3, 3)
    late, w_there = torch.zeros_like(x, device="cuda"), w.cuda()
    haloconv.conv(late, w_there)
    with torch.cuda.stream(torch.cuda.Stream()):
        x_there = x.cuda()
        torch.cuda._sleep(100_000_000)
        y = haloconv.conv(late.copy_(x_there), w_there).cpu()
    assert torch.equal(y, F.conv3d(x, w))


@needs_gpu
@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_other_gpu_libraries(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    x, w = array(2, 3, 8, 9), array(4, 3, 3, 3)
    y = haloconv.conv(module.asarray(x), module.asarray(w))
    assert isinstance(y, module.ndarray)
    np.testing.assert_array_equal(y.tolist(), by_pytorch(x, w))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": array(3, 8)}, "x has shape (3, 8)"),
        ({"w": array(4, 3, 3, 3)}, "w has shape (4, 3, 3, 3), but must have 3 axes"),
        ({"w": array(4, 2, 3)}, "x has 3 channels"),
        ({"w": array(4, 3, 3, dtype=np.float64)}, "w is f64 on the CPU, but must be f32"),
        ({"w": array(4, 3, 9)}, "filter"),
        ({"x": array(1, 3, 8, dtype=np.complex64)}, "x has type complex64"),
        ({"x": torch.ones(1, 3, 8, dtype=torch.int32)}, "x has type torch.int32"),
        ({"x": torch.ones(1, 3, 8, requires_grad=True)}, "detach"),
        ({"x": torch.ones(1, 3, 8, dtype=torch.cfloat).conj().imag}, "resolve_neg"),
        ({"x": np.ma.zeros((1, 3, 8))}, "x is a masked array"),
        ({"x": "volume.npy"}, "x is a str"),
        ({"bias": array(3)}, "bias has shape (3,), but must be (4,)"),
        ({"stride": 0}, "stride"),
        ({"stride": 1.5}, "stride has 1.5"),
        ({"stride": (1, 1)}, "stride is (1, 1)"),
        ({"stride": 2**64 + 1}, f"stride is {2**64 + 1}"),
        ({"groups": 0}, "groups is 0"),
        ({"padding": "full"}, "padding is 'full'"),
        ({"padding": "same", "stride": 2}, "stride of 1"),
        ({"output_padding": 1}, "output_pad"),
        ({"math": "quick"}, "math is 'quick'"),
    ],
)
def test_refuses_by_name(changes, message):
    with pytest.raises(haloconv.InvalidArgumentError, match=re.escape(message)):
        haloconv.conv(**{"x": array(1, 3, 8), "w": array(4, 3, 3), **changes})


def test_works_without_pytorch():
    code = "import sys; sys.modules['torch'] = None; import haloconv; print(haloconv.conv([[[1, 2, 3]]], [[[1, 10]]]))"
    assert python("-c", code).stdout == "[[[21. 32.]]]\n"


def test_structures_match_the_header(tmp_path):
    checks = [f"sizeof(haloconv_arguments) == {_abi.ARGUMENTS.size}"]
    for structure in (_abi.Problem, _abi.Options):
        name = structure.__name__.lower()
        checks.append(f"sizeof(haloconv_{name}) == {ctypes.sizeof(structure)}")
        for field, _ in structure._fields_:
            checks.append(f"offsetof(haloconv_{name}, {field.rstrip('_')}) == {getattr(structure, field).offset}")
    source = tmp_path / "sizes.c"
    source.write_text("#include <haloconv/haloconv.h>\n" + "".join(f'_Static_assert({c}, "");\n' for c in checks))
    subprocess.run(["cc", "-fsyntax-only", "-I", ROOT / "include", source], check=True)


def test_a_problem_is_described_as_its_plan_is_without_compiling(device):
    problem = forward_problem((1, 5, 6, 7), (3, 5, 2, 5), None, 1, 0, 1, False, 0, 1)
    where = _plans.Device(0 if device == "cuda" else _abi.CPU)
    compiled = _abi.library().haloconv_compile_count()
    kernel = _plans.kernel_for(problem, where)
    assert _abi.library().haloconv_compile_count() == compiled
    assert kernel == _plans.plan_for(problem, where).kernel


def test_alignment():
    assert [alignment(*addresses) for addresses in [(0,), (256, 48), (256, 50), (8, 4)]] == [16, 16, 2, 4]
