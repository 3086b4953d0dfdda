"""enable, disable, and what happens to the calls that the library does not take."""

import io
import itertools
import re
import warnings

import pytest
import torch
import torch.nn.functional as F

import haloconv
import haloconv.torch
from haloconv import _abi, _plans
from haloconv.torch import _layer, _override, _routes
from torch_support import assert_exact, integers, results_of, small_network, true_results


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(_override, "_routes", type(_override._routes)())
    monkeypatch.setattr(_routes, "_warned", set())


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


def test_math_reaches_the_library_and_is_checked():
    with haloconv.torch.enable(math="fast", cpu=True):
        assert is_taken()
    assert [route.problems["f"].math for route in _override._routes.values()] == ["fast"]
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
def test_any_passes_may_be_left_to_pytorch(left, monkeypatch):
    monkeypatch.setattr(_routes.Route, "_reason", lambda _, pass_: "slower" if pass_ in left else None)
    model, x = small_network()
    expected = true_results(model, x)
    with haloconv.torch.enable(cpu=True):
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
    assert re.fullmatch(r"n=2 c=2 k=4 input=4x4x6 filter=3x3x3 pad=1 dtype=f32 layout=first +forward +\S+ +2", lines[1])
    assert re.fullmatch(r" +weight gradient +\S+ +1", lines[2])
    assert lines[-1].startswith("14 handled, 0 passed on")


def lose_the_library(monkeypatch):
    monkeypatch.setenv("HALOCONV_LIBRARY", "/absent/libhaloconv.so")
    monkeypatch.setattr(_abi, "library", _abi.library.__wrapped__)


def lose_the_gpu(monkeypatch):
    monkeypatch.setattr(_layer, "Device", lambda *_: _plans.Device(4095))


def age_pytorch(monkeypatch):
    monkeypatch.delattr(torch.library, "get_kernel")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lose_the_library, "/absent/libhaloconv.so"), (lose_the_gpu, "driver|4095"), (age_pytorch, r"2\.9 or later")],
)
def test_a_machine_that_lacks_something_warns_once_and_the_model_runs(damage, cause, monkeypatch):
    model, x = small_network()
    expected = true_results(model, x)
    damage(monkeypatch)
    with pytest.warns(RuntimeWarning, match=f"(?s)PyTorch keeps its convolutions.*({cause})") as caught:
        for _ in range(2):
            with haloconv.torch.enable(cpu=True):
                haloconv.torch.prepare(model, x)
                assert_exact(results_of(model, x), expected)
    assert len(caught) == 1
    assert counts()[0] == 0
    with pytest.raises(haloconv.UnavailableError), haloconv.torch.enable(cpu=True, fallback=False):
        model(x)
