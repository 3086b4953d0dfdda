"""prepare and compare."""

import copy
import io

import pytest
import torch
from torch import nn

import haloconv.torch
from haloconv.torch import _compare
from haloconv.torch._running_model import layers_of_running_model
from torch_support import enabled, needs_gpu, python, spoiling


@needs_gpu
@pytest.mark.parametrize(
    "ahead", ["haloconv.torch.prepare(model, x)", "model(x); library.haloconv_torch_wait_for_background(10**5)"]
)
def test_a_step_compiles_nothing_after_prepare_or_a_forward_call_that_wants_gradients(ahead, tmp_path):
    script = f"""
import haloconv.torch
from torch_support import *
library = haloconv.torch._native.library()
model, x = small_network("cuda")
model.extend([nn.GroupNorm(1, 2).cuda(), nn.ReplicationPad3d(1)])
switch(Settings(fallback=False, most_candidates=0))
{ahead}
compiled = haloconv.torch.stats()["compiled"]
y = model(x)
y.backward(torch.ones_like(y))
assert haloconv.torch.stats()["compiled"] == compiled > 0
"""
    python("-c", script, HALOCONV_CACHE_DIR=str(tmp_path))


def test_prepare_counts_nothing_and_shows_its_progress(capsys):
    with haloconv.torch.enable(cpu=True):
        haloconv.torch.prepare(*random_network("cpu"))
    assert (haloconv.torch.stats()["handled"], haloconv.torch.stats()["passed_on"]) == (0, 0)
    assert capsys.readouterr().err.endswith("100%\n")


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Dropout())
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x, scale=1):
        self.steps = self.steps + 1
        return self.layers(x) * scale


@pytest.mark.parametrize("tool", [haloconv.torch.prepare, haloconv.torch.compare])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x, 2), lambda x: {"x": x, "scale": 2}])
def test_the_model_and_the_process_are_left_as_they_were(tool, wrap):
    model, x = Stateful(), torch.randn(2, 2, 5, 5)
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    tool(model, wrap(x))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    model(x)
    assert haloconv.torch.stats()["handled"] == 0


def random_network(device):
    model = nn.Sequential(nn.Conv3d(2, 16, 3), nn.Sequential(nn.ReLU(True), nn.ConvTranspose3d(16, 4, 2, 2, groups=2)))
    return model.to(device), torch.randn(2, 2, 5, 6, 7, device=device)


def test_compare_names_each_layer_and_measures_both_sides(device):
    with torch.autocast(device, torch.half):
        rows = haloconv.torch.compare(*random_network(device), file=(text := io.StringIO()))
    assert [(row.layer, row.pass_) for row in rows] == [
        *(("0", name) for name in ("forward", "weight gradient")),
        *(("1.1", name) for name in ("forward", "data gradient", "weight gradient")),
    ]
    for row in rows:
        assert "dtype=f16" in row.problem
        assert 2**-14 < row.error < 2**-11
        assert 2**-14 < row.pytorch_error < 2**-7
        assert row.difference < 2**-7
        assert min(row.microseconds, row.pytorch_microseconds) > 0
        assert f"{row.error:.1e}" in text.getvalue()


def test_compare_covers_norms_copies_and_fused_operators_of_any_callable(device):
    norm, w = nn.BatchNorm2d(4).to(device), torch.randn(4, 4, 1, 1, device=device)

    def decode(x):
        x = nn.functional.pad(norm(x), (1, 1, 1, 1), "reflect")
        return haloconv.torch.norm(haloconv.torch.conv(x, w, activation="relu"), "group", groups=2)

    with enabled(everything=True, most_candidates=0):
        rows = haloconv.torch.compare(decode, torch.randn(2, 4, 5, 6, device=device, requires_grad=True))
    kinds = [(row.problem.split()[0], row.pass_) for row in rows]
    both = [(kind, pass_) for kind in ("batch", "reflect") for pass_ in ("forward", "backward")]
    assert kinds == [*both, ("n=2", "forward"), ("group", "forward")]
    assert all(row.error < 1e-6 and row.difference < 1e-3 for row in rows)
    assert not norm.running_mean.any()


def test_compare_shows_one_wrong_element(monkeypatch):
    monkeypatch.setattr(_compare, "pass_call", spoiling(_compare.pass_call, 1000.0))
    rows = haloconv.torch.compare(*random_network("cpu"))
    assert len(rows) == 5
    assert all(row.difference > 1 and row.pytorch_error < 1e-5 for row in rows)


def test_the_running_models_convolutions_are_listed_once():
    heard = []
    inner = nn.ConvTranspose2d(6, 4, 2, stride=2, bias=False)
    inner.register_forward_hook(lambda *_: heard.append(layers_of_running_model()))
    model = nn.Sequential(nn.Conv2d(3, 6, (3, 5), padding="same", dilation=2, groups=3), nn.ReLU(), inner)
    for _ in range(2):
        model(torch.zeros(1, 3, 8, 8))
    assert heard[0].splitlines() == [
        "c=3 k=6 groups=3 filter=3x5 stride=1x1 pad=2x4 dilation=2x2 transposed=0 output_pad=0x0 bias=1",
        "c=6 k=4 groups=1 filter=2x2 stride=2x2 pad=0x0 dilation=1x1 transposed=1 output_pad=0x0 bias=0",
    ]
    assert heard[1] == layers_of_running_model() == ""
