"""prepare and compare."""

import copy
import io

import pytest
import torch
from torch import nn

import haloconv.torch
from haloconv import _plans
from haloconv.torch import _override, _routes
from torch_support import needs_gpu, results_of, small_network


def forget_plans():
    _plans._compilers().shutdown()
    _plans._compilers.cache_clear()
    _plans.plan_for.cache_clear()
    _override._routes.clear()


def plans_made():
    return _plans.plan_for.cache_info().currsize


@pytest.mark.parametrize("training", [True, False])
def test_after_prepare_a_step_needs_no_new_plan(device, training, capsys):
    model, x = small_network(device)
    forget_plans()
    with haloconv.torch.enable(fallback=False, cpu=True), torch.set_grad_enabled(training):
        haloconv.torch.prepare(model, x)
        passes = 11 if training else 3
        assert (plans_made(), haloconv.torch.stats()["handled"]) == (passes, 0)
        assert f"{passes}/{passes} passes" in capsys.readouterr().err
        results_of(model, x) if training else model(x)
    assert (plans_made(), haloconv.torch.stats()["handled"]) == (passes, passes)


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


@needs_gpu
def test_gradient_plans_are_made_in_the_background_once_a_forward_wants_them():
    model, x = small_network("cuda")
    forget_plans()
    with haloconv.torch.enable(fallback=False):
        with torch.no_grad():
            model(x)
        assert plans_made() == 3
        model(x)
    _plans._compilers().shutdown()
    _plans._compilers.cache_clear()
    assert plans_made() == 11


def test_gradients_are_expected_inside_an_autograd_function():
    """That is how a compiled training graph runs."""
    x, wanted = torch.ones(1), []

    class Graph(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            wanted.append(_override.wanted_gradients(x, x, None))
            return x

    Graph.apply(x)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            wanted.append(_override.wanted_gradients(x, x, None))
    assert wanted == ["dw", "", ""]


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


def test_compare_shows_one_wrong_element(monkeypatch):
    run = _routes.Step.run

    def spoil(*arguments):
        result = run(*arguments)
        result[1, 1, 1, 1, 1] += 1000
        return result

    monkeypatch.setattr(_routes.Step, "run", spoil)
    rows = haloconv.torch.compare(*random_network("cpu"))
    assert len(rows) == 5
    assert all(row.difference > 1 and row.pytorch_error < 1e-5 for row in rows)
