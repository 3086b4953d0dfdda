"""Published networks, small and through their own entry points, give the same fused as they do as written.

`HALOCONV_TEST_NETWORKS=all` runs more of them than the quick sample.
"""

import copy
import os

import diffusers
import pytest
import timm
import torch
from monai.data import MetaTensor
from monai.networks import nets
from torch import nn
from torch.utils._pytree import tree_leaves
from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

import haloconv.torch
import workloads
from fuse_support import fuse, kinds
from haloconv.torch._report import tallies
from torch_support import enabled

UP, DOWN = ("UpDecoderBlock2D",) * 2, ("DownEncoderBlock2D",) * 2
VOLUME, PICTURE = (1, 1, 32, 32, 32), (2, 3, 64, 64)


def nnunet():
    from dynamic_network_architectures.architectures import unet

    return workloads.nnunet((8, 8, 16))(unet)


def vocoder():
    model = SpeechT5HifiGan(SpeechT5HifiGanConfig(upsample_initial_channel=32, upsample_rates=[4, 4]))
    model.apply_weight_norm()
    return model


def of_timm(name):
    return lambda: timm.create_model(name), PICTURE, "__call__", ""


def decoder(make, shape, steps=""):
    return make, shape, "decode", steps


# How to make it, its input, its entry point, and steps that it must fuse in inference.
QUICK = {
    "nnunet": (nnunet, (2, 1, 16, 16, 16), "__call__", "join on channels + conv + moments"),
    "segresnet": (nets.SegResNet, (1, 1, 16, 16, 16), "__call__", "conv + residual + moments"),
    "hifigan": (vocoder, (2, 6, 80), "__call__", "leaky_relu + conv + leaky_relu"),
    "resnet18": (*of_timm("resnet18")[:3], "batch norm + residual + relu"),
    "wan": decoder(
        lambda: diffusers.AutoencoderKLWan(8, z_dim=4, num_res_blocks=1),
        (1, 4, 3, 3, 4),
        "join on depth + pad + conv + residual",
    ),
    "sd": decoder(lambda: diffusers.AutoencoderKL(3, 3, DOWN, UP, (32, 32)), (1, 4, 6, 6), "upsample + conv + moments"),
}
MORE = {
    "hunyuan": decoder(lambda: diffusers.AutoencoderKLHunyuanVideo(block_out_channels=(32,) * 4), (1, 16, 2, 3, 3)),
    "cogvideox": decoder(lambda: diffusers.AutoencoderKLCogVideoX(block_out_channels=(32,) * 4), (1, 16, 3, 3, 4)),
    "ltx": decoder(
        lambda: diffusers.AutoencoderKLLTXVideo(3, 3, 8, (8,) * 4, decoder_block_out_channels=(8,) * 4), (1, 8, 2, 2, 2)
    ),
    "mochi": decoder(lambda: diffusers.AutoencoderKLMochi(15, 3, (32,) * 4, (32,) * 4), (1, 12, 2, 3, 3)),
    "qwen": decoder(lambda: diffusers.AutoencoderKLQwenImage(8), (1, 16, 1, 4, 4)),
    "cosmos": decoder(lambda: diffusers.AutoencoderKLCosmos(3, 3, 16, (8,) * 4, (8,) * 4), (1, 16, 2, 4, 4)),
    "tiny": decoder(diffusers.AutoencoderTiny, (1, 4, 4, 4)),
    "oobleck": decoder(lambda: diffusers.AutoencoderOobleck(8, decoder_channels=8), (1, 64, 3)),
    "vq": decoder(diffusers.VQModel, (1, 3, 8, 8)),
    "dc": decoder(
        lambda: diffusers.AutoencoderDC(3, 8, 8, "ResBlock", "ResBlock", (16,) * 2, (16,) * 2, (1, 1), (1, 1)),
        (2, 8, 4, 4),
    ),
    "magvit": decoder(lambda: diffusers.AutoencoderKLMagvit(block_out_channels=[32] * 4), (1, 16, 2, 3, 3)),
    "vidtok": decoder(lambda: diffusers.AutoencoderVidTok(ch=8, num_res_blocks=1), (1, 4, 2, 3, 3)),
    "wan22": decoder(
        lambda: diffusers.AutoencoderKLWan(8, z_dim=4, is_residual=True, in_channels=12, out_channels=12, patch_size=2),
        (1, 4, 2, 3, 3),
    ),
    "mednext": (lambda: nets.MedNeXt(init_filters=8, use_residual_connection=True), VOLUME, "__call__", ""),
    "unet": (lambda: nets.UNet(3, 1, 2, (8, 16, 16), (2, 2), num_res_units=2), VOLUME, "__call__", ""),
    "basicunet": (lambda: nets.BasicUNet(features=(8,) * 6), VOLUME, "__call__", ""),
    "dynunet": (
        lambda: nets.DynUNet(3, 1, 2, [3] * 3, [1, 2, 2], [2, 2], (8, 8, 16), res_block=True),
        VOLUME,
        "__call__",
        "",
    ),
    "attentionunet": (lambda: nets.AttentionUnet(3, 1, 2, (8, 16, 16), (2, 2)), VOLUME, "__call__", ""),
    "vnet": (nets.VNet, VOLUME, "__call__", ""),
    "highresnet": (nets.HighResNet, (1, 1, 8, 8, 8), "__call__", ""),
    "segresnetds": (lambda: nets.SegResNetDS(init_filters=8), VOLUME, "__call__", ""),
    "unetr": (lambda: nets.UNETR(1, 2, 32, 8, 48, 48, 4), VOLUME, "__call__", ""),
    "swinunetr": (lambda: nets.SwinUNETR(1, 2, feature_size=12), (1, 1, 64, 32, 32), "__call__", ""),
    **{name: of_timm(name) for name in ("convnext_atto", "efficientnet_b0", "mobilenetv3_small_050", "densenet121")},
    **{name: of_timm(name) for name in ("regnety_002", "resnetv2_50d_gn", "nf_resnet26", "ghostnet_050", "res2next50")},
}
NETWORKS = QUICK | (MORE if os.environ.get("HALOCONV_TEST_NETWORKS") == "all" else {})


def step(model, entry, x):
    torch.manual_seed(1)
    outputs = workloads.outputs_of(getattr(model, entry)(x))
    if not torch.is_grad_enabled():
        return outputs, [y.stride() for y in outputs]
    loss = sum((y * torch.randn(y.shape, dtype=y.dtype)).sum() for y in outputs)
    return outputs, torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True), [*model.buffers()]


def layers_that_run(model):
    ran = set()
    for name, module in model.named_modules():
        if isinstance(module, (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)):
            module.register_forward_hook(lambda *_, name=name: ran.add(name))
    return ran


@pytest.mark.parametrize("name", NETWORKS)
def test_a_fused_network_is_the_same(name):
    make, shape, entry, steps = NETWORKS[name]
    model, fused, x = make().double(), fuse(make().double()), torch.randn(shape, dtype=torch.double)
    fused.load_state_dict(model.state_dict())
    ran = layers_that_run(model)
    for trains in (False, True):
        with torch.set_grad_enabled(trains):
            found, wanted = (step(each.train(trains), entry, x) for each in (fused, model))
        # Some of these compute a norm in float32 whatever they are given.
        largest = max(each.abs().max().item() for each in tree_leaves(wanted) if torch.is_tensor(each))
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-5 * largest)
        assert trains or not steps or kinds(fused)[steps], kinds(fused)
    listed = haloconv.torch.fusions(fused)
    left_whole = tuple(f"{each.module}." for each in listed if "linear layers" in each.reason)
    assert {layer for layer in ran if not layer.startswith(left_whole)} <= {each.module for each in listed}


@pytest.mark.parametrize("name", ["nnunet", "sd"])
def test_with_norms_in_the_loaders(name):
    with enabled(everything=True):
        test_a_fused_network_is_the_same(name)


@pytest.mark.parametrize("name", ["nnunet", "wan"])
def test_with_small_blocks_left_to_enable(name, monkeypatch):
    make, shape, entry, _ = NETWORKS[name]
    monkeypatch.setattr("haloconv.torch._fuse.model._fewest_bytes", lambda _: 1 << 14)
    model, x = make().double(), torch.randn(shape, dtype=torch.double)
    fused = fuse(copy.deepcopy(model))
    with haloconv.torch.enable():
        torch.testing.assert_close(step(fused, entry, x), step(model, entry, x), rtol=1e-5, atol=1e-5)
    assert kinds(fused) and any("so small" in each.reason for each in haloconv.torch.fusions(fused))


def test_monais_tensor_keeps_its_class_and_what_it_carries():
    model = nets.SegResNet().double().eval()
    fused, x = fuse(copy.deepcopy(model)), MetaTensor(torch.randn(1, 1, 8, 8, 8).double(), meta={"name": "scan"})
    y = fused(x)
    assert (type(y), y.meta["name"]) == (MetaTensor, "scan")
    torch.testing.assert_close(y.as_tensor(), model(x).as_tensor())
    assert kinds(fused)["group norm + relu"] > 20


@pytest.mark.parametrize("kind", ["picture", "video"])
def test_decoders_in_fp8(kind):
    if kind == "picture":
        vae, z = diffusers.AutoencoderKL(block_out_channels=(96,), layers_per_block=1), torch.randn(1, 4, 8, 8)
    else:
        vae = diffusers.AutoencoderKLWan(base_dim=192, dim_mult=[1], num_res_blocks=1, temperal_downsample=[])
        z = torch.randn(1, 16, 3, 4, 4)
    with torch.no_grad():
        truth = vae.eval().decode(z).sample
        with haloconv.torch.enable("fp8", cpu=True):
            picture = fuse(vae).decode(z).sample
    calls = sum(each.calls for each in tallies() if "fp8=channel" in each.layer)
    assert calls >= 8
    # Each layer errs by under 5%. Independent errors add in squares, and a residual block halves its own.
    assert (picture - truth).norm() / truth.norm() < 0.05 * (calls / 2) ** 0.5
