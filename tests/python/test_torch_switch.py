"""enable, disable, and what happens to the calls that the library does not take."""

import io
import itertools
import re
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F

import haloconv
import haloconv.torch
from torch_support import assert_exact, enabled, integers, needs_gpu, python, results_of, small_network, true_results


def counts():
    return haloconv.torch.stats()["handled"], haloconv.torch.stats()["passed_on"]


def is_taken():
    before = counts()
    assert F.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 3)).item() == 3
    return counts() != before


def report():
    haloconv.torch.report(text := io.StringIO())
    return text.getvalue()


def test_switching_is_silent_and_nests():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not is_taken()
        haloconv.torch.enable()
        assert not is_taken()
        with haloconv.torch.enable(cpu=True):
            assert is_taken()
            with pytest.raises(KeyError), haloconv.torch.enable(math="fast"):
                assert not is_taken()
                raise KeyError
            assert is_taken()
        assert not is_taken()
        haloconv.torch.enable(cpu=True)
        haloconv.torch.enable(cpu=True)
        assert is_taken()
        haloconv.torch.disable()
        haloconv.torch.disable()
        assert not is_taken()


def test_backward_may_come_after_disable():
    model, x = small_network()
    expected = true_results(model, x)
    assert_exact(results_of(model, x, haloconv_only_forward(model)), expected)
    assert counts() == (3, 0)


def haloconv_only_forward(model):
    def run(x):
        with haloconv.torch.enable(cpu=True):
            return model(x)

    return run


def test_the_compilers_dispatcher_survives_the_switch():
    program = """
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch_support import *

for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
    model, x = small_network(device)
    model.append(torch.nn.ZeroPad3d(1))
    truth = true_results(model, x)
    for settings in (Settings(cpu=True, everything=True), None) * 2:
        with switch(settings), enable_python_dispatcher():
            assert_exact(results_of(model, x), truth)
"""
    python("-c", program)


def test_math_reaches_the_library_and_is_checked():
    with haloconv.torch.enable(math="fast", cpu=True):
        assert is_taken()
    assert "math=fast" in report()
    with pytest.raises(ValueError, match="math is 'quick'"):
        haloconv.torch.enable(math="quick")


def test_a_type_that_the_library_lacks():
    x, w = integers(1, 2, 5, dtype=torch.long), integers(3, 2, 2, dtype=torch.long)
    expected = F.conv1d(x, w)
    with haloconv.torch.enable(cpu=True):
        assert torch.equal(F.conv1d(x, w), expected)
    assert counts() == (0, 1)
    assert re.search(r"forward +PyTorch +1 +haloconv has no kernels for torch.int64", report())
    with (
        haloconv.torch.enable(cpu=True, fallback=False),
        pytest.raises(haloconv.Error, match=r"fallback is off.*int64"),
    ):
        F.conv1d(x, w)


@pytest.mark.parametrize("left", ["".join(c) for n in (1, 2, 3) for c in itertools.combinations("fdwb", n)])
def test_any_passes_may_be_left_to_pytorch(left):
    model, x = small_network()
    expected = true_results(model, x)
    with enabled(passes_to_leave=left):
        assert_exact(results_of(model, x), expected)
    passed_on = sum(2 if pass_ == "d" else 3 for pass_ in left)
    assert counts() == (11 - passed_on, passed_on)


def test_report_has_a_row_for_each_pass_of_each_layer():
    model, x = small_network()
    with haloconv.torch.enable(cpu=True):
        results_of(model, x)
        model(x)
    lines = report().splitlines()
    assert len(lines) == 1 + 11 + 1
    assert re.fullmatch(
        r"n=2 c=2 k=4 input=4x4x6 filter=3x3x3 stride=1 pad=1 dtype=f32 layout=first +forward +\S+ +2", lines[1]
    )
    assert re.fullmatch(r" +weight gradient +\S+ +1", lines[2])
    assert lines[-1].startswith("14 handled, 0 passed on")


def test_report_says_when_fast_math_is_far_faster():
    x, w = torch.randn(1, 1, 40000), torch.randn(1, 1, 8000)
    with haloconv.torch.enable(cpu=True):
        strict = torch.conv1d(x, w)
    assert "forward: fast math would be about" in report()
    haloconv.torch.reset_stats()
    with haloconv.torch.enable(cpu=True, math="fast"):
        torch.testing.assert_close(torch.conv1d(x, w), strict, rtol=0, atol=1e-3)
    assert " fft " in report()
    assert "would be" not in report()


LACKING = """
import pytest, torch
{damage}
import haloconv.torch
from torch_support import *
model, x = small_network()
expected = true_results(model, x)
with pytest.warns(RuntimeWarning, match="(?s)PyTorch keeps its work.*({cause})") as caught:
    for _ in range(2):
        with haloconv.torch.enable(cpu=True):
            haloconv.torch.prepare(model, x, progress=False)
            assert_exact(results_of(model, x), expected)
assert len(caught) == 1
assert haloconv.torch.stats()["handled"] == 0
with pytest.raises(haloconv.UnavailableError):
    haloconv.torch.enable(cpu=True, fallback=False)
with pytest.raises(haloconv.UnavailableError):
    haloconv.torch.norm(x, "instance")
"""


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("import os; os.environ['HALOCONV_LIBRARY'] = '/absent/libhaloconv.so'", "absent.libhaloconv.so"),
        ("del torch.library.get_kernel", "lacks torch.library.get_kernel"),
        ("import _ctypes; torch._C.__file__ = _ctypes.__file__", "lacks aoti_torch_"),
    ],
    ids=["library", "Python name", "C function"],
)
def test_a_machine_that_lacks_something_warns_once_and_the_model_runs(damage, cause):
    python("-c", LACKING.format(damage=damage, cause=cause))


@needs_gpu
def test_a_machine_with_no_nvrtc_warns_once_and_the_model_runs(tmp_path):
    script = """
import pytest, haloconv.torch
from torch_support import *
model, x = small_network("cuda")
expected = true_results(model, x)
with pytest.warns(RuntimeWarning, match="PyTorch keeps its work") as caught, haloconv.torch.enable():
    assert_exact(results_of(model, x), expected)
assert (len(caught), haloconv.torch.stats()["handled"]) == (1, 0)
with pytest.raises(haloconv.UnavailableError), haloconv.torch.enable(fallback=False):
    model(x)
"""
    python("-c", script, HALOCONV_NVRTC="/absent/libnvrtc.so", HALOCONV_CACHE_DIR=str(tmp_path))


def test_it_says_when_it_took_little_or_nothing():
    start = "import torch, haloconv.torch; x = torch.ones(1, 1, 3, dtype=torch.long); "
    assert "took nothing" in python("-c", start + "haloconv.torch.enable(); torch.conv1d(x, x)").stderr
    script = start + "haloconv.torch.enable(cpu=True); [torch.conv1d(x, x) for _ in range(2100)]"
    said = [line for line in python("-c", script).stderr.splitlines() if "haloconv took" in line]
    assert len(said) == 1
    assert "took 0 of 2000 calls" in said[0]
    assert "no kernels for torch.int64" in said[0]


def test_a_call_runs_no_python():
    x, w = (torch.ones(2, 2, 3, requires_grad=True) for _ in range(2))
    frames = []
    for left in ("", "fdw"):
        with enabled(passes_to_leave=left):
            sys.setprofile(lambda frame, *_: frames.append(frame.f_code.co_filename))
            torch.group_norm(torch.conv1d(x, w), 1).sum().backward()
            sys.setprofile(None)
    assert counts() == (7, 3)
    assert not [name for name in frames if "/haloconv/torch/" in name]
