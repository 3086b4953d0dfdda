"""What fuse foresees of a call's result must be what PyTorch returns, on this version and device."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from fuse_support import layout_of
from haloconv.torch._fuse.eager import Scope
from haloconv.torch._fuse.specs import suggested_layout


def calls_on(x):
    """Each is a function, its arguments and its keywords."""
    rank, c = x.dim() - 2, x.shape[1]
    vector, ones = torch.rand(c, device=x.device), (1,) * rank
    for layout, groups in itertools.product((0, 1), {1, c}):
        w = torch.rand(c, c // groups, *(2,) * rank, device=x.device)
        w = w.movedim(1, -1).contiguous().movedim(-1, 1) if layout else w
        yield getattr(F, f"conv{rank}d"), (x, w, vector), {"padding": 1, "groups": groups}
        yield getattr(F, f"conv_transpose{rank}d"), (x, w), {"stride": 2, "output_padding": 1, "groups": groups}
    for mode in ("constant", "replicate", "reflect", "circular"):
        yield F.pad, (x, (0, 1) + (0,) * (2 * rank - 2), mode), {}
    yield F.pad, (x, (0, 0)), {}
    for other in (x, x.contiguous(), x[:, :, :1], x.float()):
        yield torch.cat, ([other, x], 2), {}
    for other in (x, x.contiguous(), vector.view(c, *ones), x[:1, :1], x.float()):
        yield from ((Tensor.mul, pair, {}) for pair in ((x, other), (other, x)))
    yield torch.stack, ([x, x], 3), {}
    yield from ((F.interpolate, (x,), {"scale_factor": 2, "mode": mode}) for mode in ("nearest", "nearest-exact"))
    yield Tensor.repeat_interleave, (x, 2, 2), {}
    yield F.pixel_shuffle, (x, 2), {}
    yield F.instance_norm, (x, None, None, vector), {}
    yield from ((F.batch_norm, (x, vector, vector + 1, vector, vector, training), {}) for training in (False, True))
    yield F.group_norm, (x, 1, vector), {}
    yield from ((norm, (x, x.shape[-1:]), {}) for norm in (F.layer_norm, F.rms_norm))
    unary = F.normalize, F.relu, F.silu, F.gelu, F.softplus, torch.rsqrt, torch.sqrt, torch.square, torch.sigmoid
    yield from ((function, (x,), {}) for function in (*unary, Tensor.clone, Tensor.double, Tensor.contiguous))
    yield from ((function, (x, 2), {}) for function in (Tensor.mul, Tensor.add, Tensor.pow, Tensor.flatten))
    yield Tensor.mean, (x, 1, True), {}
    yield Tensor.reshape, (x, len(x), -1), {}


@pytest.mark.parametrize(
    "shape", [(2, 4, 3), (2, 4, 3, 5), (1, 4, 1, 5), (2, 1, 3, 5), (2, 4, 2, 3, 5), (1, 4, 1, 3, 5)]
)
@pytest.mark.parametrize("narrow", [None, torch.float32, torch.bfloat16])
def test_types_and_strides(shape, narrow, device):
    x = torch.rand(shape, device=device, dtype=narrow)
    layouts = [x, x.movedim(1, -1).contiguous().movedim(-1, 1), x.transpose(1, 2).contiguous().transpose(1, 2)]
    layouts += [torch.cat([each, each], -1)[..., ::2] for each in layouts[:2]]
    scope, wrong, count = Scope(), [], 0
    with torch.autocast(device, torch.bfloat16, enabled=narrow is not None):
        for x, (function, arguments, keywords) in ((each, call) for each in layouts for call in calls_on(each)):
            given = []
            scope._describe((*arguments, *keywords.values()), [], given)
            if step := scope.read(function, arguments, keywords, [spec for _, spec, _ in given]):
                real, foreseen = function(*arguments, **keywords), step.spec
                blank = torch.empty_strided(foreseen.shape, foreseen.strides, dtype=foreseen.dtype)
                facts = [(y.shape, y.dtype, layout_of(y)) for y in (real, blank)]
                count += 1
                if facts[0] != facts[1]:
                    wrong.append((function.__name__, x.stride(), keywords, *facts))
    assert not wrong
    assert count > 150


def test_the_suggested_layout_is_pytorchs():
    for shape in itertools.product((1, 2), repeat=4):
        for order in itertools.permutations(range(4)):
            x = torch.empty_permuted(shape, order)
            is_last = x.to(memory_format=torch.channels_last) is x
            assert suggested_layout(shape, x.stride()) == ("last" if is_last else "first")
