"""The norms, padding, upsampling, pooling and copies that `enable` takes, against PyTorch's own kernels."""

import itertools
import random
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map

import haloconv.torch
from haloconv.torch._reference import poisoned_allocations
from torch_support import enabled, peak_bytes

aten = torch.ops.aten
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
TYPES = (torch.double, torch.float, torch.half, torch.bfloat16)


def outcome(run):
    try:
        return tree_leaves(run())
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
        return error


def assert_as_pytorch(run, exact=False, what=""):
    """The same errors, types, shapes and strides; and values within rounding. Returns the calls that were handled."""
    theirs, before = outcome(run), haloconv.torch.stats()["handled"]
    with enabled(everything=True):
        ours = outcome(run)
    if isinstance(theirs, Exception) or isinstance(ours, Exception):
        assert (type(ours), str(ours)) == (type(theirs), str(theirs)), what
        return 0
    for our, their in zip(ours, theirs, strict=True):
        if their is None or their.numel() == 0:
            assert (our is None) if their is None else (our.shape, our.dtype) == (their.shape, their.dtype), what
            continue
        strides = [[stride for size, stride in zip(t.shape, t.stride(), strict=True) if size > 1] for t in (our, their)]
        assert strides[0] == strides[1], what
        if not their.is_floating_point():
            assert torch.equal(our, their), what
            continue
        coarsest = max(torch.finfo(t.dtype).eps for t in theirs if t is not None and t.is_floating_point())
        tolerance = (
            0
            if exact
            else (8 if coarsest > 1e-5 else 500) * coarsest * max(1, their.nan_to_num(0, 0, 0).abs().max().item())
        )
        torch.testing.assert_close(
            our, their, rtol=0, atol=tolerance, equal_nan=True, msg=lambda text: f"{what}: {text}"
        )
    return haloconv.torch.stats()["handled"] - before


def image(draw, shape, dtype, device, integers=False):
    """In either layout; sometimes a slice, or not aligned."""
    larger = [size + (draw.random() < 0.1) for size in shape]
    x = (torch.randint(-4, 5, larger) if integers else torch.randn(larger) + 1).to(device, dtype)
    if x.dim() in FORMATS and draw.random() < 0.5:
        x = x.contiguous(memory_format=FORMATS[x.dim()])
    return x[tuple(slice(-size, None) for size in shape)]


def with_gradients(draw, function, *tensors, integers=False):
    """A call that gives the result and the gradients."""
    seed = draw.random()

    def run():
        leaves = [t if t is None else t.detach().requires_grad_() for t in tensors]
        y, *state = tree_leaves(function(*leaves))
        torch.manual_seed(0)
        # With a mean, the sum for a norm's weight would cancel, and show only the roundings of either side.
        gradient = image(random.Random(seed), y.shape, y.dtype, y.device, integers).sub_(int(not integers))
        return y, state, torch.autograd.grad(y, [leaf for leaf in leaves if leaf is not None], gradient)

    return run


def draw_norm(draw, device):
    dtype, kind, groups = draw.choice(TYPES), draw.choice(["group", "batch", "instance"]), draw.randint(1, 3)
    shape = [
        draw.randint(2, 4),
        groups * draw.choice([1, 2, 8]),
        *(draw.randint(4, 8) for _ in range(draw.randint(1, 3))),
    ]
    listed = torch.float if dtype != torch.double and draw.random() < 0.5 else dtype
    weight, bias, mean, variance = (torch.rand(shape[1]).add(0.5).to(device, listed) for _ in range(4))
    weight, bias = (None, None) if draw.random() < 0.2 else (weight, bias)
    training, tracks = draw.random() < 0.7, draw.random() < 0.7

    def norm(x, weight, bias):
        if kind == "group":
            return F.group_norm(x, groups, weight, bias)
        running = [mean.clone(), variance.clone()] if tracks else [None, None]
        return getattr(F, f"{kind}_norm")(x, *running, weight, bias, training, 0.25), running

    return with_gradients(draw, norm, image(draw, shape, dtype, device), weight, bias)


def draw_layer_norm(draw, device):
    dtype, rms = draw.choice(TYPES), draw.random() < 0.3 and device == "cuda"
    shape = [draw.randint(2, 5) for _ in range(draw.randint(1, 3))] + [draw.choice([3, 8, 48, 96, 770])]
    inner = shape[-draw.randint(1, 2) :]
    weight, bias = (None if draw.random() < 0.2 else torch.rand(inner).add(0.5).to(device, dtype) for _ in range(2))
    x, eps = image(draw, shape, dtype, device), draw.choice([None, 0.1])
    if rms:
        return with_gradients(draw, lambda x, weight: F.rms_norm(x / 1024, inner, weight, eps), x, weight)
    return with_gradients(draw, lambda x, weight, bias: F.layer_norm(x, inner, weight, bias), x, weight, bias)


def draw_padding(draw, device):
    rank, mode = draw.randint(1, 3), draw.choice(["constant", "replicate", "reflect", "circular"])
    shape = [draw.randint(1, 3), draw.choice([1, 3, 8]), *(draw.randint(2, 9) for _ in range(rank))][
        draw.random() < 0.2 :
    ]
    amounts = [draw.randint(-(draw.random() < 0.1), 2) for _ in range(2 * rank)]
    value = draw.choice([None, -2, 0.1, torch.inf, 1e6]) if mode == "constant" else None
    x = image(draw, shape, draw.choice(TYPES), device, integers=True)
    return with_gradients(draw, lambda x: F.pad(x, amounts, mode, value), x, integers=True)


def draw_upsampling(draw, device, linear):
    rank = draw.randint(1, 3)
    shape = [draw.randint(1, 2), draw.choice([1, 3, 8]), *(draw.randint(1, 9) for _ in range(rank))]
    options = {
        "mode": ("linear", "bilinear", "trilinear")[rank - 1] if linear else draw.choice(["nearest", "nearest-exact"])
    }
    if linear:
        options["align_corners"] = draw.random() < 0.5
    if draw.random() < 0.5:
        options["size"] = [draw.randint(1, 14) for _ in range(rank)]
    else:
        options["scale_factor"] = [draw.choice([1.0, 2.0, 2.0, 3.0, 1.5, 1.1, 0.5]) for _ in range(rank)]
    # PyTorch sums 16-bit gradients in 16 bits.
    x = image(draw, shape, draw.choice(TYPES[:2] if linear else TYPES[:3]), device, integers=not linear)
    return with_gradients(draw, lambda x: F.interpolate(x, **options), x, integers=not linear)


def draw_pooling(draw, device):
    rank, is_max = draw.randint(2, 3), draw.random() < 0.5
    shape = [draw.randint(1, 2), draw.choice([1, 3, 8]), *(draw.choice([3, 5, 8, 16]) for _ in range(rank))]
    window = [draw.randint(1, 3) for _ in range(draw.choice([1, rank]))]
    options = {"stride": draw.choice([None, None, 1, 2]), "ceil_mode": draw.random() < 0.3}
    options["padding"] = [draw.randint(0, size // 2) + (draw.random() < 0.02) for size in window]
    options |= {"return_indices": True} if is_max else {"count_include_pad": draw.random() < 0.5}
    x = image(draw, shape, draw.choice(TYPES if is_max else TYPES[:2]), device, integers=True)
    if device == "cuda" and not is_max and any(options["padding"]):
        x = x.contiguous()  # With channels last, PyTorch 2.11's gradient is wrong.
    if is_max and draw.random() < 0.3:
        x[x == 4] = torch.nan
    pool = getattr(F, f"{'max' if is_max else 'avg'}_pool{rank}d")
    return with_gradients(draw, lambda x: pool(x, window, **options), x, integers=True)


def draw_copy(draw, device):
    shape = [draw.choice([1, 2, 3, 8]) for _ in range(draw.randint(1, 6))]
    dtype, other = draw.choice(TYPES), [size if draw.random() < 0.6 else 1 for size in shape][draw.randint(0, 1) :]
    x, repeated = image(draw, shape, dtype, device), image(draw, other, dtype, device)
    order, to = draw.sample(range(len(shape)), len(shape)), draw.choice(TYPES)
    return draw.choice(
        [
            lambda: (x * repeated, repeated * x, x / repeated, repeated / x),
            lambda: torch.cat([x, x.flip(0).contiguous(), x][: 1 + order[0] % 3], order[-1] - order[0] % 2 * x.dim()),
            lambda: x.permute(order).contiguous(),
            lambda: x.permute(order).to(to),
            lambda: torch.empty_like(x, dtype=to).copy_(repeated),
        ]
    )


@pytest.mark.parametrize(
    ("make", "exact"),
    [
        (draw_norm, False),
        (draw_layer_norm, False),
        (draw_padding, True),
        (lambda *both: draw_upsampling(*both, linear=False), True),
        (lambda *both: draw_upsampling(*both, linear=True), False),
        (draw_pooling, False),
        (draw_copy, True),
    ],
    ids=["norms", "layer norms", "padding", "nearest", "linear", "pooling", "copies"],
)
def test_random_calls_equal_pytorchs(make, exact, device):
    calls = [(seed, make(random.Random(seed), device)) for seed in range(300 if device == "cpu" else 100)]
    handled = [assert_as_pytorch(call, exact, f"seed {seed}") for seed, call in calls]
    assert sum(count > 0 for count in handled) > 0.4 * len(handled)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", TYPES[:3])
def test_what_a_norm_saves_is_what_pytorch_saves(device, dtype, training):
    x = torch.randn(3, 8, 4, 4).to(device, dtype)
    w = torch.rand(8).to(device, torch.float if dtype == torch.half else dtype) + 0.5
    calls = [lambda: aten.native_batch_norm(x, w, w, w.clone(), w.clone(), training, 0.1, 1e-3)]
    narrow = w.to(dtype)
    calls.append(lambda: aten.native_group_norm(x, narrow, None, 3, 8, 16, 2, 1e-3))
    calls.append(lambda: aten.native_layer_norm(x.mT, [4], narrow[:4], None, 1e-3))
    if device == "cuda":
        calls.append(lambda: aten._fused_rms_norm(x, [4], narrow[:4], None))
        calls.append(lambda: aten.cudnn_batch_norm(x, w, w, w.clone(), w.clone(), training, 0.1, 1e-3)[:3])
    assert all(assert_as_pytorch(call) for call in calls)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("forward_is_ours", [True, False])
def test_either_side_may_run_the_backward_pass_of_the_others_forward(device, layout, forward_is_ours):
    x = torch.randn(8, 32, 8, 8, device=device).half().contiguous(memory_format=layout).requires_grad_()
    w, gradient = torch.rand(32, device=device) + 0.5, torch.randn_like(x)

    def forward():
        return F.group_norm(F.batch_norm(x, None, None, w, w, True), 4, w.half(), w.half())

    (expected,) = torch.autograd.grad(forward(), x, gradient)
    with enabled(everything=True) if forward_is_ours else torch.enable_grad():
        y = forward()
    with torch.enable_grad() if forward_is_ours else enabled(everything=True):
        (found,) = torch.autograd.grad(y, x, gradient)
    assert haloconv.torch.stats()["handled"] >= 2
    torch.testing.assert_close(found, expected, rtol=0, atol=2**-6)


def test_copies_of_tensors_that_overlap_or_are_not_what_their_memory_holds(device):
    def x():
        return torch.arange(24.0, device=device).view(4, 6)

    calls = [
        lambda: (t := x(), t[:, 1:].copy_(t[:, :-1]))[0],
        lambda: (t := x(), t[:, :3].copy_(t[:, 3:]))[0],
        lambda: x()[:1].expand(4, 6).copy_(x()),
        lambda: x().t().copy_(torch._neg_view(x()).t().contiguous()),
        lambda: x()[:, 1:].copy_(torch._neg_view(x())[:, 1:]),
        lambda: torch._neg_view(x())[:, 1:].copy_(x()[:, 1:]).resolve_neg(),
        lambda: x()[:, 1:].copy_(torch._efficientzerotensor((4, 6), device=device)[:, 1:]),
        lambda: (t := x(), torch._lazy_clone(t)[:, 1:].copy_(t[:, :-1]), t)[1:],
        lambda: x()[:, 1:].copy_(x()),
    ]
    assert sum(assert_as_pytorch(call, exact=True, what=f"call {number}") for number, call in enumerate(calls)) >= 2


def test_running_statistics_that_are_one_tensor_are_left_to_pytorch(device):
    x = torch.randn(2, 3, 4, device=device)
    assert assert_as_pytorch(lambda: F.batch_norm(x, (both := torch.ones(3, device=device)), both, training=True)) == 0


@pytest.mark.parametrize("last", [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("axis", range(-1, 6))
def test_joins_of_volumes(device, last, axis):
    shapes = [(2, 3, 4, 5, 6), tuple(1 if each == axis % 5 else each + 2 for each in range(5))]
    pieces = [torch.randn(shape, device=device) for shape in shapes]
    pieces = [each.to(memory_format=FORMATS[5]) if moves else each for each, moves in zip(pieces, last, strict=True)]
    assert_as_pytorch(lambda: torch.cat(pieces, axis), exact=True)
    assert_as_pytorch(lambda: torch.cat(pieces, axis - 1), exact=True)
    assert assert_as_pytorch(lambda: torch.cat(pieces * 2, 1) if axis == 1 else pieces[0].transpose(0, 1).contiguous())


def test_an_activation_in_place_after_an_instance_norm_copies_nothing(device):
    x = torch.randn(2, 3, 8, 8, 8, device=device)
    step = with_gradients(random.Random(0), lambda x: F.instance_norm(x).relu_(), x)
    assert_as_pytorch(step)
    with enabled():
        assert "CopySlices" not in type(F.instance_norm(x.requires_grad_()).relu_().grad_fn).__name__


@pytest.mark.parametrize("activation", [F.relu, F.leaky_relu, F.silu, F.gelu])
@pytest.mark.parametrize("shape", [(2, 8, 5, 6), (1, 8, 3, 1, 6)])
@pytest.mark.parametrize("x_is_last", [False, True])
def test_an_activations_gradient_in_another_layout(device, activation, shape, x_is_last):
    x, gradient = torch.randn((2, *shape), device=device)
    with enabled(everything=True):  # Such a layer is what tells the library to expect it.
        weight = torch.randn(8, 8, 3, 3, device=device).to(memory_format=torch.channels_last)
        F.conv2d(torch.randn(2, 8, 5, 6, device=device, requires_grad=True), weight)
    x, gradient = (t.to(memory_format=FORMATS[t.dim()]) if (t is x) == x_is_last else t for t in (x, gradient))
    x.requires_grad_()
    assert assert_as_pytorch(lambda: torch.autograd.grad(activation(x), x, gradient)) == 1
    if device == "cpu":
        with enabled(everything=True):
            y = activation(x)
            assert peak_bytes(lambda: torch.autograd.grad(y, x, gradient)) == x.nbytes


def test_every_element_is_written_and_results_repeat(device):
    x = torch.randn(2, 8, 9, 16, device=device, requires_grad=True)
    with enabled(everything=True), poisoned_allocations():
        y = [F.interpolate(F.group_norm(F.pad(x, (1, 2)), 2), scale_factor=2) for _ in range(2)]
        gradients = [torch.autograd.grad(each.square().sum(), x)[0] for each in y]
    assert torch.equal(*y)
    assert torch.equal(*gradients)


def test_second_derivatives(device):
    x, w = (torch.randn(shape, device=device, dtype=torch.double, requires_grad=True) for shape in ((2, 4, 3, 3), 4))

    def layers(x, w):
        x = F.interpolate(F.pad(F.group_norm(x, 2, w, w), (1, 1, 1, 0), "reflect"), scale_factor=2, mode="bilinear")
        return F.layer_norm(F.batch_norm(x, None, None, w, w, True).movedim(1, -1), [4], w, w)

    with enabled(everything=True):
        assert torch.autograd.gradgradcheck(layers, (x, w), fast_mode=True)
    assert haloconv.torch.stats()["handled"] > 8


OP_INFOS = ("batch_norm", "group_norm", "instance_norm", "pad", "interpolate", "upsample_bilinear", "upsample_nearest")
OP_INFOS += ("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
OP_INFOS += ("native_batch_norm", "layer_norm", "native_layer_norm", "constant_pad_nd", "mul", "div", "clone")
OP_INFOS += ("max_pool2d", "max_pool3d", "avg_pool2d", "avg_pool3d")


@pytest.mark.parametrize("name", OP_INFOS)
def test_pytorchs_own_samples(name, device):
    # The import would freeze PyTorch's flags for all later tests.
    with mock.patch("torch.backends.disable_global_flags"):
        from torch.testing._internal.common_methods_invocations import op_db

    infos = [info for info in op_db if info.name.removeprefix("nn.functional.") == name]
    handled = 0
    for info, dtype in itertools.product(infos, [torch.float] if device == "cpu" else [torch.float, torch.half]):
        samples = list(info.sample_inputs(device, dtype, requires_grad=True))
        samples += [each.sample_input for each in info.error_inputs(device)] if info.error_inputs_func else []
        for sample in samples:

            def run(info=info, sample=sample):
                given = (sample.input, sample.args, sample.kwargs)
                x, arguments, keywords = tree_map(fresh, given)
                y = tree_leaves(info(x, *arguments, **keywords))[0]
                leaves = [t for t in tree_leaves((x, arguments, keywords)) if getattr(t, "requires_grad", False)]
                ramp = torch.arange(y.numel(), device=device).remainder(7).view(y.shape).to(y.dtype) / 4
                return y, torch.autograd.grad(y, leaves, ramp, allow_unused=True) if y.requires_grad else ()

            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                handled += assert_as_pytorch(run, what=f"{info.full_name} {sample.summary()}")
    assert handled > 0


def fresh(value):
    """A norm changes its running statistics."""
    if not isinstance(value, torch.Tensor):
        return value
    return (value.detach().clone() if value.dim() == 1 else value.detach()).requires_grad_(value.requires_grad)
