"""haloconv.torch.fuse: the chains that it finds, and that a fused model gives what the model gave."""

import copy
import functools
import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fuse_models
import haloconv.torch
from fuse_support import Lambda, assert_same, assert_same_in_both_modes, fuse, kinds, pair, reasons, volume
from haloconv.torch import Fusion, fusions
from torch_support import peak_bytes

# A longer run is `HALOCONV_TEST_GRAPHS=1000 pytest -k random_graphs`.
GRAPHS = int(os.environ.get("HALOCONV_TEST_GRAPHS", 40))

STYLES = {
    fuse_models.UNet: {
        "conv + moments": 2,
        "join on channels + conv + moments": 1,
        "instance norm + leaky_relu": 3,
    },
    fuse_models.pre_activation_net: {
        "conv + moments": 3,
        "conv + residual + moments": 1,
        "conv + residual": 1,
        "group norm + relu": 4,
    },
    fuse_models.ResNetBlock: {
        "conv + moments": 3,
        "batch norm + relu": 1,
        "batch norm": 1,
        "batch norm + residual + relu": 1,
    },
    fuse_models.ChunkedDecoder: {
        "l2 norm + silu": 4,
        "pad + conv": 1,
        "pad + conv + residual": 1,
        "join on depth + pad + conv": 1,
        "join on depth + pad + conv + residual": 1,
        "upsample + conv": 1,
    },
    fuse_models.RepeatedFrameBlock: {
        "group norm + silu": 1,
        "pad + conv": 1,
        "rms norm + silu": 1,
        "join on depth + pad + conv + residual": 1,
    },
}


@pytest.mark.parametrize("style", STYLES)
def test_models_in_well_known_styles(style, device):
    model, fused = (each.to(device) for each in pair(style()))
    x = volume().to(device)
    with haloconv.torch.enable(fallback=False):  # The rule would leave float64 on a GPU to PyTorch.
        assert_same(model, fused, x)
        assert kinds(fused) == STYLES[style]
        assert haloconv.torch.stats()["handled"] > 0
        with torch.no_grad():
            assert_same(model.eval(), fused.eval(), x.contiguous(memory_format=torch.channels_last_3d))
    assert list(fused.state_dict()) == list(model.state_dict())
    assert repr(fused) == repr(model)


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graphs(seed):
    model, fused = pair(fuse_models.RandomGraph(seed).train(seed % 4 > 0))
    x = torch.randn(1 if seed % 4 == 2 else 2, model.CHANNELS, 4, 5, dtype=torch.double)
    x = x.contiguous(memory_format=torch.channels_last) if seed % 2 else x
    assert_same_in_both_modes(model, fused, x)


def per_sample(x):
    return x.mean((2, 3, 4), keepdim=True)


def written_out_rms(x):
    variance = x.pow(2).mean(-1, keepdim=True)
    return x * torch.rsqrt(variance + 1e-6)


def written_out_layer_norm(x):
    mean = x.mean(1, keepdim=True)
    return (x - mean) / torch.sqrt((x - mean).pow(2).mean(1, keepdim=True) + 1e-6)


def first_frame_apart(x):
    first, others = x.split((1, x.size(2) - 1), dim=2)
    first = F.interpolate(first.squeeze(2), scale_factor=2.0).unsqueeze(2)
    return torch.cat((first, F.interpolate(others.contiguous(), scale_factor=2.0)), dim=2)


def swish(x):
    return x * torch.sigmoid(x)


def modulated(y, scale, shift):
    return F.silu(y * scale + shift)


HABITS = {
    "rms norm + silu": lambda x, _: F.silu(written_out_rms(x.movedim(1, -1)).movedim(-1, 1)),
    "rms norm + scale and shift + silu": lambda x, _: modulated(
        F.rms_norm(x.permute(0, 2, 3, 4, 1), (8,)).permute(0, 4, 1, 2, 3), 1 + per_sample(x), per_sample(x)
    ),
    "layer norm + scale and shift + silu": lambda x, conv: modulated(
        F.layer_norm(x.movedim(1, -1), (8,), conv.bias, conv.bias).movedim(-1, 1), per_sample(x), per_sample(x)
    ),
    "layer norm + gelu": lambda x, _: F.gelu(written_out_layer_norm(x)),
    "group norm + scale and shift + silu": lambda x, conv: modulated(
        F.group_norm(x, 2, conv.bias, conv.bias), per_sample(x), conv.bias.view(8, 1, 1, 1)
    ),
    "group norm + silu": lambda x, _: swish(F.group_norm(x, 2)),
    "scale and shift + silu": lambda x, _: modulated(x, per_sample(x), per_sample(x)),
    "upsample + conv": lambda x, conv: conv(x.repeat_interleave(2, 2).repeat_interleave(3, dim=-1)),
    "upsample + join on depth + pad + conv": lambda x, conv: F.conv3d(
        F.pad(first_frame_apart(x), (1,) * 6, "replicate"), conv.weight
    ),
    "leaky_relu + conv + residual": lambda x, conv: (conv(F.leaky_relu(x, 0.1)) + x) / 1.0,
    "conv + gelu": lambda x, conv: F.gelu(F.pixel_shuffle(F.conv2d(x[:, :, 0], conv.weight[:, :, 0]), 2)),
}


@pytest.mark.parametrize("steps", HABITS)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
def test_habits(steps, layout):
    layers = nn.Conv3d(2, 8, 3, padding=1), nn.Conv3d(8, 8, 3, padding=1)
    model, fused = pair(Lambda(lambda x, stem, conv: HABITS[steps](stem(x), conv), *layers))
    x = volume().contiguous(memory_format=layout)
    with torch.no_grad():
        assert_same(model, fused, x)
    assert kinds(fused)[steps] == 1
    assert_same(model, fused, x)


NORMS_AFTER_A_CONV = {
    "l2 norm + silu": lambda y, gain: F.silu(F.normalize(y) * 8**0.5 * gain.view(8, 1, 1, 1) + 0.0),
    "rms norm": lambda y, gain: F.rms_norm(y.movedim(1, -1), (8,), gain, 1e-3),
    "rms norm + gelu": lambda y, gain: F.gelu((written_out_rms(y.movedim(1, -1)) * gain).movedim(-1, 1)),
}


@pytest.mark.parametrize("steps", NORMS_AFTER_A_CONV)
def test_in_inference_a_convolution_applies_a_norm_over_its_channels(steps, device):
    def function(x, conv, gains, keeps=False):
        y = conv(F.pad(x, (1, 1)))
        z, y = NORMS_AFTER_A_CONV[steps](y, gains.bias), y if keeps else x
        return z, y

    for keeps in (False, True):
        layers = nn.Conv3d(2, 8, 3), nn.Conv1d(1, 8, 1)
        model, fused = (each.to(device) for each in pair(Lambda(functools.partial(function, keeps=keeps), *layers)))
        x = volume().to(device)
        with haloconv.torch.enable(fallback=False):
            with torch.no_grad():
                haloconv.torch.prepare(fused, x, progress=False)
                assert_same(model, fused, x)
            assert kinds(fused)["pad + conv + norm"] == kinds(fused)[f"{steps} + in the last conv"] == (not keeps)
            assert_same(model, fused, x)


def test_the_older_weight_norm():
    def make():
        torch.manual_seed(0)
        with pytest.warns(FutureWarning):
            convs = [nn.utils.weight_norm(nn.Conv1d(4, 4, 3, padding=1).double()) for _ in range(2)]
        return Lambda(lambda x, a, b: b(F.leaky_relu(a(F.leaky_relu(x)))) + x, *convs)

    model, fused, x = make(), fuse(make()), torch.randn(2, 4, 9, dtype=torch.double)
    with torch.no_grad():
        assert_same(model, fused, x)
    assert kinds(fused) == {"leaky_relu + conv + leaky_relu": 1, "conv + residual": 1}
    assert_same(model, fused, x)


def test_channels_stay_last_inside_and_the_caller_gets_them_first():
    layers = [nn.Conv3d(2, 8, 3), *(fuse_models.PreActivationBlock(8) for _ in range(2)), nn.MaxPool3d(2)]
    model, fused = pair(nn.Sequential(*layers))
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
        fused(volume())
    copied = [event.input_shapes[0] for event in profile.events() if event.name == "aten::copy_"]
    assert [shape for shape in copied if shape[0] == 2 and len(shape) == 5] == [[2, 2, 4, 4, 6], [2, 8, 1, 1, 2]]
    assert_same(model, fused, volume())


def test_moments_are_not_reused_after_a_change():
    def function(x, conv, norm):
        y = conv(x)
        y[:, :, 0] += 1
        return F.relu(norm(y))

    model, fused = pair(Lambda(function, nn.Conv3d(2, 2, 3), nn.InstanceNorm3d(2)))
    assert_same(model, fused, volume())
    assert fusions(fused) == [
        Fusion("layers.0", reason="nothing next to it can be fused"),
        Fusion("layers.1", ("instance norm", "relu")),
    ]


@torch.no_grad()
def test_a_view_gets_the_layout_that_pytorch_would_give():
    model, fused = pair(Lambda(lambda x, norm: F.relu(norm(x)).view(-1), nn.InstanceNorm3d(2)))
    assert_same(model, fused, volume().contiguous(memory_format=torch.channels_last_3d))
    assert kinds(fused) == {"instance norm + relu": 1}


def test_a_result_with_one_channel_leads_the_next_convolution_to_the_same_layout():
    def viewed(x, first, second):
        return (y := F.relu(first(x))), second(y).view(len(x), -1)

    first = nn.Conv3d(2, 1, 1, padding=1).to(memory_format=torch.channels_last_3d)
    model, fused = pair(Lambda(viewed, first, nn.Conv3d(1, 4, 3, bias=False)))
    x = volume()
    assert_same(model, fused, x)
    assert fused(x)[0].stride() == model(x)[0].stride()
    assert kinds(fused) == {"conv + relu": 1}


def test_a_subclass_keeps_its_own_forward():
    class Doubled(nn.InstanceNorm3d):
        def forward(self, x):
            return super().forward(x).square()

    model, fused = pair(nn.Sequential(nn.Conv3d(2, 2, 3), Doubled(2), nn.ReLU()))
    assert_same(model, fused, volume())
    assert kinds(fused) == {"conv + moments": 1, "instance norm": 1}


def test_hooks_that_come_later_see_real_values():
    model, fused = pair(fuse_models.UNet())
    x, seen = volume(), []
    fused(x)
    hooks = [
        each.merge.norm.register_forward_hook(lambda *a: seen.append(-a[2]) or seen[-1] * 1) for each in (model, fused)
    ]
    assert_same(model, fused, x)
    torch.testing.assert_close(*seen)
    for hook in hooks:
        hook.remove()
    assert_same(model, fused, x)


def test_bad_input_raises_the_models_own_error_and_fusion_goes_on():
    model, fused = pair(fuse_models.Unit(2, 2))
    with pytest.raises(RuntimeError, match="to have 2 channels, but got 1") as caught:
        fused(volume()[:, :1])
    assert caught.type is RuntimeError
    assert_same(model, fused, volume())
    assert len(fusions(fused)) == 2
    with pytest.raises(haloconv.InvalidArgumentError, match="model is a function"):
        fuse(volume)


def test_new_sizes_stay_fused():
    model, fused = pair(fuse_models.UNet())
    for depth in (4, 6, 8):
        haloconv.torch.reset_stats()
        assert_same(model, fused, volume(depth))
        assert haloconv.torch.stats()["handled"] >= 9


def test_copies_and_pickles_are_fused_and_have_their_own_parameters():
    model, fused = pair(fuse_models.Unit(2, 2))
    fused(volume())
    file = io.BytesIO()
    torch.save(fuse(fused), file)
    copies = [copy.deepcopy(fused), torch.load(io.BytesIO(file.getvalue()), weights_only=False)]
    nn.init.zeros_(fused.conv.weight)
    for each in copies:
        assert_same(model, each, volume())
        assert len(fusions(each)) == 2
        assert type(each) is fuse_models.Unit


def test_a_shallow_copy_runs_its_own_layers():
    model, fused = pair(fuse_models.Unit(2, 2))
    replica = fused._replicate_for_data_parallel()
    replica.layers = nn.Identity()
    x = volume()
    assert replica(x) is x
    assert_same(model, fused, x)


def test_a_pickle_of_the_first_release_is_still_fused():
    class Old:
        def __reduce__(self):
            return haloconv.torch._fuse.model._new_fused, (fuse_models.Unit, False), vars(model)

    model = fuse_models.Unit(2, 2).double()
    loaded = pickle.loads(pickle.dumps(Old()))
    assert_same(model, loaded, volume())
    assert kinds(loaded) == {"conv + moments": 1, "instance norm + leaky_relu": 1}


def is_a_unit(layer):
    return type(layer) is fuse_models.Unit


def test_code_that_asks_for_a_childs_class_gets_the_same_answer():
    class Sorting(nn.Sequential):
        def forward(self, x):
            return [layer(x) if is_a_unit(layer) else x for layer in self]

    model, fused = pair(Sorting(fuse_models.Unit(2, 2)))
    assert_same(model, fuse(fused), volume())
    assert len(fusions(fused)) == 2


def test_a_registry_of_subclasses_is_not_disturbed():
    registry = []

    class Registered(nn.Module):
        def __init_subclass__(cls):
            registry.append(cls)

    class Block(Registered, fuse_models.Unit):
        pass

    model, fused = pair(Block(2, 2))
    assert_same(model, fused, volume())
    assert (registry, len(fusions(fused))) == ([Block], 2)


def test_later_changes_to_the_model_are_followed():
    changes = [
        lambda block: setattr(block.body[1], "eps", 0.5),
        lambda block: block.body[1].eval(),
        lambda block: block.body.__setitem__(2, nn.LeakyReLU(0.3)),
        lambda block: setattr(block.body[3], "weight", nn.Parameter(block.body[3].weight * 2)),
        lambda block: setattr(block.body[2], "forward", torch.tanh),
        lambda block: setattr(block.body[4], "momentum", None),
    ]
    model, fused = pair(fuse_models.ResNetBlock())
    assert_same(model, fused, volume())
    for change in changes:
        change(model), change(fused)
        assert_same(model, fused, volume())


def test_a_block_that_is_used_twice():
    model, fused = pair(Lambda(lambda x, block: block(block(x)), fuse_models.PreActivationBlock(2)))
    assert_same(model, fused, volume())
    assert kinds(fused)["group norm + relu"] == 4


def test_a_gradient_penalty():
    def penalised(model, x):
        (gradient,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), list(model.parameters()), materialize_grads=True)

    x = volume().requires_grad_()
    torch.testing.assert_close(*(penalised(each, x) for each in pair(fuse_models.pre_activation_net())))


def test_a_batch_of_gradients():
    x, jacobian = volume()[:1, :, :2, :2, :2], functools.partial(torch.autograd.functional.jacobian, vectorize=True)
    torch.testing.assert_close(*(jacobian(each, x) for each in pair(fuse_models.Unit(2, 2))))


def test_threads_that_overlap():
    model, fused = pair(fuse_models.Unit(2, 2))
    x = volume()
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(fused, [x] * 60))
    torch.testing.assert_close(outputs, [model(x)] * 60)


def test_autocast(device):
    model, fused = (each.to(device, torch.float) for each in pair(fuse_models.UNet()))
    x = volume().to(device, torch.float)
    truth = model(x)
    with torch.autocast(device, torch.bfloat16):
        theirs, ours = model(x), fused(x)
    assert ours.dtype == theirs.dtype
    assert (ours - truth).norm() < 1.5 * (theirs - truth).norm()
    assert kinds(fused)["instance norm + leaky_relu"] == 3


def test_other_tracers_see_the_models_own_operators():
    model, fused = pair(fuse_models.Unit(2, 2))
    x = volume()
    torch.testing.assert_close(*(torch.func.jvp(each, (x,), (x,)) for each in (model, fused)))
    assert "haloconv" not in str(torch.export.export(fused, (x,)).graph)
    torch.testing.assert_close(torch.fx.symbolic_trace(fused)(x), model(x))


def test_training_keeps_only_each_convolutions_output_and_the_activated_tensor():
    model, saved = fuse(fuse_models.UNet()), {}
    x = volume().float()

    def keep(tensor):
        if tensor.shape[2:] == x.shape[2:]:
            saved[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        y = model(x)
    # The input, two tensors for each of two units, and the upsampled one.
    assert sorted(tensor.shape[1] for tensor in saved.values()) == [2, 4, 4, 4, 4, 4]
    y.sum().backward()
    assert not model.merge.conv.bias.grad.any()


def test_it_says_why_a_layer_was_left():
    model = fuse(nn.Sequential(nn.Conv1d(2, 2, 3), nn.InstanceNorm1d(2, track_running_stats=True)))
    model(torch.randn(2, 2, 8))
    assert reasons(model) == {
        "0": "nothing next to it can be fused",
        "1": "it has arguments that the library does not take",
    }


def test_one_filter_may_be_expanded_over_the_channels():
    def resample(x, layer):
        low_pass = layer.weight.expand(x.shape[1], -1, -1)
        x = F.conv_transpose1d(F.leaky_relu(x), low_pass, stride=2, groups=x.shape[1])
        return F.conv1d(F.pad(x, (2, 3), "replicate"), low_pass, stride=2, groups=x.shape[1])

    model, fused = pair(Lambda(resample, nn.Conv1d(1, 1, 6)))
    for gradients in (False, True):
        with torch.set_grad_enabled(gradients):
            assert_same(model, fused, torch.randn(2, 3, 9).double())
            assert_same(model, fused, torch.randn(2, 9, 3).double().transpose(1, 2))
    assert kinds(fused)["pad + conv"] == 1


@torch.no_grad()
def test_it_says_what_it_fused(capsys):
    haloconv.torch.fuse(nn.Conv1d(1, 1, 3, padding=1, padding_mode="circular"))(torch.ones(1, 1, 4))
    assert capsys.readouterr().err == "haloconv: fused in Conv1d: 1 × pad + conv\n"


def test_branches_that_are_summed_take_no_more_memory_than_unfused():
    def branches(x, *convs):
        total = x + convs[0](convs[1](x).relu())
        for first, second in zip(convs[2::2], convs[3::2], strict=True):
            y = x + second(first(x).relu())
            total += y + second(first(y).relu())
        return total

    model = Lambda(branches, *(nn.Conv1d(8, 8, 3, padding=1) for _ in range(8)))
    fused, x = fuse(copy.deepcopy(model)), torch.randn(1, 8, 1 << 18)
    with torch.no_grad(), haloconv.torch.enable(cpu=True):
        assert peak_bytes(lambda: fused(x)) <= peak_bytes(lambda: model(x))
    assert kinds(fused)["conv + residual"] == 7
