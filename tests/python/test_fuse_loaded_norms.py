"""Norms that the next convolution's loader applies. The estimates choose that only for large tensors on a GPU."""

import os

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fuse_models
import haloconv.torch
from fuse_support import Lambda, assert_same, assert_same_in_both_modes, kinds, pair, volume
from test_fuse_compiled import Backend
from torch_support import enabled, peak_bytes

GRAPHS = int(os.environ.get("HALOCONV_TEST_GRAPHS", 20))


@pytest.fixture(autouse=True)
def whatever_the_estimates():
    with enabled(everything=True, fallback=False):
        yield


def conv(**options):
    return nn.Conv3d(2, 2, 3, padding=1, **options)


def after_a_conv(function, *layers):
    return Lambda(lambda x, first, *rest: function(first(x), *rest), conv(), *layers)


def per_sample(x):
    return x.mean((2, 3, 4), keepdim=True)


CHAINS = {
    "instance norm + leaky_relu | conv": lambda: nn.Sequential(
        conv(), nn.InstanceNorm3d(2, affine=True), nn.LeakyReLU(0.2, inplace=True), conv()
    ),
    "batch norm + relu | conv + relu": lambda: nn.Sequential(conv(), nn.BatchNorm3d(2), nn.ReLU(), conv(), nn.ReLU()),
    "group norm | conv": lambda: nn.Sequential(nn.GroupNorm(1, 2), conv(stride=2)),
    "group norm + silu | upsample + pad + conv + residual": lambda: after_a_conv(
        lambda y, norm, last: last(F.interpolate(F.silu(norm(y)), scale_factor=2)) + y.repeat(1, 1, 2, 2, 2),
        nn.GroupNorm(2, 2),
        conv(padding_mode="replicate"),
    ),
    "group norm + scale and shift + gelu | join on channels + conv": lambda: after_a_conv(
        lambda y, norm, last: last(torch.cat([F.gelu(norm(y) * per_sample(y) + per_sample(y)), y * 2], 1)),
        nn.GroupNorm(1, 2),
        nn.Conv3d(4, 2, 1),
    ),
}


@pytest.mark.parametrize("steps", CHAINS)
def test_chains(steps, device):
    model, fused = (each.to(device) for each in pair(CHAINS[steps]()))
    x = volume().to(device)
    for training in (True, False):
        assert_same(model.train(training), fused.train(training), x)
        with torch.no_grad():
            assert_same(model, fused, x)
    of_norm, of_conv = steps.split(" | ")
    assert {f"{of_norm} + into the next conv", f"norm + {of_conv}"} <= set(kinds(fused))
    assert of_norm not in kinds(fused)


@pytest.mark.parametrize("steps", list(CHAINS)[:2])
def test_compiled(steps):
    model, fused = pair(CHAINS[steps]())
    backend = Backend()
    assert_same(model, fused, volume(), torch.compile(fused, backend=backend, fullgraph=True))
    assert (backend.calls["haloconv.norm_conv"], backend.calls["haloconv.norm"]) == (1, 0)


@pytest.mark.parametrize("steps", CHAINS)
def test_second_derivatives(steps):
    def curvature(model, x):
        x = x.clone().requires_grad_()
        leaves = [x, *model.parameters()]
        first = torch.autograd.grad(model(x).square().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), leaves, materialize_grads=True)

    model, fused = pair(CHAINS[steps]())
    x = volume()
    torch.testing.assert_close(curvature(fused, x), curvature(model, x))


def test_a_result_that_is_used_twice_is_stored():
    def twice(y, norm, last):
        z = norm(y).relu()
        return last(z) * z

    model, fused = pair(after_a_conv(twice, nn.BatchNorm3d(2), conv()))
    assert_same(model, fused, volume())
    assert "batch norm + relu" in kinds(fused)


def test_the_caller_may_refill_the_input_of_a_frozen_norm():
    def weight_gradient(model, x):
        x = x.clone()
        y = model(x)
        x.zero_()
        return torch.autograd.grad(y.sum(), model[2].weight)

    model, fused = pair(nn.Sequential(nn.GroupNorm(1, 2, affine=False), nn.ReLU(), conv()))
    x = volume()
    torch.testing.assert_close(weight_gradient(fused, x), weight_gradient(model, x))


def test_training_does_not_keep_the_norms_results():
    layers = [layer for _ in range(8) for layer in (conv(), nn.InstanceNorm3d(2), nn.ReLU())]
    _, fused = pair(nn.Sequential(*layers))
    x = torch.randn(1, 2, 32, 64, 64, dtype=torch.double)
    loaded = peak_bytes(lambda: fused(x))
    with enabled():
        assert peak_bytes(lambda: fused(x)) - loaded > 6 * x.nbytes


def test_prepare_leaves_the_running_statistics():
    model, fused = pair(CHAINS["batch norm + relu | conv + relu"]())
    haloconv.torch.prepare(fused, volume(), progress=False)
    assert_same(model, fused, volume())


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graphs(seed):
    model, fused = pair(fuse_models.RandomGraph(seed).train(seed % 4 > 0))
    x = torch.randn(2, model.CHANNELS, 4, 5, dtype=torch.double)
    assert_same_in_both_modes(model, fused, x)
