"""haloconv.torch.norm against PyTorch's own functions. tests/norm checks the kernels' arithmetic more closely."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad

import haloconv
from haloconv.torch import norm
from haloconv.torch._reference import poisoned_allocations
from torch_support import needs_gpu

KINDS = ["instance", "group", "batch", "layer", "rms", "l2", "scale"]
ACTIVATIONS = {
    None: lambda z: z,
    "relu": F.relu,
    "leaky_relu": lambda z: F.leaky_relu(z, 0.2),
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda z: F.gelu(z, approximate="tanh"),
}


def by_pytorch(x, kind, weight=None, bias=None, *, activation=None, residual=None, groups=1, factor=1, **batch):
    def along_channels(parameter):
        return parameter.reshape(*parameter.shape, *[1] * (x.dim() - 2))

    running = batch.get("running_mean"), batch.get("running_var")
    z = {
        "instance": lambda: F.instance_norm(x),
        "group": lambda: F.group_norm(x, groups),
        "batch": lambda: F.batch_norm(x, *running, training=batch.get("training", True)),
        "layer": lambda: F.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1),
        "rms": lambda: F.rms_norm(x.movedim(1, -1), x.shape[1:2], eps=1e-5).movedim(-1, 1),
        "l2": lambda: F.normalize(x, eps=1e-5),
        "scale": lambda: x,
    }[kind]() * factor
    z = z if weight is None else z * along_channels(weight)
    z = z if bias is None else z + along_channels(bias)
    return ACTIVATIONS[activation](z if residual is None else z + residual)


def ours(*arguments, **keywords):
    with poisoned_allocations():
        return norm(*arguments, slope=0.2, **keywords)


def placed(values, how):
    """The same values, lying otherwise in memory."""
    if "last" in how:
        values = values.movedim(1, -1).contiguous().movedim(-1, 1)
    if "slice" in how:
        wider = torch.cat([values[:, :1], values], 1)
        return (placed(wider, "last") if "last" in how else wider)[:, 1:]
    return values


def results(function, tensors, gradient, **keywords):
    leaves = {name: each.detach().requires_grad_() for name, each in tensors.items()}
    y = function(**leaves, **keywords)
    return [y, *torch.autograd.grad(y, list(leaves.values()), gradient.to(y.dtype))]


def assert_like_pytorch(function, tensors, gradient, tolerance=1e-10, **keywords):
    made = results(function, tensors, gradient, **keywords)
    # PyTorch's own backward passes are not safe with every mix of layouts.
    wide = {name: each.double().contiguous() for name, each in tensors.items()}
    expected = results(by_pytorch, wide, gradient.contiguous(), **keywords)
    for result, value, like in zip(made, expected, [tensors["x"], *tensors.values()], strict=True):
        assert result.dtype == like.dtype
        torch.testing.assert_close(result.double(), value, rtol=tolerance, atol=tolerance)
    assert made[0].stride() == torch.empty_like(tensors["x"]).stride()


PLACEMENTS = st.sampled_from(["first", "last", "first slice", "last slice"])


@settings(max_examples=100)
@given(st.data())
def test_results_and_gradients_match(device, data):
    kind = data.draw(st.sampled_from(KINDS))
    size = data.draw(st.lists(st.integers(2, 4), min_size=1 if kind == "instance" else 0, max_size=3))
    shape = (data.draw(st.integers(2, 3)), data.draw(st.sampled_from([4, 6])), *size)
    parameters = data.draw(st.sampled_from([shape[1:2], shape[:2]]))
    sample = {"dtype": torch.double, "device": device}
    tensors = {"x": placed(torch.randn(shape, **sample), data.draw(PLACEMENTS))}
    for name in ("weight", "bias"):
        if data.draw(st.booleans()):
            tensors[name] = torch.randn(*parameters, 2, **sample)[..., 0].clone()
    if data.draw(st.booleans()):
        tensors["residual"] = placed(torch.randn(shape, **sample), data.draw(PLACEMENTS))
    gradient = placed(torch.randn(shape, **sample), data.draw(PLACEMENTS))
    if data.draw(st.booleans()):
        gradient = torch.ones((), **sample).expand(shape)
    # On a GPU, each activation is another set of kernels to compile.
    activation = data.draw(st.sampled_from(list(ACTIVATIONS) if device == "cpu" else ["silu"]))
    keywords = {"kind": kind, "activation": activation, "groups": 2 if kind == "group" else 1, "factor": 1.5}
    assert_like_pytorch(ours, tensors, gradient, 1e-9, **keywords)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
@pytest.mark.parametrize("parameters", [(torch.float, torch.float), (None, None), (None, torch.double)])
def test_sixteen_bits_keep_their_types_under_autocast(device, dtype, parameters):
    x = placed(torch.randn(2, 8, 4, 4, device=device).to(dtype), "last")
    weight, bias = (torch.randn(8, 2, device=device).to(each or dtype)[:, 0] for each in parameters)
    with torch.autocast(device, dtype):
        tensors = {"x": x, "weight": weight, "bias": bias}
        assert_like_pytorch(ours, tensors, torch.randn_like(x), torch.finfo(dtype).eps, kind="instance")


@pytest.mark.parametrize("kind", KINDS)
def test_gradcheck(device, kind):
    shapes = [(2, 4, 3), (4,), (4,), (2, 4, 3)]
    tensors = [torch.randn(shape, dtype=torch.double, device=device, requires_grad=True) for shape in shapes]
    groups = 2 if kind == "group" else 1
    assert torch.autograd.gradcheck(
        lambda x, weight, bias, residual: norm(
            x, kind, weight, bias, groups=groups, activation="silu", residual=residual
        ),
        tensors,
        check_batched_grad=False,
    )


@pytest.mark.parametrize("how", ["direct", "strided statistics", "compiled"])
def test_running_statistics_follow_pytorch(device, how):
    function = torch.compile(norm, fullgraph=True, backend="aot_eager") if how == "compiled" else norm
    running = torch.rand(2, 4, dtype=torch.double, device=device)
    expected = dict(zip(["running_mean", "running_var"], running.clone(), strict=True))
    kept = dict(zip(expected, running.T.contiguous().T if how == "strided statistics" else running, strict=True))
    for training in (True, True, False):
        x = torch.randn(3, 4, 5, dtype=torch.double, device=device) + 2
        gradient = torch.randn_like(x)
        made = results(function, {"x": x}, gradient, kind="batch", training=training, **kept)
        torch.testing.assert_close(
            made, results(by_pytorch, {"x": x}, gradient, kind="batch", training=training, **expected)
        )
        torch.testing.assert_close(kept, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_moments_are_a_hint_that_gradients_ignore(device, kind):
    x = torch.randn(2, 4, 5, dtype=torch.double, device=device)
    moments = torch.stack([x.mean(2), x.var(2, correction=0)], 2).requires_grad_()
    assert_like_pytorch(lambda **rest: norm(moments=moments, **rest), {"x": x}, torch.randn_like(x), kind=kind)
    changed = not torch.allclose(norm(x, kind, moments=moments + 1), norm(x, kind))
    assert changed == (kind in ("instance", "group", "batch"))


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0)])
def test_empty_input_gives_zero_gradients(device, shape):
    tensors = {"x": torch.empty(shape, device=device), "weight": torch.ones(4, device=device)}
    with poisoned_allocations():
        y, x_gradient, weight_gradient = results(norm, tensors, tensors["x"], kind="batch")
    assert y.shape == x_gradient.shape == shape
    assert weight_gradient.tolist() == [0] * 4


@pytest.mark.parametrize(("kind", "groups"), [("group", 2), ("running", 1), ("rms", 1)])
def test_opcheck(device, kind, groups):
    x, residual = (placed(torch.randn(2, 4, 3, 3, device=device), "last").requires_grad_() for _ in range(2))
    weight, bias = (torch.randn(4, device=device, requires_grad=True) for _ in range(2))
    running = torch.rand(2, 4, device=device) if kind == "running" else (None, None)
    rest = (kind, groups, 1e-5, "silu", 0.01, 1.0)
    arguments = (x, weight, bias, residual, None, *running, *rest)
    torch.library.opcheck(torch.ops.haloconv.norm, arguments)
    y, statistics = torch.ops.haloconv.norm(*arguments)
    tensors = [each.detach() for each in (y, x, weight, bias, residual, statistics)]
    torch.library.opcheck(torch.ops.haloconv.norm_backward, (*tensors, None, *rest, [True, False, True, True]))


def test_compiles_as_one_graph_for_any_size(device):
    compiled = torch.compile(lambda **given: norm(**given), fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (3, 5):
        x, residual, gradient = torch.randn(3, 2, 4, size, size, dtype=torch.double, device=device)
        tensors = {"x": placed(x, "last").clone(), "weight": x[0, :, 0, 0].clone(), "residual": residual.clone()}
        assert_like_pytorch(compiled, tensors, gradient, kind="instance", activation="silu")


@needs_gpu
def test_a_first_call_can_be_captured():
    x = torch.zeros(2, 24, 7, 9, device="cuda", dtype=torch.double)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = norm(x, "group", groups=3, activation="gelu")
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, by_pytorch(x, "group", groups=3, activation="gelu"))


def test_a_negated_view_is_read_as_its_values():
    x = torch.randn(2, 3, 4, dtype=torch.cfloat).conj().imag
    torch.testing.assert_close(norm(x, "scale", activation="relu"), F.relu(x))


@pytest.mark.parametrize("kind", [*KINDS, "running"])
def test_second_derivatives(kind):
    x, weight, bias = (torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((2, 4, 3), 4, 4))
    keywords = {"kind": kind, "groups": 2 if kind == "group" else 1, "factor": 1.5, "activation": "silu"}
    if kind == "running":
        mean, variance = torch.rand(2, 4, dtype=torch.double)
        keywords |= {"kind": "batch", "training": False, "running_mean": mean, "running_var": variance}

    def derivatives(function):
        y = function(x, weight=weight, bias=bias, residual=x, **keywords)
        first = torch.autograd.grad(y.square().sum(), (x, weight, bias), create_graph=True)
        return first, torch.autograd.grad(sum(each.square().sum() for each in first), (x, weight, bias))

    torch.testing.assert_close(derivatives(ours), derivatives(by_pytorch))


@pytest.mark.parametrize("compiled", [False, True])
def test_forward_mode_is_refused(compiled):
    def tangent(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(norm(forward_ad.make_dual(x, x.cos()), "rms")).tangent

    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        (torch.compile(tangent, backend="aot_eager") if compiled else tangent)(torch.randn(2, 3, 4))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "weight"}, "kind is 'weight'"),
        ({"activation": "tanh"}, "activation is 'tanh'"),
        ({"x": torch.ones(4)}, r"x has shape \(4,\)"),
        ({"x": torch.ones(2, 4, 3, dtype=torch.int)}, "x is torch.int32"),
        ({"weight": torch.ones(3)}, r"weight has shape \(3,\): it must be \(4,\) or \(2, 4\)"),
        ({"weight": torch.ones(4), "bias": torch.ones(2, 4)}, r"bias has shape \(2, 4\): it must be \(4,\)"),
        ({"bias": torch.ones(4, dtype=torch.int)}, "bias is torch.int32"),
        ({"residual": torch.ones(2, 4, 1)}, r"residual has shape \(2, 4, 1\)"),
        ({"residual": torch.ones(2, 4, 3).half()}, "residual is torch.float16: it must be torch.float32"),
        ({"residual": torch.ones(2, 4, 3, device="meta")}, "residual is on meta"),
        ({"moments": torch.ones(2, 4)}, r"moments has shape \(2, 4\): it must be \(2, 4, 2\)"),
        ({"kind": "group", "groups": 3}, "groups is 3"),
        ({"eps": -1.0}, "eps is -1"),
        ({"training": False}, "running_mean is None"),
        ({"running_mean": torch.ones(4)}, "must be given together"),
        ({"kind": "instance", "running_mean": torch.ones(4), "running_var": torch.ones(4)}, "only a batch norm"),
        ({"x": torch.ones(1, 4), "running_mean": torch.ones(4), "running_var": torch.ones(4)}, "more than 1 value"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(haloconv.InvalidArgumentError, match=message):
        norm(**{"x": torch.ones(2, 4, 3), "kind": "batch", **changes})
