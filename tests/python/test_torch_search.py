"""torch.backends.cudnn.benchmark times a few kernels."""

import contextlib

import pytest
import torch

import haloconv.torch
from haloconv import _abi, _plans
from haloconv.torch import _override, _search
from torch_support import assert_exact, needs_gpu, results_of, small_network, true_results


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("HALOCONV_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    _override._routes.clear()
    yield tmp_path / "tuning-v1"
    _override._routes.clear()
    _plans.fastest_plan_for.cache_clear()


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    monkeypatch.setattr(_search, "_can_time_on", lambda device: True)


def run_a_network(device="cpu"):
    # Not under everything_handled(), whose NaN fill asks for deterministic algorithms.
    model, x = small_network(device)
    with haloconv.torch.enable(fallback=False, cpu=True):
        results = results_of(model, x)
    assert_exact(results, true_results(model, x))


def test_each_pass_times_four_kernels_at_most(store, device, request):
    if device == "cpu":
        request.getfixturevalue("cpu_as_gpu")
    run_a_network(device)
    timed = [len(entry.read_text().splitlines()) - 4 for entry in store.iterdir()]
    assert (len(timed), max(timed)) == (11, 4)


@pytest.mark.parametrize(("flag", "value"), [("benchmark", False), ("deterministic", True)])
def test_nothing_is_timed_unless_it_is_asked_for(store, cpu_as_gpu, monkeypatch, flag, value):
    monkeypatch.setattr(torch.backends.cudnn, flag, value)
    run_a_network()
    assert not store.exists()


def test_a_search_that_lacks_memory_is_skipped(cpu_as_gpu, monkeypatch):
    searches = []

    def lacking(*arguments):
        searches.append(arguments)
        raise _abi.OutOfMemoryError

    monkeypatch.setattr(_search, "fastest_plan_for", lacking)
    run_a_network()
    assert searches


@pytest.mark.parametrize("capturing", [False, True])
def test_only_a_gpu_that_is_not_capturing_is_timed(monkeypatch, capturing):
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing)
    assert _search._can_time_on(_plans.Device(0)) is not capturing
    assert not _search._can_time_on(_plans.Device(_abi.CPU))


@needs_gpu
def test_a_first_call_under_graph_capture_is_not_timed(store):
    model, x = small_network("cuda")
    graph = torch.cuda.CUDAGraph()
    with haloconv.torch.enable(fallback=False, cpu=True), torch.cuda.graph(graph):
        results = results_of(model, x)
    graph.replay()
    assert_exact(results, true_results(model, x))
    assert not store.exists()


def test_plans_made_ahead_are_chosen_in_the_callers_order(monkeypatch):
    chosen = []
    monkeypatch.setattr(_plans, "kernel_for", lambda problem, device: chosen.append(problem))
    monkeypatch.setattr(_plans, "plan_for", lambda problem, device: problem in chosen)
    futures = [_plans.plan_ahead(size, _plans.Device(_abi.CPU)) for size in range(50)]
    assert chosen == list(range(50))
    assert all(future.result() for future in futures)
