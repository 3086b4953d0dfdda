"""haloconv.torch.fuse: a fused model must give what the model gave."""

import contextlib
import copy
import functools
import io
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import fuse_models
import haloconv.torch
from haloconv.torch import Fusion, fusions
from haloconv.torch._fuse import tracing
from haloconv.torch._reference import poisoned_allocations

fuse = functools.partial(haloconv.torch.fuse, verbose=False)
# A longer run is `HALOCONV_TEST_GRAPHS=1000 pytest -k random_graphs`.
GRAPHS = int(os.environ.get("HALOCONV_TEST_GRAPHS", 12))


class Lambda(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def volume(depth=4):
    return torch.randn(2, 2, depth, 4, 6, dtype=torch.double)


def pair(model):
    """The model in float64 with parameters off their defaults, and a fused copy."""
    model = model.double()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 8
    return model, fuse(copy.deepcopy(model))


def outcome(model, x, run=None):
    """All that a step shows: outputs, the input after it, gradients and buffers."""
    torch.manual_seed(1)
    leaf = x.clone().requires_grad_(torch.is_grad_enabled())
    given = leaf.clone()
    outputs = tree_leaves((model if run is None else run)(given))
    shown = {"outputs": outputs, "input": given}
    if torch.is_grad_enabled():
        loss = sum((y * torch.randn(y.shape).to(y)).sum() for y in outputs)
        shown["gradients"] = torch.autograd.grad(loss, [leaf, *model.parameters()], materialize_grads=True)
    return shown | {"buffers": list(model.buffers())}


def assert_same(model, fused, x, run=None):
    truth = outcome(model, x)
    # Poisoning turns on deterministic algorithms, under which Dynamo cannot trace a GPU's replicate padding.
    replicates = x.is_cuda and isinstance(model, fuse_models.RepeatedFrameBlock)
    with contextlib.nullcontext() if replicates else poisoned_allocations():
        torch.testing.assert_close(outcome(fused, x, run), truth)


def kinds(model):
    return Counter(" + ".join(fusion.steps) or fusion.reason for fusion in fusions(model))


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
    x = torch.randn(2, model.CHANNELS, 4, 5, dtype=torch.double)
    x = x.contiguous(memory_format=torch.channels_last) if seed % 2 else x
    try:
        outcome(copy.deepcopy(model), x)
        has_gradients = True
    except RuntimeError:  # It overwrites what its own backward pass needs.
        has_gradients = False
    with torch.set_grad_enabled(has_gradients):
        assert_same(model, fused, x)
    assert not any(fusion.reason for fusion in fusions(fused))


def overwrites_a_joined_tensor(x, conv):
    joined = torch.cat([x, x], 2)
    x[:, :, 0] = 0
    return conv(joined)


def overwrites_the_input_after_the_convolution(x, conv):
    x += conv(F.pad(x, (1,) * 6))
    return x


def uses_the_sum_before_its_activation(x, conv):
    y = conv(x)
    return F.relu(y), y


def activates_a_view_in_place(x, conv):
    y = conv(x)
    F.relu(y[:, :1], inplace=True)
    return y


def overwrites_a_leaky_relu(x, conv):
    return F.leaky_relu(conv(x)).neg_()


def stops_gradients_between(x, conv):
    y = conv(x)
    with torch.no_grad():
        z = F.relu(y)
    return z + x.sum()


def changes_a_shape(x, conv):
    y = conv(F.pad(x, (1, 1)))
    return y.transpose_(2, 4)


@pytest.mark.parametrize(
    "function",
    [
        overwrites_a_joined_tensor,
        overwrites_the_input_after_the_convolution,
        uses_the_sum_before_its_activation,
        activates_a_view_in_place,
        overwrites_a_leaky_relu,
        stops_gradients_between,
        changes_a_shape,
    ],
)
def test_what_would_change_a_result_is_left_alone(function):
    model, fused = pair(Lambda(function, nn.Conv3d(2, 2, 3)))
    assert_same(model, fused, volume())
    assert fusions(fused) == []


def test_moments_are_not_reused_after_a_change():
    def function(x, conv, norm):
        y = conv(x)
        y[:, :, 0] += 1
        return F.relu(norm(y))

    model, fused = pair(Lambda(function, nn.Conv3d(2, 2, 3), nn.InstanceNorm3d(2)))
    assert_same(model, fused, volume())
    assert fusions(fused) == [Fusion("layers.1", ("instance norm", "relu"))]


def test_a_view_gets_the_layout_that_pytorch_would_give():
    model, fused = pair(Lambda(lambda x, norm: F.relu(norm(x)).view(-1), nn.InstanceNorm3d(2)))
    assert_same(model, fused, volume().contiguous(memory_format=torch.channels_last_3d))
    assert kinds(fused) == {"instance norm + relu": 1}


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_result_with_one_channel_leads_the_next_convolution_to_the_same_layout(backend):
    def viewed(x, first, second):
        return (y := F.relu(first(x))), second(y).view(len(x), -1)

    first = nn.Conv3d(2, 1, 1, padding=1).to(memory_format=torch.channels_last_3d)
    model, fused = pair(Lambda(viewed, first, nn.Conv3d(1, 4, 3, bias=False)))
    run, x = torch.compile(fused, backend=backend) if backend else fused, volume()
    assert_same(model, fused, x, run)
    assert run(x)[0].stride() == model(x)[0].stride()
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
    assert Fusion("merge", reason="a module in it has hooks or is compiled") in fusions(fused)
    for hook in hooks:
        hook.remove()
    assert_same(model, fused, x)


class Negated(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


@pytest.mark.parametrize(
    "function",
    [
        lambda x, unit: unit(x) if x.sum() > 0 else unit(-x),
        lambda x, unit: checkpoint(unit, x, use_reentrant=False),
        lambda x, unit: Negated.apply(unit(x)),
    ],
)
def test_the_children_of_what_cannot_be_traced_are_fused(function):
    model, fused = pair(Lambda(function, nn.Sequential(fuse_models.Unit(2, 2), nn.Dropout())))
    assert_same(model, fused, volume())
    assert [fusion.module for fusion in fusions(fused)] == ["", "layers.0.0.conv", "layers.0.0.norm"]
    assert fusions(fused)[0].reason


def test_a_module_that_keeps_changing_is_given_up(monkeypatch):
    class Counting(fuse_models.Unit):
        calls = ""

        def forward(self, x):
            self.calls += "."
            return self.layers(x) * len(self.calls)

    monkeypatch.setattr(tracing, "MOST_GRAPHS", 1)
    model, fused = pair(Counting(2, 2))
    for _ in range(3):
        assert_same(model, fused, volume())
    assert fusions(fused)[0] == Fusion("", reason="it needs more than 1 graphs")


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
        assert type(each).__bases__ == (fuse_models.Unit,)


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


def test_threads_that_overlap_leave_the_compilers_settings_as_they_were():
    model, fused = pair(fuse_models.Unit(2, 2))
    x, before = volume(), torch._dynamo.config.recompile_limit
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(fused, [x] * 60))
    torch.testing.assert_close(outputs, [model(x)] * 60)
    assert torch._dynamo.config.recompile_limit == before


def test_autocast(device):
    model, fused = (each.to(device, torch.float) for each in pair(fuse_models.UNet()))
    x = volume().to(device, torch.float)
    truth = model(x)
    with torch.autocast(device, torch.bfloat16):
        theirs, ours = model(x), fused(x)
    assert ours.dtype == theirs.dtype
    assert (ours - truth).norm() < 1.5 * (theirs - truth).norm()
    assert kinds(fused)["instance norm + leaky_relu"] == 3


def test_under_torch_compile(device):
    model, fused = (each.to(device) for each in pair(fuse_models.UNet()))
    calls = Counter()

    def count(graph, _):
        calls.update(str(node.target) for node in graph.graph.nodes)
        return make_boxed_func(graph.forward)

    compiled = torch.compile(fused, backend=aot_autograd(fw_compiler=count), fullgraph=True)
    with haloconv.torch.enable(fallback=False):
        assert_same(model, fused, volume().to(device), compiled)
    assert kinds(fused) == {**STYLES[fuse_models.UNet], "conv + bias": 2}
    names = ("conv", "conv_backward", "norm", "norm_backward")
    assert [calls[f"haloconv.{name}.default"] for name in names] == [5, 5, 3, 3]


def test_under_torch_compile_with_a_break_in_the_graph():
    def branching(x, first, second):
        y = first(x)
        return second(y if y.sum() > 0 else -y)

    model, fused = pair(Lambda(branching, fuse_models.Unit(2, 2), fuse_models.Unit(2, 2)))
    assert_same(model, fused, volume(), torch.compile(fused, backend="eager"))
    assert kinds(fused) == {"conv + moments": 2, "instance norm + leaky_relu": 2}


def test_forward_mode_inside_torch_compile_keeps_its_tangents():
    def tangent(model, x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))).tangent

    model, fused = pair(Lambda(lambda x: x * torch.rsqrt((x * x).mean(1, True) + 0.1)))
    x = volume()
    torch.testing.assert_close(torch.compile(tangent, backend="aot_eager")(fused, x), tangent(model, x))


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


def test_prepare_runs_no_fused_convolution_and_math_follows_enable():
    model, x = fuse(fuse_models.UNet()), torch.randn(1, 2, 2, 2, 10)

    def convolutions():
        return [tally.layer for tally in haloconv.torch._report.tallies() if tally.calls and "filter=" in tally.layer]

    with haloconv.torch.enable(math="fast", cpu=True):
        haloconv.torch.prepare(model, x, progress=False)
        assert not convolutions()
        model(x).square().sum().backward()
    assert all("math=fast" in layer for layer in convolutions())
    model(x)
    assert sum("math=fast" not in layer for layer in convolutions()) == 3


def test_it_says_what_it_fused(capsys):
    haloconv.torch.fuse(nn.Conv1d(1, 1, 3, padding=1, padding_mode="circular"))(torch.ones(1, 1, 4))
    assert capsys.readouterr().err == "haloconv: fused in Conv1d: 1 × pad + conv\n"
