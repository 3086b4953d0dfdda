"""A fused model does exactly what its Python says, whatever that is."""

import collections
import copy
import functools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.dlpack import from_dlpack, to_dlpack

import haloconv
from fuse_support import Lambda, assert_same, fuse, kinds, pair, reasons, volume
from torch_support import needs_gpu

needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")


def layers():
    """The first changes the layout, and keeps the size."""
    return nn.Conv3d(2, 8, 3, padding=1), nn.Conv3d(8, 8, 3), nn.BatchNorm3d(8)


def padded(x, mode="circular"):
    return F.pad(x, (1,) * 6, mode)


class Negated(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return F.relu(x.float()).double()

    @staticmethod
    def backward(_, gradient):
        return -gradient


negated = Negated.apply
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def overwrites_a_joined_tensor(y, conv, _):
    joined = torch.cat([y, y], 2)
    y[:, :, 0] = 0
    return conv(joined)


@program
def adds_to_the_input_of_a_padded_convolution(y, conv, _):
    y += conv(padded(y))
    return y


@program
def overwrites_it_after_the_convolution_has_run(y, conv, _):
    z = conv(padded(y)).cumsum(1)
    y[:, 0] = 1
    return y, z


@program
def overwrites_the_residual_of_a_norm(y, conv, norm):
    z = F.relu(norm(conv(padded(y))) + y).cumsum(1)
    return y.neg_(), z


@program
def overwrites_a_shift(y, _, norm):
    shift = y.sum((2, 3, 4), keepdim=True).cumsum(1)
    z = F.silu(norm(y) + shift).cumsum(1)
    return z, shift.neg_()


@program
def overwrites_a_leaky_relu(y, conv, _):
    return F.leaky_relu(conv(y)).neg_()


@program
def overwrites_a_weight_that_was_just_used(y, conv, _):
    w = conv.weight.detach().cumsum(0)
    z = F.conv3d(y.detach(), w)
    w.view(-1).zero_()
    return z + y.sum()


@program
def writes_through_numpy(y, conv, _):
    x = y.detach().cumsum(1)
    array = x.numpy()
    z = padded(x)
    array[:] = 0
    return conv(z) + y


@program
def uses_a_sum_before_its_activation(y, conv, _):
    z = conv(y)
    return F.relu(z), z


@program
def activates_a_view_in_place(y, *_):
    F.relu(y[:, :1], inplace=True)
    return y


@program
def activates_the_base_of_a_view_in_place(y, *_):
    view = y.permute(0, 2, 1, 3, 4)[1]
    y.relu_()
    return view


@program
def overwrites_what_is_a_copy_in_pytorch(y, *_):
    rows, same = y.movedim(1, -1).reshape(-1, 8), y * 1
    rows[0] = 0
    same[1] = 0
    return y, rows, same


@program
def asks_for_strides_and_views(y, conv, _):
    z = F.relu(conv(y))
    assert z.is_contiguous() and z.stride() == (128, 16, 8, 4, 1) and z.contiguous() is z and z.to(z) is z
    return z.view(2, -1)


@program
def changes_a_shape(y, conv, _):
    return conv(F.pad(y, (1, 1))).transpose_(2, 4)


@program
def stops_gradients_between(y, conv, _):
    z = conv(y)
    with torch.no_grad():
        rectified = F.relu(z)
    return rectified + z


@program
def turns_on_autocast_between(y, conv, _):
    z = F.conv3d(y.float(), torch.ones(1, 8, 1, 1, 1))
    with torch.autocast("cpu"):
        assert z.cumsum(1).dtype == torch.float32
    return conv(y)


@program
def drops_the_result_of_a_batch_norm(y, _, norm):
    norm(y)
    return y


@program
def reads_running_statistics_around_their_update(y, _, norm):
    before = y + norm.running_mean.view(8, 1, 1, 1)
    first, second = norm(y), norm(y * 2)
    return before, norm.running_mean * 2 + y.sum(), second, first


@program
def branches_on_data(y, conv, _):
    return conv(y) if y.sum() > 0 else conv(-y)


@program
def draws_a_mask(y, conv, _):
    return F.dropout(conv(y)) + torch.randn(4)


@program
def calls_an_autograd_function(y, conv, _):
    return Negated.apply(F.relu(conv(y))) * 2


@program
def calls_one_by_another_name(y, conv, _):
    return negated(F.relu(conv(y)))


@program
def differentiates_by_an_earlier_value(y, conv, norm):
    view = y[:, :, 1:]
    z = F.relu(norm(conv(padded(y)))).sum() + conv(view).square().sum()
    return torch.autograd.grad(z, [y, view], create_graph=True) if z.requires_grad else z


@program
def checkpoints(y, conv, norm):
    block = nn.Sequential(conv, nn.GroupNorm(2, 8).double(), nn.ReLU())
    z = checkpoint(lambda y: F.silu(block(padded(y))), F.relu(norm(y)), use_reentrant=False)
    return z + y


@program
def maps_over_samples(y, conv, _):
    return torch.vmap(torch.sin)(F.relu(conv(y)))


@program
def exports_a_tensor(y, conv, _):
    return from_dlpack(to_dlpack(F.relu(conv(y).detach()))) + y.sum()


@program
def uses_another_thread(y, conv, _):
    z = F.relu(conv(y))
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(z.detach).result() + z


@program
def adds_for_a_long_time(y, *_):
    for _ in range(1200):
        y = y + 1
    return y


class AfterAStem(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers())

    def forward(self, x):
        return self.function(self.layers[0](x), *self.layers[1:])


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("function", PROGRAMS)
def test_programs(function, trains):
    with torch.set_grad_enabled(trains):
        assert_same(*pair(AfterAStem(function)), volume())


class WithASmallInput(AfterAStem):
    def forward(self, _, hidden):
        return self.function(hidden.pop(), *self.layers[1:])


@pytest.mark.parametrize("fewest_bytes", [1 << 11, 1 << 30], ids=["until a layer", "throughout"])
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("function", PROGRAMS)
def test_programs_in_a_block_that_is_not_watched(function, trains, fewest_bytes, monkeypatch):
    monkeypatch.setattr("haloconv.torch._fuse.model._fewest_bytes", lambda _: fewest_bytes)
    block = WithASmallInput(function)

    def forward(flat, stem, block):  # With no image as its input, the model itself is watched.
        return block(torch.ones(1, 1, 1), [stem(flat.view(2, 2, 4, 4, 6))])

    model, fused = pair(Lambda(forward, layers()[0], block))
    with torch.set_grad_enabled(trains), haloconv.torch.enable():
        assert_same(model, fused, volume().flatten())
    may_be_opaque = function in (exports_a_tensor, maps_over_samples, calls_one_by_another_name)
    assert "so small" in reasons(fused)["layers.1"] or may_be_opaque


def test_a_module_that_reaches_compiled_code_says_so():
    fused = fuse(AfterAStem(exports_a_tensor).double())
    fused(volume())
    assert reasons(fused)[""] == "it may hand tensors to compiled code, by _to_dlpack"


def test_compiled_code_that_is_reached_unforeseen_fails_loudly():
    hidden = {"apply": torch._C._FunctionBase.__dict__["apply"].__get__(None, Negated)}
    fused = fuse(AfterAStem(lambda y, *_: hidden["apply"](y)).double())
    with pytest.raises(haloconv.Error, match="do not fuse this model"):
        fused(volume())


@pytest.mark.parametrize(
    ("make", "step"),
    [
        (lambda: random.Random(3), lambda y, generator: y * generator.uniform(1, 9)),
        (lambda: np.random.default_rng(3), lambda y, generator: y * generator.uniform(1, 9)),
        (lambda: collections.deque(maxlen=2), lambda y, history: history.append(y.clone()) or sum(history)),
        (lambda: functools.lru_cache(torch.randn), lambda y, noise: y + noise(6)),
    ],
)
def test_state_moves_on_as_it_would(make, step):
    def results(model):
        torch.manual_seed(0)
        state = make()
        model.function = lambda y, _, norm: step(F.relu(norm(y)), state)
        with torch.no_grad():
            return [model(volume()) for _ in range(4)]

    model, fused = pair(AfterAStem(None))
    torch.testing.assert_close(results(fused), results(model))
    assert kinds(fused)["batch norm + relu"] == 1


def test_an_error_is_the_models_own_and_leaves_what_it_would_have_left():
    def failing(y, _, norm):
        norm.kept = F.relu(norm(y))
        assert y.dim() == 4, "bad batch"

    x, models = volume(), pair(AfterAStem(failing))
    for each in models:
        with pytest.raises(AssertionError, match="bad batch"):
            each(x)
    torch.testing.assert_close(*([each.layers[2].kept, *each.buffers()] for each in models))
    assert not torch.overrides.has_torch_function((x,))


@pytest.mark.parametrize(
    "step",
    [
        lambda y: F.pad(y, (7, 0, 0, 0, 0, 0), "reflect"),
        lambda y: F.pad(y, (1,), "constant"),
        lambda y: torch.cat([y, y[:1]], 1),
        lambda y: y + y[:, :3],
        lambda y: y.view(7),
        lambda y: y.transpose(1, 2).view(-1),
        lambda y: y[2],
        lambda y: y.size(5),
        lambda y: F.group_norm(y, 3),
        lambda y: F.instance_norm(y[:, :, :1, :1, :1]),
        lambda y: F.conv3d(y, torch.ones(1, 8, 5, 1, 1).double()),
        lambda y: F.conv3d(y, torch.ones(1, 8, 1, 1, 1)),
        lambda y: F.conv3d(y, torch.ones(1, 8, 1, 1, 1).double(), stride=0),
        lambda y: F.gelu(y, approximate="erf"),
    ],
)
def test_a_bad_call_raises_where_it_is_made(step):
    def caught(y, *_):
        try:
            step(y)
        except Exception as error:
            return type(error), str(error)

    model, fused = pair(AfterAStem(caught))
    assert fused(volume()) == model(volume()) is not None


@pytest.mark.parametrize(
    "prepare", [padded, lambda x: torch.cat([x, x], 2), lambda x: F.interpolate(x, scale_factor=2)]
)
@pytest.mark.parametrize("share", [lambda array: torch.from_numpy(array), lambda array: torch.tensor(array)])
def test_the_caller_may_refill_its_buffer_before_the_backward_pass(prepare, share):
    def gradients(model):
        torch.manual_seed(0)
        buffer, loss = share(volume().numpy()), 0
        for _ in range(3):
            loss = loss + model(buffer.copy_(volume())).square().sum()
        return torch.autograd.grad(loss, list(model.parameters()))

    model, fused = pair(Lambda(lambda x, conv: F.relu(conv(prepare(x))), nn.Conv3d(2, 2, 3)))
    torch.testing.assert_close(gradients(fused), gradients(model))


def test_a_copy_that_the_model_keeps_is_an_ordinary_tensor_to_its_owner():
    def keeping(y, conv, _):
        conv.kept = y[:, :, -2:].clone()

    x, (model, fused) = volume(), pair(AfterAStem(keeping))
    with torch.no_grad():
        model(x), fused(x)
    kept = copy.deepcopy(fused).layers[1].kept
    assert type(kept) is torch.Tensor
    torch.testing.assert_close(kept, model.layers[1].kept, check_stride=True)


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("tracks", [False, True])
def test_pytorchs_instance_norm_of_one_sample_gets_its_gradient_channels_first(is_inside, tracks):
    """On the CPU it reads any other layout wrongly."""

    def block(x, conv):
        held = conv(x.detach()).relu()
        return conv(F.relu(conv(held) + x)).relu().sum(2)

    norm = nn.InstanceNorm3d(8, track_running_stats=tracks)
    model = nn.Sequential(norm, Lambda(block, nn.Conv3d(8, 8, 3, padding=1))).double()
    fused = copy.deepcopy(model)
    fuse(fused if is_inside else fused[1])
    assert_same(model, fused, torch.randn(1, 8, 4, 5, 6, dtype=torch.double))
    assert kinds(fused)["conv + residual + relu"] == 1


class Labelled(torch.Tensor):
    """Counts the calls that led to it, as MONAI's MetaTensor carries its metadata along."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        result = super().__torch_function__(function, types, arguments, keywords)
        if isinstance(result, Labelled):
            result.calls = 1 + max(getattr(each, "calls", 0) for each in arguments)
        return result


def test_a_subclass_of_tensor_is_fused_and_sees_each_call():
    x = volume().as_subclass(Labelled)
    model, fused = pair(AfterAStem(lambda y, conv, norm: F.relu(norm(conv(padded(y))), inplace=True)))
    theirs, ours = model(x), fused(x)
    assert (type(ours), ours.calls) == (Labelled, theirs.calls)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), m.layers[0].weight) for y, m in [(ours, fused), (theirs, model)])
    )
    assert kinds(fused) == {"pad + conv + moments": 1, "batch norm + relu": 1}


def test_a_transformer_keeps_its_fast_path():
    """That gives zeros where the mask is set."""
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)
    mask = torch.arange(96).expand(2, -1) > 50

    def function(x, conv, encoder):
        return encoder(conv(x).flatten(2).mT, src_key_padding_mask=mask)

    with torch.no_grad():
        assert_same(*pair(Lambda(function, layers()[0], encoder).eval()), volume())


class UsesAGlobal(nn.Conv3d):
    def forward(self, x):
        return F.relu(F.conv3d(x, self.weight))


@needs_torchscript
def test_torchscript_around_a_fused_model_and_inside_it():
    x, (model, fused) = volume(), pair(UsesAGlobal(2, 2, 3))
    torch.testing.assert_close([torch.jit.script(fused)(x), torch.jit.trace(fused, x + 1)(x)], [model(x)] * 2)
    scripted = torch.jit.script(padded_twice)
    assert_same(*pair(AfterAStem(lambda y, conv, _: scripted(F.relu(conv(y))))), x)


def padded_twice(x):
    return F.pad(x, [2, 2])


@needs_gpu
def test_work_on_another_stream_waits_for_what_was_deferred():
    def function(y, conv, _):
        torch.cuda._sleep(50_000_000)
        z, side = F.relu(conv(y)), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        doubled = z.cumsum(1)
        with torch.cuda.stream(side):
            z = z.cumsum(2)
        torch.cuda.current_stream().wait_stream(side)
        return z + doubled

    with torch.no_grad():
        assert_same(*(each.cuda() for each in pair(AfterAStem(function))), volume().cuda())


def test_weights_in_foreign_memory_are_fused_and_read_when_called():
    array = np.ones((2, 2, 1, 1, 1))

    def changes_its_weight(x, conv):
        y = conv(x)
        array[...] += 1
        return y.relu()

    model = Lambda(changes_its_weight, nn.Conv3d(2, 2, 1, bias=False))
    model.layers[0].weight = nn.Parameter(torch.from_numpy(array))
    x = volume()
    with torch.no_grad():
        torch.testing.assert_close(fuse(model)(x), x.sum(1, keepdim=True).relu().expand_as(x))
    assert [each.steps for each in haloconv.torch.fusions(model)] == [("conv", "relu")]
