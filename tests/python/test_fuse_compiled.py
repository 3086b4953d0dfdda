"""The pass inside Inductor. Most of these stop before it generates code, which takes long."""

import gc
import os
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad

import fuse_models
import haloconv.torch
from fuse_support import Lambda, assert_same, kinds, outcome, pair, volume
from haloconv.torch._fuse.values import handled
from torch_support import enabled, python

GRAPHS = int(os.environ.get("HALOCONV_TEST_GRAPHS", 6))


class Backend:
    """Runs Inductor's own passes on Dynamo's graph, and then the graph. It counts the calls in that."""

    def __init__(self):
        self.calls = Counter()
        torch.compiler.reset()

    def __call__(self, graph, inputs):
        from torch._inductor.fx_passes.pre_grad import pre_grad_passes

        graph = pre_grad_passes(graph, inputs)
        compiled = torch._dynamo.lookup_backend("aot_eager")(graph, inputs)  # It may have Dynamo start again.
        self.calls.update(str(node.target).removesuffix(".default") for node in graph.graph.nodes)
        return compiled

    def fused(self):
        return [self.calls[f"haloconv.{name}"] for name in ("conv", "norm")]


def test_a_fused_model_needs_no_enable_and_leaves_other_models_alone():
    model, fused = pair(fuse_models.UNet())
    backend = Backend()
    assert_same(model, fused, volume(), torch.compile(fused, backend=backend, fullgraph=True))
    assert kinds(fused) == {
        "conv + moments": 2,
        "join on channels + conv + moments": 1,
        "instance norm + leaky_relu": 3,
        "conv + bias": 2,
    }
    assert backend.fused() == [5, 3]
    backend = Backend()
    torch.compile(model, backend=backend)(volume())
    assert backend.fused() == [0, 0]


def test_the_pass_keeps_no_graph_alive():
    gc.collect()
    before = len(handled)
    torch.compile(pair(fuse_models.UNet())[1], backend=Backend())(volume())
    gc.collect()
    assert len(handled) <= before


def test_it_follows_enable_and_disable_and_compiles_once_for_each():
    backend, x = Backend(), volume()
    model = fuse_models.Unit(2, 2).double()
    compiled, truth = torch.compile(model, backend=backend), model(x)
    for cpu in (None, True, None, True, False):
        haloconv.torch.disable() if cpu is None else haloconv.torch.enable(cpu=cpu)
        haloconv.torch.reset_stats()
        torch.testing.assert_close(compiled(x), truth)
        assert bool(haloconv.torch.stats()["handled"]) == bool(cpu)
    assert backend.fused() == [1, 1]


@pytest.mark.parametrize("trains", [False, True])
def test_a_factor_that_the_compiler_leaves_open_goes_into_the_gain_and_may_change(trains):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.factor = nn.Conv3d(2, 2, 1), 1.5
            self.gain, self.shift = (nn.Parameter(torch.ones(2, 1, 1, 1)) for _ in range(2))

        def forward(self, x):
            y = F.normalize(x, dim=1)
            return self.conv(
                F.silu((F.normalize(x, dim=1) * self.factor * self.gain + self.shift) * self.factor)
            ), y * self.factor

    model, fused = pair(Block())
    backend = Backend()
    compiled = torch.compile(fused, backend=backend, dynamic=True)
    with torch.set_grad_enabled(trains):
        for model.factor in (1.5, -2.25, 0.75):
            fused.factor = model.factor
            assert_same(model, fused, volume(), compiled)
    assert kinds(fused)["l2 norm + silu"] == 1


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_upsampling_of_any_size_is_not_left_to_inductor_and_needs_no_casts(layout):
    def upsample(x):
        return F.interpolate(x.float(), scale_factor=(2.0, 4.0), mode="nearest-exact").type_as(x)

    backend = Backend()
    with enabled(everything=True):
        compiled = torch.compile(upsample, backend=backend)
        for width in (5, 7, 9):
            x = torch.randn(2, 3, 4, width).to(torch.bfloat16, memory_format=layout)
            torch.testing.assert_close(compiled(x), upsample(x), rtol=0, atol=0, check_stride=True)
    assert (backend.calls["haloconv.upsample"], backend.calls["float"]) == (1, 0)


def test_what_the_compiler_gives_up_on_is_fused_without_it():
    model, fused = pair(fuse_models.Unit(2, 2))
    compiled = torch.compile(lambda x: fused(x), backend=Backend(), dynamic=False)
    with torch.no_grad(), torch._dynamo.config.patch(recompile_limit=1):
        assert_same(model, fused, volume(), compiled)
        with torch.profiler.profile(acc_events=True) as profile:
            assert_same(model, fused, volume(5), compiled)
    assert "haloconv::conv_bare" in {event.name for event in profile.events()}


def test_cached_frames_at_one_size_and_then_at_any():
    model, fused = pair(fuse_models.ChunkedDecoder())
    backend = Backend()
    compiled = torch.compile(fused, backend=backend)
    with torch.no_grad():
        for width in (6, 5, 3):
            assert_same(model, fused, volume()[..., :width].contiguous(), compiled)
    assert (backend.fused(), backend.calls["haloconv.conv_norm"]) == ([2 * 3, 2 * 2], 2 * 2)
    assert kinds(fused)["l2 norm + silu"] == kinds(fused)["l2 norm + silu + in the last conv"] == 2
    assert kinds(fused)["join on depth + pad + conv + residual"] == 1


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graphs(seed):
    model, fused = pair(fuse_models.RandomGraph(seed).train(seed % 4 == 0))
    for each in (model, fused):
        each.training = False  # Dropout's mask would be another.
    x = torch.randn(2, model.CHANNELS, 4, 5, dtype=torch.double)
    with torch.no_grad():
        assert_same(model, fused, x, torch.compile(fused, backend=Backend(), fullgraph=True))


def test_modes_and_a_break_in_the_graph():
    def function(x, first, second):
        y = first(x)
        with torch.no_grad():
            scale = F.relu(y).amax()
        return second(y * scale if y.sum() > 0 else -y)

    model, fused = pair(Lambda(function, fuse_models.Unit(2, 8), fuse_models.Unit(8, 2)))
    backend = Backend()
    assert_same(model, fused, volume(), torch.compile(fused, backend=backend))
    assert backend.fused() == [2, 2]


def test_compiled_parts_inside_a_fused_model():
    function = torch.compile(lambda y: y.sin().mul_(2), backend="eager")
    inner = nn.Sequential(nn.Conv3d(8, 8, 1), nn.ReLU())
    model, fused = pair(nn.Sequential(fuse_models.Unit(2, 8), Lambda(function), inner, nn.Conv3d(8, 2, 1)))
    fused[2].compile(backend="eager")
    assert_same(model, fused, volume())


@pytest.mark.parametrize(
    ("shape", "options", "is_taken"),
    [
        ((2, 2, 3, 4, 5), {"scale_factor": 2, "mode": "trilinear"}, True),
        ((2, 3, 4, 5), {"size": (7, 3), "mode": "bilinear", "align_corners": True}, True),
        ((2, 3, 4, 5), {"scale_factor": (1.5, 3), "mode": "nearest-exact"}, True),
        ((2, 3, 5), {"size": 11}, True),
        ((2, 3, 4, 5), {"scale_factor": 1.7, "mode": "bilinear", "recompute_scale_factor": True}, False),
        ((2, 3, 4, 5), {"scale_factor": 2, "mode": "bicubic"}, False),
    ],
)
def test_the_gradient_of_interpolate_is_kept_from_the_compiler(shape, options, is_taken, device):
    model, backend = Lambda(lambda x: F.interpolate(x.sin(), **options).cos()), Backend()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for width in (5, 6):  # The second compiles for any width.
        x = torch.randn(*shape[:-1], width, dtype=torch.double, device=device)
        truth = outcome(model, x)
        with enabled(everything=True):
            torch.testing.assert_close(outcome(model, x, compiled), truth)
    assert backend.calls["haloconv.interpolate"] == 2 * is_taken


def test_forward_mode_keeps_its_tangents():
    def tangent(model, x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))).tangent

    model, fused = pair(Lambda(lambda x: F.silu(x * torch.rsqrt((x * x).mean(1, True) + 0.1))))
    x = volume()
    torch.testing.assert_close(torch.compile(tangent, backend=Backend())(fused, x), tangent(model, x))


def test_inductor_itself_and_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    model = nn.Sequential(nn.Conv3d(2, 2, 3), nn.InstanceNorm3d(2), nn.ReLU()).double()
    x, counts = volume(), torch._dynamo.utils.counters
    with torch.no_grad():
        truth = outcome(model, x)
        haloconv.torch.enable(cpu=True)
        for hits in (0, 1):
            torch.compiler.reset()
            counts.clear()
            compiled = torch.compile(model)
            torch.testing.assert_close(outcome(model, x, compiled), truth)
            assert counts["aot_autograd"]["autograd_cache_hit"] == hits
        with torch.profiler.profile() as profile:
            compiled(x)
    assert [event.name for event in profile.events()].count("haloconv::conv") == 0  # It would run Python.
    assert {"haloconv::conv_bare", "haloconv::norm_bare"} <= {event.name for event in profile.events()}


def test_a_new_operator_behind_many_residual_blocks_does_not_stall_inductor():
    program = """
import signal, torch, haloconv.torch as halo
def model(x, w):
    for _ in range(30):
        x = halo.conv(x, w, residual=x)
    return halo.norm(x, "instance")
signal.alarm(300)
x, w = torch.randn(1, 2, 4, 4), torch.randn(2, 2, 1, 1) / 8
torch.testing.assert_close(torch.compile(model)(x, w), model(x, w))
"""
    python("-c", program, TORCHINDUCTOR_FORCE_DISABLE_CACHES="1")


def test_the_compiler_is_not_imported_until_the_program_does_it_and_keeps_its_own_pass():
    program = """
import sys, torch, haloconv.torch, fuse_models
haloconv.torch.enable(cpu=True)
haloconv.torch.fuse(fuse_models.ChunkedDecoder())(torch.randn(1, 2, 4, 4, 4)).sum().backward()
assert not {"torch._dynamo", "torch._inductor"} & sys.modules.keys()
import torch._inductor.config as config
ours, seen = config.pre_grad_custom_pass, []
config.pre_grad_custom_pass = seen.append
haloconv.torch._inductor._configure()
config.pre_grad_custom_pass("graph")
print(type(ours).__name__, seen, config.pre_grad_custom_pass.uuid())
"""
    assert python("-c", program).stdout == "Pass ['graph'] None\n"
