"""math="fp8": which layers take it, and that they give what e4m3 operands should."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import haloconv.torch
from fuse_support import Lambda, fuse
from haloconv.torch._report import tallies

E4M3 = torch.float8_e4m3fn
# e4m3 keeps four bits, which is an error of 2.7% in each operand.
ERROR = 0.05


@pytest.fixture(autouse=True)
def in_fp8():
    with haloconv.torch.enable("fp8", cpu=True), torch.no_grad():
        yield


def block(device, channels=128, groups=1):
    layers = nn.GroupNorm(8, channels), nn.SiLU(), nn.Conv2d(channels, channels, 3, padding=1, groups=groups)
    side = 8 if device == "cpu" else 256
    return nn.Sequential(*layers).to(device), torch.randn(2, channels, side, side, device=device)


def fp8_calls():
    return sum(each.calls for each in tallies() if "fp8=channel" in each.layer)


def error(result, truth):
    return float((result.double() - truth.double()).norm() / truth.double().norm())


def unfused(run, *arguments):
    with haloconv.torch._switch.switch(None):
        return run(*arguments)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [1e-4, 1, 1e4])
def test_needs_no_calibration(device, dtype, size):
    model, x = block(device)
    model[0].weight.mul_(size)
    model[2].weight.mul_(torch.logspace(-3, 3, 128, device=device).view(-1, 1, 1, 1))
    model[2].bias.zero_()
    model, x = model.to(dtype), x.to(dtype) / size
    truth = unfused(model, x)
    y = fuse(model)(x)
    assert (fp8_calls(), y.dtype, y.stride()) == (1, dtype, truth.stride())
    errors = [error(y[:, k], truth[:, k]) for k in range(128)]
    assert min(errors) > ERROR / 10
    assert max(errors) < 1.5 * ERROR


def test_operands_are_rounded_as_pytorch_rounds_them(device):
    x = torch.randn(1, 32, 9, 20, device=device).mul(200).contiguous(memory_format=torch.channels_last)
    w, scale = torch.randn(16, 32, 3, 3, device=device), torch.tensor(0.75, device=device)
    rounded = haloconv.torch._fp8.norm(x, "scale", None, None, y_scale=scale * 4 / 3)
    assert torch.equal(rounded.float(), x.clamp(-448, 448).to(E4M3).float())
    w_scale, options = torch.rand(16, device=device), "stride=1x1 pad=1x1 dtype=f32"
    y, _ = torch.ops.haloconv.conv_e4m3(rounded, w.to(E4M3), None, None, None, scale, w_scale, options)
    truth = F.conv2d(rounded.double(), w.to(E4M3).double(), padding=1) * scale * w_scale.view(-1, 1, 1)
    assert error(y, truth) < 1e-3


def test_follows_edits_of_the_weight(device):
    model, x = block(device)
    fuse(model)(x)
    model[2].weight.data.normal_()
    assert error(model(x), unfused(nn.Sequential(*model), x)) < ERROR
    assert fp8_calls() == 2


def test_a_nan_stays_in_its_sample(device):
    model, x = block(device)
    x[1, 0, 0, 0] = torch.nan
    y = fuse(model)(x)
    assert (fp8_calls(), bool(y[0].isfinite().all()), bool(y[1].isnan().all())) == (1, True, True)


@pytest.mark.parametrize("why", ["narrow", "grouped", "no norm", "gradient", "seen by the model"])
def test_other_layers_keep_their_type(device, why):
    model, x = block(device, 64 if why == "narrow" else 128, 2 if why == "grouped" else 1)
    if why == "no norm":
        model = model[1:]
    if why == "seen by the model":
        model = Lambda(lambda x, norm, _, conv: conv(h := norm(x)) + h, *model)
    with torch.set_grad_enabled(why == "gradient"):
        truth = unfused(model, x).detach()
        assert error(fuse(model)(x).detach(), truth) < 2e-3
    assert fp8_calls() == 0


def test_a_joined_cache_may_be_far_larger_than_the_norms_result():
    def causal(x, norm, conv):
        return conv(torch.cat([x[:, :, :2] * 1e4, F.silu(norm(x))], 2))

    model, x = Lambda(causal, nn.GroupNorm(8, 96), nn.Conv3d(96, 192, 3)), torch.randn(1, 96, 2, 5, 5)
    truth = unfused(model, x)
    assert error(fuse(model)(x), truth) < ERROR
    assert fp8_calls() == 1


def test_under_torch_compile(device):
    model, x = block(device)
    truth = unfused(model, x)
    compiled = torch.compile(model)
    assert ERROR / 10 < error(compiled(x), truth) < ERROR
    with haloconv.torch.enable("fast", cpu=True):
        assert error(compiled(x), truth) < 2e-3
    assert fp8_calls() == 1


def test_a_written_out_norm_under_torch_compile_at_any_size():
    conv, x = block("cpu")[0][2], torch.randn(2, 128, 6, 7)
    model = Lambda(lambda x, conv: conv(F.normalize(x, dim=1) * 11.0), conv)
    assert error(torch.compile(model, dynamic=True)(x), unfused(model, x)) < ERROR
    assert fp8_calls() == 1


def test_compare_shows_each_layers_error(device):
    model, x = block(device)
    rows = haloconv.torch.compare(fuse(model), x, file=io.StringIO())
    (row,) = (row for row in rows if "fp8=" in row.problem)
    assert row.layer == "2"
    assert ERROR / 2 < row.error < ERROR
    assert row.pytorch_error < 2e-3
