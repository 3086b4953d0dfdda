"""torch.backends.cudnn.benchmark and prepare time a few kernels, and race the best against PyTorch's."""

import pytest
import torch

import haloconv.torch
from haloconv.torch._report import tallies
from torch_support import assert_exact, enabled, forget_routes, needs_gpu, results_of, small_network, true_results


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("HALOCONV_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    forget_routes()
    yield tmp_path / "tuning-v1"
    forget_routes()


def run_a_network(device="cpu", **settings):
    # Not under everything_handled(), whose NaN fill asks for deterministic algorithms.
    model, x = small_network(device)
    with enabled(everything=True, **settings):
        results = results_of(model, x)
    assert_exact(results, true_results(model, x))


def races(store):
    """Whether the library won, for each race that is stored."""
    entries = [entry.read_text().splitlines()[3:5] for entry in store.parent.glob("races/*/*")]
    times = [{name: float(time) for time, name in map(str.split, lines)} for lines in entries]
    return [1.02 * each["haloconv"] <= each["pytorch"] for each in times]


def convolutions():
    return [tally for tally in tallies() if tally.calls and "filter=" in tally.layer]


def test_each_pass_times_four_kernels_at_most(store, device):
    run_a_network(device, fallback=False)
    timed = [len(entry.read_text().splitlines()) - 4 for entry in store.iterdir()]
    assert (len(timed), max(timed), races(store)) == (11, 4, [])


def test_the_winner_of_each_race_runs_now_and_later(store, device, monkeypatch):
    run_a_network(device)
    first = convolutions()
    assert len(races(store)) == 11
    assert sum(races(store)) == sum(bool(tally.kernel) for tally in first)

    forget_routes()
    haloconv.torch.reset_stats()
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    run_a_network(device)
    assert convolutions() == first


@pytest.mark.parametrize(("training", "passes"), [(True, 11), (False, 3)])
def test_prepare_races_every_pass_and_moves_no_generator(store, device, monkeypatch, training, passes):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    model, x = small_network(device)
    generators = torch.cuda if device == "cuda" else torch
    before = generators.get_rng_state()
    with enabled(everything=True), torch.set_grad_enabled(training):
        haloconv.torch.prepare(model, x)
    assert len(races(store)) == passes
    assert torch.equal(generators.get_rng_state(), before)


@pytest.mark.parametrize(("flag", "value"), [("benchmark", False), ("deterministic", True)])
def test_nothing_is_timed_unless_it_is_asked_for(store, monkeypatch, flag, value):
    monkeypatch.setattr(torch.backends.cudnn, flag, value)
    run_a_network()
    assert not any(store.parent.iterdir())


def test_the_cpu_is_not_timed(store):
    model, x = small_network()
    with haloconv.torch.enable(cpu=True):
        results_of(model, x)
    assert not any(store.parent.iterdir())


@needs_gpu
def test_a_first_call_under_graph_capture_is_not_timed(store):
    model, x = small_network("cuda")
    graph = torch.cuda.CUDAGraph()
    with haloconv.torch.enable(fallback=False, cpu=True), torch.cuda.graph(graph):
        results = results_of(model, x)
    graph.replay()
    assert_exact(results, true_results(model, x))
    assert not store.exists()
