"""prepare and compare run the model, and must leave no mark on it or on any random generator."""

import copy
import io
import random

import numpy as np
import pytest
import torch
from torch import nn

import haloconv.torch


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2))
        self.python, self.old, self.new = random.Random(1), np.random.RandomState(2), np.random.default_rng(3)
        self.own = torch.Generator().manual_seed(4)

    def forward(self, x):
        draws = [each.random() for each in (random, np.random, self.python, self.old, self.new)]
        return self.layers(x) * (sum(draws) + torch.rand(1) + torch.rand(1, generator=self.own))


def prepare(model, example):
    haloconv.torch.prepare(model, example, progress=False)


def compare(model, example):
    haloconv.torch.compare(model, example, file=io.StringIO())


@pytest.mark.parametrize(
    "look",
    [prepare, compare, lambda model, x: prepare(model.forward, x), lambda model, x: prepare(lambda x: model(x), x)],
)
def test_the_next_call_gives_what_the_first_would_have(look):
    def outcome(model, before):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        before(model, x)
        return model(x), list(model.buffers())

    model, x = Noisy(), torch.randn(2, 2, 5)
    torch.testing.assert_close(outcome(copy.deepcopy(model), look), outcome(model, lambda *_: None), rtol=0, atol=0)


@pytest.mark.parametrize("look", [prepare, compare])
def test_a_lazy_norm_has_seen_no_data(look):
    model = nn.Sequential(nn.LazyConv1d(2, 3), nn.LazyBatchNorm1d())
    look(model, torch.randn(2, 2, 5))
    torch.testing.assert_close(model[1].state_dict(), nn.BatchNorm1d(2).state_dict(), rtol=0, atol=0)
    assert vars(model[1]).keys() == vars(nn.BatchNorm1d(2)).keys()
