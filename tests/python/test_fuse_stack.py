"""A fused model's speed does not depend on how deep in Python's stack it is called."""

import pytest
import torch
from torch import nn

from fuse_support import fuse

resource = pytest.importorskip("resource")

CALLS = 400


class Busy(nn.Module):
    """Counts the page faults of many calls, each of which has one if its frame lies in a chunk of its own."""

    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Conv2d(2, 2, 1), nn.ReLU())
        self.faults = []

    @torch.compiler.disable
    def count(self):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(CALLS):
            at_depth(8, int)
        self.faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

    def forward(self, x):
        self.count()
        return self.block(x)


def at_depth(depth, function):
    return at_depth(depth - 1, function) if depth else function()


@pytest.mark.parametrize("compiled", [False, True])
def test_no_depth_makes_each_call_map_a_chunk_of_frames(compiled):
    model, x = fuse(Busy()), torch.ones(1, 2, 4, 4)
    call = torch.compile(model, backend="eager") if compiled else model
    call(x)
    for depth in range(0, 240, 4):
        at_depth(depth, lambda: call(x))
    assert len(model.faults) == 61
    assert max(model.faults[1:]) < CALLS / 2
