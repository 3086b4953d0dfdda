"""The rest of PyTorch keeps working around the override."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import haloconv.torch
from haloconv.torch import _report
from torch_support import (
    assert_exact,
    everything_handled,
    forget_routes,
    integers,
    needs_gpu,
    python,
    results_of,
    small_network,
    true_results,
    with_integer_parameters,
)

LAYOUTS = [torch.contiguous_format, torch.channels_last_3d]


def kernels_run():
    return {(tally.layer, tally.pass_) for tally in _report.tallies() if tally.calls and tally.kernel}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_is_exact_in_both_memory_formats(device, layout):
    model, x = small_network(device)
    model, x, expected = model.to(memory_format=layout), x.to(memory_format=layout), true_results(model, x)
    theirs = model(x)
    with everything_handled(passes=11):
        results = results_of(model, x)
    assert_exact(results, expected)
    assert results[0].stride() == theirs.stride()


def test_subclasses_of_modules_and_of_tensors(device):
    class Causal(nn.Conv3d):
        def forward(self, x):
            return super().forward(F.pad(x, (0, 0, 0, 0, 2, 0)))

    class Annotated(torch.Tensor):
        pass

    model = with_integer_parameters(Causal(2, 3, 3, padding=(0, 1, 1), padding_mode="replicate")).to(device)
    x = integers(1, 2, 3, 4, 5, device=device)
    expected = true_results(model, x)
    with everything_handled(passes=3):
        results = results_of(model, x.as_subclass(Annotated))
    assert isinstance(results[0], Annotated)
    assert_exact([result.as_subclass(torch.Tensor) for result in results], expected)


def test_autocast(device):
    model, x = small_network(device)
    expected = true_results(model, x)
    with everything_handled(passes=11), torch.autocast(device, torch.half):
        results = results_of(model, x)
    assert results[0].dtype == torch.half
    assert all("dtype=f16" in layer for layer, _ in kernels_run())
    assert_exact([result.half() for result in results], expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(device, reentrant):
    model, x = small_network(device)
    expected = true_results(model, x)
    with everything_handled():
        results = results_of(model, x.requires_grad_(), lambda x: checkpoint(model, x, use_reentrant=reentrant))
    assert_exact(results, expected)


def test_inference_mode_and_per_sample_gradients(device):
    model, x = small_network(device)
    expected = [true_results(model, sample[None])[:2] for sample in x]

    def loss(weight, sample):
        return torch.func.functional_call(model, {"0.weight": weight}, sample[None]).sum()

    with everything_handled():
        gradients = torch.vmap(torch.func.grad(loss), (None, 0))(model[0].weight.detach(), x)
        with torch.inference_mode():
            outputs = model(x)
    for y, gradient, values in zip(outputs, gradients, expected, strict=True):
        assert_exact([y[None], gradient.detach()], values)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.linux
def test_a_compiled_model(device):
    model, x = small_network(device)
    model, expected = model.to(memory_format=torch.channels_last_3d), true_results(model, x)
    compiled = torch.compile(model, fullgraph=True)
    with haloconv.torch.enable(fallback=False, cpu=True):
        assert_exact(results_of(model, x, compiled), expected)
    assert sum(pass_ != "bias gradient" for _, pass_ in kernels_run()) == 8


@pytest.mark.linux  # On Windows, Dynamo traces what is disabled with recursive=False.
def test_dynamo_does_not_trace_the_override():
    graphs = []
    conv, x = with_integer_parameters(nn.Conv1d(2, 2, 3)), integers(1, 2, 6)
    expected = conv(x) + 1

    def backend(graph, _):
        graphs.append([node.target for node in graph.graph.nodes if node.op == "call_function"])
        return graph

    @torch.compiler.disable(recursive=False)
    def untraced(x):
        return F.conv1d(x, conv.weight, conv.bias)

    with everything_handled(passes=1), torch.no_grad():
        assert_exact([torch.compile(lambda x: untraced(x) + 1, backend=backend)(x)], [expected])
    assert len(graphs) == 1


def test_several_threads(device):
    model, x = small_network(device)
    jobs = [(copy.deepcopy(model), integers(1 + index % 3, *x.shape[1:], device=device)) for index in range(12)]
    expected = [true_results(*job) for job in jobs]
    with everything_handled(passes=11 * len(jobs)), ThreadPoolExecutor(4) as pool:
        for results, values in zip(pool.map(lambda job: results_of(*job), jobs), expected, strict=True):
            assert_exact(results, values)


class Convolved(torch.utils.data.Dataset):
    def __init__(self, x, w):
        self.x, self.w = x, w

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        before = haloconv.torch.stats()["handled"]
        return F.conv3d(self.x[index], self.w), haloconv.torch.stats()["handled"] - before


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
@pytest.mark.linux
def test_data_loader_workers_after_fork(device):
    model, batch = small_network(device)
    x, w = integers(4, 8, 12, 12, 12), integers(8, 8, 3, 3, 3)
    expected = F.conv3d(x, w)
    loader = torch.utils.data.DataLoader(Convolved(x, w), 2, num_workers=2, multiprocessing_context="fork", timeout=60)
    with everything_handled():
        model(batch)  # On a GPU this leaves threads compiling.
        outputs, handled = zip(*loader, strict=True)
    assert torch.equal(torch.cat(outputs), expected)
    assert torch.cat(handled).tolist() == [1] * 4


def test_the_same_call_gives_the_same_bits(device):
    model = nn.Conv3d(16, 16, 3, padding=1).to(device, torch.half, memory_format=torch.channels_last_3d)
    x = torch.randn(2, 16, 9, 10, 11, dtype=torch.half, device=device, requires_grad=True)
    y = torch.randn_like(x)
    with everything_handled():
        runs = [[output := model(x), *torch.autograd.grad(output, [x, *model.parameters()], y)] for _ in range(2)]
    assert_exact(*runs)


def test_caches_stay_bounded_under_ever_changing_sizes():
    script = """
from torch_support import *
with enabled():
    for length in range(1, 4201):
        assert torch.conv1d(torch.ones(1, 1, length), torch.ones(1, 1, 1)).sum() == length
assert haloconv.torch.stats()["handled"] == 4200
assert forget_routes() <= 4096
assert len(haloconv.torch._report.tallies()) == 4097
"""
    python("-c", script)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch cannot trace")
def test_a_traced_model_is_recorded_as_pytorchs_and_run_by_the_library(device):
    model, x = small_network(device)
    expected = true_results(model, x)
    with everything_handled():
        traced = torch.jit.trace(model, x)
    assert "haloconv" not in str(traced.inlined_graph)
    with everything_handled(passes=11):
        assert_exact(results_of(model, x, traced), expected)
    assert_exact(results_of(model, x, traced), expected)


@needs_gpu
@pytest.mark.parametrize(("c", "k"), [(3, 64), (64, 2), (8, 8)])
def test_narrow_float32_layers_keep_their_accuracy_where_tf32_is_allowed(c, k):
    x, w = torch.full((2, c, 16, 16), 1 + 2**-12, device="cuda"), torch.ones(k, c, 3, 3, device="cuda")
    with everything_handled(), torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        for y in (F.conv2d(x, w), haloconv.torch.conv(x, w)):
            assert bool((y == 9 * c * (1 + 2**-12)).all())


@needs_gpu
def test_tf32_follows_pytorchs_setting():
    # 1 + 2**-12 is 1 in tf32.
    x = torch.full((2, 32, 8, 8, 8), 1 + 2**-12, device="cuda").to(memory_format=torch.channels_last_3d)
    w = torch.ones(32, 32, 3, 3, 3, device="cuda")
    for allowed in (True, False, True):
        haloconv.torch.reset_stats()
        with everything_handled(), torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            y = F.conv3d(x, w)
        assert [("dtype=tf32" in layer) for layer, _ in kernels_run()] == [allowed]
        assert allowed or bool((y == 864 * (1 + 2**-12)).all())


@needs_gpu
def test_side_streams():
    model, x = small_network("cuda")
    expected, late = true_results(model, x), torch.zeros_like(x)
    with everything_handled():
        results_of(copy.deepcopy(model), late)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            assert_exact(results_of(model, late.copy_(x)), expected)


@needs_gpu
def test_a_first_call_under_graph_capture_survives_its_plans():
    conv = with_integer_parameters(nn.Conv3d(16, 48, 3, padding=1)).to("cuda", torch.half)
    x = torch.zeros(1, 16, 5, 9, 11, dtype=torch.half, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with everything_handled(), torch.cuda.graph(graph):
        results = results_of(conv, x)
    forget_routes()
    x.copy_(integers(*x.shape))
    graph.replay()
    assert_exact(results, true_results(conv, x))


@needs_gpu
def test_a_model_that_is_compiled_into_cuda_graphs():
    model, x = small_network("cuda")
    compiled = torch.compile(model, mode="reduce-overhead")
    counts = []
    for _ in range(4):  # It warms up, records, and then replays.
        x = integers(*x.shape, device="cuda").to(x.dtype)
        expected = true_results(model, x)
        torch.compiler.cudagraph_mark_step_begin()
        with haloconv.torch.enable(fallback=False):
            assert_exact(results_of(model, x, compiled), expected)
        counts.append(haloconv.torch.stats()["handled"])
    assert counts[-1] == counts[-2] > 0


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_other_than_the_current_one():
    for device in ("cuda:1", "cuda:0"):
        model, x = small_network(device)
        expected = true_results(model, x)
        with everything_handled():
            assert_exact(results_of(model, x), expected)
        assert torch.cuda.current_device() == 0
