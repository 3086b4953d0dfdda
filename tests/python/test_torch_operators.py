"""The six convolution operators give PyTorch's values, strides and errors."""

import dataclasses
import functools
import re

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

import haloconv.torch
from haloconv._problem import forward_problem
from haloconv.torch._compare import pass_call
from haloconv.torch._operator.options import Geometry
from haloconv.torch._reference import Sample
from torch_support import assert_exact, everything_handled, integers

OPERATORS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
aten = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@functools.cache
def op_info(name):
    # Unless it is told otherwise, importing this forbids later changes to torch.backends.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return next(op for op in op_db if op.name == f"nn.functional.{name}")


def output_and_gradients(op, sample):
    y = op(sample.input, *sample.args, **sample.kwargs)
    tensors = [tensor for tensor in (sample.input, *sample.args) if isinstance(tensor, torch.Tensor)]
    weights = torch.linspace(-1, 1, y.numel(), dtype=y.dtype, device=y.device).view(y.shape)
    return [y, *torch.autograd.grad(y, tensors, weights)]


@pytest.mark.parametrize("dtype", [torch.double, torch.cdouble])
@pytest.mark.parametrize("name", OPERATORS)
def test_opinfo_samples(name, dtype, device):
    op = op_info(name)
    samples = list(op.sample_inputs(device, dtype, requires_grad=True))
    assert samples
    for sample in samples:
        expected = output_and_gradients(op, sample)
        with everything_handled():
            results = output_and_gradients(op, sample)
        torch.testing.assert_close(results, expected, rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize("fallback", [True, False])
def test_opinfo_error_inputs(device, fallback):
    cases = [(op, case) for op in map(op_info, OPERATORS) if op.error_inputs_func for case in op.error_inputs(device)]
    assert len(cases) > 20
    with haloconv.torch.enable(fallback=fallback, cpu=True):
        for op, case in cases:
            with pytest.raises(case.error_type, match=case.error_regex):
                op(case.sample_input.input, *case.sample_input.args, **case.sample_input.kwargs)


def backward(y, x, w):
    return aten.convolution_backward(y, x, w, None, [1], [0], [1], False, [0], 1, [True, True, False])


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: F.conv1d(x, w.double()),
        lambda x, w: F.conv1d(x, w, x.new_ones(2, dtype=torch.double)),
        lambda x, w: F.conv1d(x, w, x.new_ones(3)),
        lambda x, w: F.conv1d(x, w, padding=-1),
        lambda x, w: F.conv1d(x, w, groups=0),
        lambda x, w: F.conv1d(x, w, stride=(1, 1)),
        lambda x, w: aten.convolution_backward(x, x, w, None, [1, 1], [1], [1], False, [0], 1, [True, True, False]),
        lambda x, w: F.conv1d(x, w, dilation=5),
        lambda x, w: F.conv1d(x[..., :0], w, padding=2),
        lambda x, w: F.conv_transpose1d(x, w, output_padding=1),
        lambda x, w: aten.convolution(x, w, None, [1], [0], [1], False, [-1], 1),
        lambda x, w: backward(x[0], x, w),
        lambda x, w: backward(x[..., :3].double(), x, w),
    ],
)
def test_bad_input_raises_what_pytorch_raises(call, device):
    x, w = integers(2, 2, 5, device=device), integers(2, 2, 3, device=device)
    with pytest.raises(RuntimeError) as theirs:
        call(x, w)
    with everything_handled():
        # A route is remembered, and must not be mistaken for the bad call's.
        backward(F.conv1d(x, w, x.new_ones(2)), x, w)
        with pytest.raises(theirs.type, match=re.escape(str(theirs.value).splitlines()[0])):
            call(x, w)


@pytest.mark.parametrize("name", OPERATORS)
def test_first_and_second_derivatives(name, device):
    rank = int(name[-2])
    shapes = [(1, 2, *(4, 3, 2)[:rank]), (2, 1, *[2] * rank), (2,)]
    tensors = [torch.randn(shape, dtype=torch.double, device=device, requires_grad=True) for shape in shapes]
    function = functools.partial(getattr(F, name), stride=2, padding=1, groups=2)
    with everything_handled():
        assert torch.autograd.gradcheck(
            function, tensors, fast_mode=True, check_forward_ad=True, check_batched_grad=True
        )
        assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


ARRANGEMENTS = {
    "first": lambda t: t,
    "last": channels_last,
    "offset": lambda t: torch.cat([t.new_zeros(1), t.flatten()])[1:].view(t.shape),
    "slice of first": lambda t: torch.cat([t, t], 1)[:, t.shape[1] :],
    "slice of last": lambda t: channels_last(torch.cat([t, t], 1))[:, t.shape[1] :],
    "every other": lambda t: torch.stack([t, t], -1)[..., 0],
    "expanded": lambda t: t[..., :1].expand(t.shape),
}


@st.composite
def layers(draw, batches=(0, 1, 2, 3)):
    """Shapes of x, w and y, and the geometry."""
    rank, groups, transposed = draw(st.integers(1, 3)), draw(st.integers(1, 3)), draw(st.booleans())

    def axes(least, most):
        return draw(st.lists(st.integers(least, most), min_size=rank, max_size=rank))

    c, k = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    stride = axes(1, 3)
    extra = [draw(st.integers(0, step - 1)) * transposed for step in stride]
    geometry = Geometry(stride, axes(0, 2), axes(1, 2), transposed, extra, groups)
    x = (draw(st.sampled_from(batches)), c * groups, *axes(1, 6))
    w = (*((c * groups, k) if transposed else (k * groups, c)), *axes(1, 3))
    try:
        return x, w, forward_problem(x, w, None, *geometry).shape("y")[0], geometry
    except haloconv.InvalidArgumentError:
        assume(False)


def all_passes(x, w, y, bias, geometry):
    gradients = aten.convolution_backward(y, x, w, bias.shape, *geometry, [True, True, True])
    return [aten.convolution(x, w, bias, *geometry), *gradients]


def meaningful_strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1 and tensor.numel()]


def check_layer(device, layer, dtype, arrangements):
    *shapes, geometry = layer
    tensors = [
        ARRANGEMENTS[a](integers(*s, dtype=dtype, device=device)) for a, s in zip(arrangements, shapes, strict=True)
    ]
    tensors.append(integers(2 * shapes[2][1], dtype=dtype, device=device)[::2])
    expected = all_passes(*(tensor.to("cpu", torch.double).contiguous() for tensor in tensors), geometry)
    with everything_handled(passes=4):
        results = all_passes(*tensors, geometry)
    assert_exact(results, expected)
    with FakeTensorMode() as mode:
        predicted = all_passes(*map(mode.from_tensor, tensors), geometry)
    assert list(map(meaningful_strides, results)) == list(map(meaningful_strides, predicted))


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float, torch.double], ids=str)
# On a GPU most examples compile kernels of their own.
@settings(max_examples=6 if torch.cuda.is_available() else 40)
@given(layer=layers(), arrangements=st.tuples(*[st.sampled_from(sorted(ARRANGEMENTS))] * 3))
def test_random_layers_are_exact_and_have_the_predicted_strides(device, layer, dtype, arrangements):
    check_layer(device, layer, dtype, arrangements)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize(
    ("x", "w", "stride", "transposed", "groups"),
    [
        ((2, 32, 6, 10, 16), (16, 32, 3, 3, 3), 1, False, 1),
        ((2, 32, 4, 6, 8), (32, 16, 4, 4, 4), 2, True, 1),
        ((2, 64, 4, 6, 8), (64, 32, 2, 2, 2), 2, True, 1),
        ((2, 16, 12, 24), (16, 1, 5, 5), 1, False, 16),
    ],
    ids=["dense", "transposed", "upsampling", "depthwise"],
)
def test_layers_of_the_fast_kernels_in_any_arrangement(device, x, w, stride, transposed, groups, arrangement):
    geometry = Geometry([stride], [1], [1], transposed, [0], groups)
    y = forward_problem(x, w, None, *geometry).shape("y")[0]
    check_layer(device, (x, w, y, geometry), torch.half, [arrangement] * 3)


@settings(max_examples=40)
@given(layer=layers(batches=(1, 2)))
def test_the_sampled_reference_tells_right_from_wrong(layer):
    *shapes, geometry = layer
    x, w, y = (torch.randn(shape, dtype=torch.double) for shape in shapes)
    bias = torch.randn(y.shape[1], dtype=torch.double)
    for pass_ in "fdw":
        sample = Sample(
            dataclasses.replace(forward_problem(x.shape, w.shape, None, *geometry), pass_=pass_), x, w, y, bias
        )
        right = pass_call(pass_, x, w, y, bias, geometry)()
        assert sample.error(right) < 1e-12
        assert sample.error(right + 0.01) > 1e-4


def test_one_number_stands_for_every_axis(device):
    x, w = integers(1, 2, 5, 6, 7, device=device), integers(3, 2, 2, 2, 2, device=device)
    expected = F.conv3d(x.double(), w.double(), stride=2, padding=1)
    with everything_handled():
        assert_exact([aten.convolution(x, w, None, [2], [1], [1], False, [0], 1)], [expected])


def test_a_view_with_other_strides_or_alignment_gets_its_own_route(device):
    store, w = (
        integers(1 + 16 * 8**3, dtype=torch.half, device=device),
        integers(16, 16, 3, 3, 3).to(device, torch.half),
    )
    aligned, offset = (channels.view(1, 8, 8, 8, 16).movedim(-1, 1) for channels in (store[:-1], store[1:]))
    views = [aligned, offset, aligned.transpose(2, 3), aligned]
    expected = [F.conv3d(view.cpu().double(), w.cpu().double(), padding=1) for view in views]
    with everything_handled(passes=4):
        assert_exact([F.conv3d(view, w, padding=1) for view in views], expected)
