"""PyTorch itself, with the cuDNN shim preloaded and nothing of ours imported."""

import os
import subprocess
import sys

import pytest
import torch

from haloconv import _abi

SHIM = _abi.library_path().with_name("libhaloconv_cudnn.so")
pytestmark = pytest.mark.skipif(not (torch.cuda.is_available() and SHIM.exists()), reason="needs a GPU and the shim")

PRELUDE = """
import torch
import torch.nn.functional as F

def integers(*shape, dtype=torch.half):
    return (torch.randint(-2, 3, shape) * (torch.rand(shape) < 0.3)).to("cuda", dtype)

def with_gradients(convolve, x, w, **options):
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    y = convolve(x, w, **options)
    return [t.cpu().double() for t in (y, *torch.autograd.grad(y, (x, w), y.detach().sign()))]

def expect_exact(convolve, x, w, **options):
    wanted = with_gradients(convolve, x.cpu().double(), w.cpu().double(), **options)
    for got, want in zip(with_gradients(convolve, x, w, **options), wanted):
        assert torch.equal(got, want.to(x.dtype).double()), (x.shape, w.shape, options)
"""


def calls_of(program, most_left=0):
    """What the shim ran. It may have left only so many calls to cuDNN."""
    environment = {**os.environ, "LD_PRELOAD": str(SHIM), "HALOCONV_LOG": "1"}
    done = subprocess.run([sys.executable, "-c", PRELUDE + program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stderr.count("left to cuDNN") <= most_left
    return [line for line in done.stderr.splitlines() if line.startswith("haloconv check")]


def test_three_passes_are_exact():
    calls = calls_of("""
last = lambda t: t.contiguous(memory_format=torch.channels_last)
expect_exact(F.conv3d, integers(2, 16, 5, 9, 12), integers(24, 16, 3, 3, 3), padding=1)
expect_exact(F.conv2d, last(integers(2, 32, 17, 20)), last(integers(32, 16, 3, 3)), stride=2, groups=2)
expect_exact(F.conv_transpose2d, integers(1, 16, 7, 8), integers(16, 8, 4, 4), stride=2, padding=1)
torch.backends.cudnn.benchmark = True
expect_exact(F.conv1d, integers(3, 16, 50, dtype=torch.bfloat16), integers(16, 16, 5, dtype=torch.bfloat16), dilation=2)
""")
    assert all(sum(f"passes={letter}" in call for call in calls) >= 4 for letter in "fdw")


def test_bias_sum_and_relu_are_one_call_that_a_graph_can_capture():
    calls = calls_of("""
x, w, z, b = integers(2, 16, 9, 8), integers(16, 16, 3, 3), integers(2, 16, 9, 8), integers(16)
y = F.conv2d(x.cpu().float(), w.cpu().float(), b.cpu().float(), padding=1).to(x)
geometry = (1, 1), (1, 1), (1, 1), 1
assert torch.equal(torch.cudnn_convolution_relu(x, w, b, *geometry), y.relu())
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    captured = torch.cudnn_convolution_add_relu(x, w, z, 2, b, *geometry)
graph.replay()
assert torch.equal(captured, (y + 2 * z).relu())
""")
    assert len(calls) == 2
    assert all("bias=1" in call for call in calls)


def test_float32_rounds_to_tf32_only_where_pytorch_allows():
    """With fewer channels cuDNN's own engine has no tensor cores. With these, the shim may leave it true f32."""
    program = """
for allowed, channels in (True, 64), (False, 64), (True, 8):
    torch.backends.cudnn.allow_tf32 = allowed
    F.conv2d(torch.ones(1, channels, 12, 12, device="cuda"), torch.ones(64, channels, 3, 3, device="cuda"))
"""
    first, *others = calls_of(program, most_left=1)
    assert "dtype=tf32" in first
    assert {"dtype=f32" in call for call in others} == {True}
