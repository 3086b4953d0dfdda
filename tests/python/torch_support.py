"""What the tests of haloconv.torch share."""

import contextlib
import copy
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import haloconv.torch
from haloconv.torch import _native
from haloconv.torch._reference import poisoned_allocations
from haloconv.torch._report import tallies
from haloconv.torch._switch import Settings, current_settings, switch

ROOT = Path(__file__).resolve().parents[2]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@contextlib.contextmanager
def everything_handled(passes=None):
    """The library must run each convolution inside, and at least one. Memory that it fails to write reads as NaN."""

    def count():
        return sum(each.calls for each in tallies() if each.kernel and (passes is None or "filter=" in each.layer))

    before = count()
    with haloconv.torch.enable(fallback=False, cpu=True), poisoned_allocations():
        yield
    handled = count() - before
    assert handled > 0 if passes is None else handled == passes


def enabled(**settings):
    """With settings that `enable` does not offer."""
    return switch(Settings(cpu=True, **settings))


def peak_bytes(run):
    """The most CPU memory that PyTorch's allocator holds for `run`."""
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        run()
    changes = sorted((e.start_ns(), e.nbytes()) for e in profile.profiler.kineto_results.events() if e.nbytes())
    return max(itertools.accumulate(size for _, size in changes))


def forget_routes():
    """And what was measured, but for the store. Returns how many there were."""
    return _native.library().haloconv_torch_forget()


def spoiling(pass_call, error):
    """Adds the error to one element of each result of the library's."""

    def spoilt(*arguments):
        run, index = pass_call(*arguments), (torch.tensor(1),) * 5
        return lambda: run().index_put_(index, torch.tensor(error), True) if current_settings() else run()

    return spoilt


def integers(*shape, dtype=torch.float, device="cpu"):
    """Of -1, 0 and 1, so that sums are exact in any order."""
    return torch.randint(-1, 2, shape).to(device, dtype)


def with_integer_parameters(model):
    for parameter in model.parameters():
        parameter.data = torch.empty_like(parameter).copy_(integers(*parameter.shape))
    return model


def small_network(device="cpu"):
    """Exact on integers. It has eleven passes: three forward, two for data, three for weights and three for biases."""
    layers = [nn.Conv3d(2, 4, 3, padding=1), nn.ReLU(), nn.Conv3d(4, 4, 2, 2, groups=2), nn.ConvTranspose3d(4, 2, 2, 2)]
    return with_integer_parameters(nn.Sequential(*layers)).to(device), integers(2, 2, 4, 4, 6, device=device)


def results_of(model, x, run=None):
    """The output, and every parameter's gradient for the sum of the output."""
    y = (run or model)(x)
    model.zero_grad()
    y.sum().backward()
    return [y.detach(), *(parameter.grad.clone() for parameter in model.parameters())]


def true_results(model, x):
    """By PyTorch, in float64 on the CPU. Call it with the library off."""
    return results_of(copy.deepcopy(model).to("cpu", torch.double), x.to("cpu", torch.double))


def assert_exact(results, expected):
    for result, value in zip(results, expected, strict=True):
        torch.testing.assert_close(result.cpu(), value.to("cpu", result.dtype), rtol=0, atol=0)


def python(*arguments, status=0, cwd=None, **variables):
    """Run another interpreter that imports the same package, and these tests."""
    paths = os.pathsep.join(map(str, (Path(haloconv.__file__).parents[1], ROOT / "bench", ROOT / "tests" / "python")))
    environment = {**os.environ, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1", **variables}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    return done
