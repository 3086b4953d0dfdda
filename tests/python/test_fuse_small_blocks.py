"""Under `enable`, fuse leaves alone the blocks that cannot repay its host time."""

import copy

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import haloconv.torch
from fuse_support import Lambda, assert_same, fuse, kinds, pair, volume
from haloconv.torch._fuse.eager import listening_scope


def test_a_block_is_fused_from_where_its_tensors_are_large(monkeypatch):
    monkeypatch.setattr("haloconv.torch._fuse.model._fewest_bytes", lambda _: 1 << 15)
    stages = [(nn.Conv3d(2, 2, 1), nn.ReLU(), nn.Upsample(scale_factor=2)) for _ in range(3)]
    model, fused = pair(nn.Sequential(nn.Sequential(*(layer for stage in stages for layer in stage))))
    with haloconv.torch.enable():
        assert_same(model, fused, volume())
    assert kinds(fused) == {"conv + relu": 1, "upsample + conv + relu": 1}
    assert_same(model, fused := fuse(copy.deepcopy(model)), volume())
    assert kinds(fused) == {"conv + relu": 1, "upsample + conv + relu": 2}


def test_a_call_whose_blocks_were_all_too_small_is_not_watched_again(monkeypatch):
    monkeypatch.setattr("haloconv.torch._fuse.model._fewest_bytes", lambda _: 1 << 16)
    block = nn.Sequential(nn.Conv3d(2, 2, 1), nn.ReLU())
    fused, scopes = fuse(nn.Sequential(block).double().eval()), []
    block.register_forward_hook(lambda *_: scopes.append(listening_scope() is not None))
    small, large = volume(), torch.randn(1, 2, 16, 16, 16, dtype=torch.double)
    with haloconv.torch.enable():
        assert torch.equal(fused(small), fused(small))
        assert not kinds(fused)
        fused(large), fused(large)
    fused(small)
    assert (scopes, kinds(fused)) == ([True, False, True, True, True], {"conv + relu": 1})


def test_a_checkpoint_among_blocks_that_are_too_small(monkeypatch):
    monkeypatch.setattr("haloconv.torch._fuse.model._fewest_bytes", lambda _: 1 << 30)
    blocks = [nn.Sequential(nn.Conv3d(2, 2, 1), nn.GroupNorm(1, 2), nn.ReLU()) for _ in range(2)]
    model, fused = pair(Lambda(lambda x, a, b: checkpoint(b, a(x), use_reentrant=False), *blocks))
    with haloconv.torch.enable():
        for _ in range(3):
            assert_same(model, fused, volume())
