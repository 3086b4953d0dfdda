"""haloconv.torch.conv against the same steps in PyTorch's own operators."""

import random

import pytest
import torch
import torch.nn.functional as F

import haloconv.torch
from haloconv.torch import conv
from haloconv.torch._operator.operators import conv_operator
from haloconv.torch._operator.options import Options
from haloconv.torch._reference import poisoned_allocations
from torch_support import enabled, integers, needs_gpu, peak_bytes

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.5),
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}
MODES = ("zeros", "replicate", "reflect", "circular")


def padded(x, axis, near, far, near_mode, far_mode):
    size = x.shape[axis]

    def source(position):
        mode = near_mode if position < 0 else far_mode if position >= size else "circular"
        mirrored = -position if position < 0 else 2 * (size - 1) - position
        return {"zeros": size, "replicate": min(max(position, 0), size - 1), "reflect": mirrored}.get(
            mode, position % size
        )

    indices = torch.tensor([source(position) for position in range(-near, size + far)], device=x.device)
    return torch.cat([x, torch.zeros_like(x.narrow(axis, 0, 1))], axis).index_select(axis, indices)


def expected(x, weight, bias=None, scale=None, shift=None, x2=None, residual=None, **options):
    rank = x.dim() - 2
    if scale is not None:
        x = x * scale[(..., *[None] * rank)]
    if shift is not None:
        x = x + shift[(..., *[None] * rank)]
    x = F.interpolate(ACTIVATIONS[options["input_activation"]](x), scale_factor=options["upsample"])
    if x2 is not None:
        x = torch.cat([x, x2], 1) if options["join"] == "channels" else torch.cat([x2, x], 2)
    pads = [options[name] for name in ("padding", "padding_end", "pad_mode", "pad_mode_end")]
    for axis, sides in enumerate(zip(*pads, strict=True) if not options["transposed"] else (), 2):
        x = padded(x, axis, *sides)
    crop = options["padding"] if options["transposed"] else [0]
    y = torch.convolution(x, weight, bias, options["stride"], crop, [1], options["transposed"], [0], options["groups"])
    return ACTIVATIONS[options["activation"]](y if residual is None else y + residual)


def draw(seed, device="cpu", dtype=torch.double):
    """The tensors and options of a random call. Each fusion is on about half of the time."""
    rng = random.Random(seed)
    rank, groups, n, c = rng.randint(1, 3), rng.choice((1, 1, 2)), rng.randint(1, 2), rng.choice((2, 4))
    transposed = rng.random() < 0.15

    def sometimes(value, otherwise=None):
        return value if rng.random() < 0.5 else otherwise

    def axes(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    def tensor(*shape):
        values = torch.randn(shape, dtype=dtype, device=device)
        if len(shape) < 3:
            return values
        last = values.movedim(1, -1).contiguous().movedim(-1, 1)
        return rng.choice([values, last, last, torch.cat([last, last], 1)[:, shape[1] :]])

    zeros, pad = ["zeros"] * rank, axes(0, 1)
    options = {
        "stride": axes(1, 1, 2),
        "groups": groups,
        "transposed": transposed,
        "padding": pad,
        "padding_end": pad if transposed else sometimes(axes(0, 1, 2), pad),
        "pad_mode": zeros if transposed else sometimes(axes(*MODES), zeros),
        "pad_mode_end": zeros if transposed else sometimes(axes(*MODES), zeros),
        "upsample": sometimes(axes(1, 2), [1] * rank),
        "join": rng.choice(("channels", "depth")),
        "input_activation": sometimes(rng.choice(list(ACTIVATIONS))),
        "activation": sometimes(rng.choice(list(ACTIVATIONS))),
        "input_slope": 0.5,
        "slope": 0.5,
    }
    size, vector = axes(3, 4), rng.choice(((c,), (n, c)))
    grown = [extent * factor for extent, factor in zip(size, options["upsample"], strict=True)]
    x2 = sometimes(tensor(n, 2, *grown) if options["join"] == "channels" else tensor(n, c, 2, *grown[1:]))
    inputs = c + 2 * (x2 is not None and options["join"] == "channels")
    tensors = {
        "x": tensor(n, c, *size),
        "weight": tensor(*((inputs, 4 // groups) if transposed else (4, inputs // groups)), *axes(1, 2, 3)),
        "bias": sometimes(tensor(4)),
        "scale": sometimes(tensor(*vector)),
        "shift": sometimes(tensor(*vector)),
        "x2": x2,
    }
    tensors["residual"] = sometimes(tensor(*expected(**tensors, **options).shape))
    return {name: value.detach().requires_grad_() for name, value in tensors.items() if value is not None}, options


def check_against_pytorch(tensors, options, function=conv):
    truth = expected(**tensors, **options)
    y, moments = function(**tensors, **options, moments=True)
    torch.testing.assert_close(y, truth)
    variance, mean = torch.var_mean(truth.detach().flatten(2), 2, correction=0)
    torch.testing.assert_close(moments, torch.stack([mean, variance], 2))
    assert not moments.requires_grad
    dy, wanted = torch.randn_like(truth), [tensor for tensor in tensors.values() if tensor.requires_grad]
    torch.testing.assert_close(torch.autograd.grad(y, wanted, dy), torch.autograd.grad(truth, wanted, dy))


def test_random_calls_equal_the_separate_steps(device):
    for seed in range(150):
        tensors, options = draw(seed, device)
        for tensor in list(tensors.values())[1:] if seed % 2 else ():
            tensor.requires_grad_(torch.rand(()).item() < 0.5)
        with poisoned_allocations():
            check_against_pytorch(tensors, options)


@pytest.mark.parametrize("left", ["d", "w", "dw"])
def test_gradients_may_be_left_to_pytorch(left, device):
    with enabled(passes_to_leave=left):
        for seed in range(60):
            check_against_pytorch(*draw(seed, device))
    assert haloconv.torch.stats()["passed_on"] > 0


@pytest.mark.parametrize(("joined", "left"), [(False, 2), (True, 1)], ids=["plain", "PyTorch would assemble the input"])
def test_a_gradient_is_kept_where_passing_on_would_cost_a_pass_over_memory(joined, left):
    x, w = (torch.ones(shape, requires_grad=True) for shape in ((1, 4, 2, 2, 2), (4, 4, 3, 3, 3)))
    with enabled(passes_to_leave="fdwb"):
        (conv(x[:, :2], w, padding=1, x2=x[:, 2:]) if joined else conv(x, w, padding=1)).sum().backward()
    assert haloconv.torch.stats()["passed_on"] == left


def test_a_data_gradient_that_is_left_takes_no_more_memory_than_pytorchs():
    x, w = torch.ones(1, 64, 64, 64, dtype=torch.double, requires_grad=True), torch.ones(1, 64, 1, 1).double()
    with enabled(passes_to_leave="d"):
        y = conv(x, w).sum()
        ours = peak_bytes(lambda: torch.autograd.grad(y, x))
    assert haloconv.torch.stats()["passed_on"] == 1
    y = torch.conv2d(x, w).sum()
    assert ours < peak_bytes(lambda: torch.autograd.grad(y, x)) + x.nbytes / 2


def test_a_bias_gradient_keeps_its_type_under_autocast(device):
    x, w = (integers(*shape, dtype=torch.bfloat16, device=device) for shape in ((2, 4, 3, 3), (4, 4, 1, 1)))
    options = Options((1, 1), (0, 0), (0, 0), (1, 1), (0, 0)).text()
    with torch.autocast(device, torch.bfloat16):
        (gradient,) = torch.ops.haloconv.conv_backward(x, x, w, None, None, None, options, "b")
    torch.testing.assert_close(gradient, x.sum((0, 2, 3)), rtol=0, atol=0)


def test_a_leaky_relu_keeps_a_slope_of_zero():
    assert conv(-torch.ones(1, 1, 1), torch.ones(1, 1, 1), activation="leaky_relu", slope=0).item() == 0


@pytest.mark.parametrize("seed", range(3))
def test_first_and_second_derivatives(seed):
    tensors, options = draw(seed)

    def call(*values):
        return conv(**dict(zip(tensors, values, strict=True)), **options)

    assert torch.autograd.gradcheck(call, list(tensors.values()), fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, list(tensors.values()), fast_mode=True)


def test_second_derivatives_when_one_tensor_has_two_roles():
    x, w = (torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((1, 2, 4), (2, 4, 3)))
    results = []
    for y in (conv(x, w, padding=1, x2=x, residual=x), F.conv1d(torch.cat([x, x], 1), w, padding=1) + x):
        (dx,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        results.append((dx, *torch.autograd.grad(dx.square().sum(), (x, w))))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_opcheck(memory_format, device):
    def tensor(*shape):
        values = torch.randn(shape, device=device)
        return (values.contiguous(memory_format=memory_format) if len(shape) == 4 else values).requires_grad_()

    modes = ("reflect", "zeros")
    fusions = {"upsample": (2, 1), "pad_mode": modes, "input_activation": "silu", "activation": "relu", "moments": True}
    options = Options((1, 1), (1, 1), (1, 1), (1, 1), (0, 0), join="channels", **fusions)
    shapes = ((2, 3, 2, 4), (4, 5, 3, 3), (4,), (2, 2, 4, 4), (2, 3), (2, 3), (2, 4, 4, 4))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.library.opcheck(conv_operator, (*(tensor(*shape) for shape in shapes), options.text()))


@pytest.mark.parametrize(("seed", "dynamic"), [(4, False), (5, True)])
def test_under_torch_compile(seed, dynamic, device):
    compiled = torch.compile(conv, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    check_against_pytorch(*draw(seed, device), compiled)


def test_autocast_rounds_images_and_filters_but_not_scales(device):
    x, w, bias, residual = (integers(*s, device=device) for s in ((1, 2, 5), (3, 2, 3), (3,), (1, 3, 3)))
    scale = torch.full((2,), 2.0, device=device)
    with torch.autocast(device, torch.bfloat16):
        y, moments = conv(x, w.requires_grad_(), bias, scale=scale, residual=residual, moments=True)
    assert (y.dtype, moments.dtype) == (torch.bfloat16, torch.float)
    assert torch.equal(y.float(), F.conv1d(2 * x, w, bias) + residual)
    assert torch.autograd.grad(y.sum(), w)[0].dtype == torch.float


def test_a_join_saves_no_copy_and_its_gradients_share_one_pass():
    x, x2, w = (torch.randn(shape, requires_grad=True) for shape in ((1, 2, 4, 4), (1, 3, 4, 4), (2, 5, 3, 3)))
    y = conv(x, w, padding=1, x2=x2)
    assert {t.data_ptr() for t in y.grad_fn.saved_tensors if t is not None} == {t.data_ptr() for t in (x, x2, w)}
    dx, dx2 = torch.autograd.grad(y.sum(), (x, x2))
    assert dx.untyped_storage().data_ptr() == dx2.untyped_storage().data_ptr()
    assert haloconv.torch.stats()["handled"] == 3


@needs_gpu
def test_in_a_cuda_graph():
    tensors, options = draw(6, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.graph(graph):
            y = conv(**tensors, **options)
        tensors["x"].normal_()
        graph.replay()
        torch.testing.assert_close(y, expected(**tensors, **options))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [1.0]}, "x is a list, but must be a tensor"),
        ({"x": torch.ones(2, 3)}, "x has 2 axes"),
        ({"weight": torch.ones(4, 3, 3)}, "weight has 3 axes, but must have 4"),
        ({"weight": torch.ones(4, 3, 3, 3).double()}, "weight is torch.float64 on cpu, but must be torch.float32"),
        (
            {"x2": torch.ones(2, 1, 5, 4), "weight": torch.ones(4, 4, 3, 3)},
            r"x2 has shape \(2, 1, 5, 4\), but must be \(2, 1, 5, 5\)",
        ),
        ({"x2": torch.ones(2, 2, 1, 5), "join": "depth"}, r"x2 has shape .* must be \(2, 3, 1, 5\)"),
        ({"x2": torch.ones(2, 1, 5, 5)}, "4 channels.* takes 3"),
        ({"x2": torch.ones(2, 1, 5, 5), "join": "width"}, "join is 'width'"),
        ({"scale": torch.ones(2)}, r"scale has shape \(2,\), but must be \(3,\) or \(2, 3\)"),
        ({"scale": torch.ones(3), "shift": torch.ones(2, 3)}, r"shift has shape \(2, 3\), but must be \(3,\)"),
        ({"residual": torch.ones(2, 4, 5, 5)}, r"residual has shape .* must be \(2, 4, 3, 3\)"),
        ({"activation": "tanh"}, "activation is 'tanh'"),
        ({"activation": "leaky_relu", "slope": float("nan")}, "slope is nan"),
        ({"pad_mode": "mirror"}, "pad_mode is 'mirror'"),
        ({"pad_mode": "reflect", "padding": 5}, "pad is 5.*less than the input's size"),
        ({"upsample": 0}, "upsample has 0, but must be at least 1"),
        ({"stride": [1, 1, 1]}, "stride is .* 2 spatial axes"),
    ],
)
def test_bad_input_is_refused_by_name(changes, message):
    with pytest.raises(haloconv.InvalidArgumentError, match=message):
        conv(**{"x": torch.ones(2, 3, 5, 5), "weight": torch.ones(4, 3, 3, 3), **changes})
