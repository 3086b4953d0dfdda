"""What the tests of fuse share."""

import copy
import functools
from collections import Counter

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import haloconv.torch
from haloconv.torch import fusions
from haloconv.torch._reference import poisoned_allocations

fuse = functools.partial(haloconv.torch.fuse, verbose=False)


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


def layout_of(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def outcome(model, x, run=None):
    """All that a step shows: outputs and their strides, the input after it, gradients and buffers."""
    torch.manual_seed(1)
    leaf = x.clone().requires_grad_(torch.is_grad_enabled())
    given = leaf.clone()
    outputs = tree_leaves((model if run is None else run)(given))
    assert {type(y) for y in outputs} == {torch.Tensor}
    shown = {"outputs": outputs, "strides": [layout_of(y) for y in outputs], "input": given}
    if torch.is_grad_enabled():
        loss = sum((y * torch.randn(y.shape).to(y)).sum() for y in outputs)
        shown["gradients"] = torch.autograd.grad(loss, [leaf, *model.parameters()], materialize_grads=True)
    return shown | {"buffers": list(model.buffers())}


def assert_same(model, fused, x, run=None):
    truth = outcome(model, x)
    with poisoned_allocations():
        torch.testing.assert_close(outcome(fused, x, run), truth)


def assert_same_in_both_modes(model, fused, x):
    """With no gradients, and with them if PyTorch can find them."""
    with torch.no_grad():
        assert_same(model, fused, x)
    try:
        outcome(copy.deepcopy(model), x)
    except RuntimeError:  # It overwrites what its own backward pass needs.
        return
    assert_same(model, fused, x)


def kinds(model):
    return Counter(" + ".join(fusion.steps) for fusion in fusions(model) if fusion.steps)


def reasons(model):
    return {fusion.module: fusion.reason for fusion in fusions(model) if fusion.reason}
