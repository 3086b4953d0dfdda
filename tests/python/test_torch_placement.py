"""Which tensors are copied before a pass, where a slice would change the kernel's knobs."""

import pytest
import torch

from haloconv._plans import Kernel
from haloconv.torch import _placement
from haloconv.torch._layer import Geometry, Layer


def channels_last(channels, width=6):
    return torch.zeros(2, channels, 4, width).to(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("x", "family", "stays"),
    [
        (channels_last(48)[:, 16:32], "halo", True),
        (channels_last(48)[:, 16:32], "general", False),
        (channels_last(48)[:, 16:24], "halo", False),
        (channels_last(48)[:, 1:17], "halo", False),
        (channels_last(47)[:, :16], "halo", False),
        (channels_last(16, 8)[..., :6], "halo", False),
    ],
    ids=["range", "slower family", "narrow", "odd start", "odd pixels", "crop"],
)
def test_only_a_wide_aligned_range_of_channels_stays(monkeypatch, x, family, stays):
    def kernel_for(problem, _):
        return Kernel(family, "other", True, 0) if problem.layout == "strided" else Kernel("halo", "dense", True, 0)

    monkeypatch.setattr(_placement, "kernel_for", kernel_for)
    w = torch.zeros(4, x.shape[1], 1, 1).to(memory_format=torch.channels_last)
    layer = Layer(x, w, None, Geometry([1], [0], [1], False, [0], 1), "strict")
    copied, problems = _placement.arrange(layer, _placement.placements_of({"x": x, "w": w}), ["f"])
    assert (copied, problems["f"].layout) == ((set(), "strided") if stays else ({"x"}, "last"))
