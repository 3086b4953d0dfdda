"""Under autocast, a compiled graph casts its filters and their gradients in a few launches."""

import copy

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import fuse_models
from haloconv.torch import _casts, _inductor
from torch_support import enabled

BATCH = torch.ops.aten._foreach_copy.default
cast = torch.ops.prims.convert_element_type.default


def batches(graph):
    return [len(node.args[0]) for node in graph.nodes if node.target is BATCH]


def test_a_step_gives_the_same_bits(device, monkeypatch):
    launch_together, sizes = _casts._launch_together, []

    def spy(graph, batch):
        sizes.append(len(batch))
        launch_together(graph, batch)

    model, x = fuse_models.UNet().to(device), torch.randn(2, 2, 4, 4, 6, device=device)
    results = []
    for launch in (lambda *_: None, spy):
        monkeypatch.setattr(_casts, "_launch_together", launch)
        torch.compiler.reset()
        each = copy.deepcopy(model)
        with enabled(), torch.compiler.config.patch(force_disable_caches=True):
            with torch.autocast(device, torch.bfloat16):
                y = torch.compile(each)(x)
            y.float().square().sum().backward()
        results.append([y, *(parameter.grad for parameter in each.parameters())])
    torch.testing.assert_close(*results, rtol=0, atol=0, check_stride=True)
    convolutions = sum(isinstance(each, (nn.Conv3d, nn.ConvTranspose3d)) for each in model.modules())
    assert len(sizes) == 2
    assert min(sizes) >= convolutions


def test_a_filters_gradient_leaves_the_graph_in_the_filters_layout():
    layer, strides = nn.Conv2d(2, 8, 3), []
    layer.weight.register_hook(lambda gradient: strides.append(gradient.stride()))
    x = torch.randn(1, 2, 5, 5).contiguous(memory_format=torch.channels_last)
    with enabled():
        torch.compile(lambda x: layer(x).relu())(x).sum().backward()
    assert strides == [layer.weight.stride()]


def convolved(x, w):
    options = "stride=1 pad=0 pad_end=0 dilation=1 output_pad=0 groups=1"
    return torch.ops.haloconv.conv_bare(x, cast(w, x.dtype), None, None, None, None, None, options)[0]


def gathered(function, *arguments):
    module = make_fx(function, tracing_mode="fake")(*arguments)
    _casts.gather_casts(module.graph)
    module.graph.lint()
    module.recompile()
    return module


def test_no_cast_moves_past_a_write():
    def function(x, *filters):
        x = convolved(convolved(x, filters[0]), filters[1])
        filters[2][0].mul_(2)
        return convolved(convolved(x, filters[2]), filters[3])

    arguments = torch.randn(1, 2, 5).bfloat16(), *(torch.randn(2, 2, 1) for _ in range(4))
    module = gathered(function, *arguments)
    assert batches(module.graph) == [2, 2]
    assert torch.equal(module(*copy.deepcopy(arguments)), function(*arguments))


@pytest.mark.parametrize(("count", "taps", "expected"), [(70, 1, [32, 32, 6]), (5, 1 << 22, [2, 2]), (3, 1 << 23, [])])
def test_a_batch_is_bounded(count, taps, expected):
    x, *filters = (torch.empty(1, 1, taps, device="meta") for _ in range(count + 1))
    module = gathered(lambda x, *filters: [convolved(x, w) for w in filters], x.half(), *filters)
    assert batches(module.graph) == expected


def test_pytorchs_own_convolutions_count_while_the_library_is_enabled():
    def function(x, *filters):
        return [torch.conv1d(x, cast(w, x.dtype)) for w in filters]

    graph = make_fx(function, tracing_mode="fake")(torch.ones(1, 1, 3).bfloat16(), *torch.ones(2, 1, 1, 1)).graph
    _inductor._gather_casts(graph)
    assert batches(graph) == []
    with enabled():
        _inductor._gather_casts(graph)
    assert batches(graph) == [2]
