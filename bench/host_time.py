"""The host's time for one call, in PyTorch and with haloconv enabled, on a layer too small to keep the device busy."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F

import checkout  # noqa: F401
import haloconv.torch
from haloconv.torch._report import table
from haloconv.torch._switch import Settings, switch

CALLS, ROUNDS = 50, 25


def microseconds(call: Callable[[], object], on_gpu: bool) -> float:
    call()
    if on_gpu:
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def measure(device: str) -> Iterator[list[str]]:
    on_gpu = device == "cuda"
    channels, size, dtype = (32, 8, torch.half) if on_gpu else (2, 2, torch.float)
    x, w = (
        torch.randn(n, channels, *[extent] * 3, device=device, dtype=dtype).to(memory_format=torch.channels_last_3d)
        for n, extent in ((1, size), (channels, 3))
    )
    y, geometry = torch.randn_like(x), ([1] * 3, [1] * 3, [1] * 3, False, [0] * 3, 1)
    leaves = [each.detach().requires_grad_() for each in (x, w, *torch.ones(2, channels, device=device))]

    def separate() -> object:
        x, w, gain, shift = leaves
        output = F.leaky_relu(F.instance_norm(F.conv3d(x, w, padding=1), weight=gain, bias=shift))
        return torch.autograd.grad(output, leaves, y)

    def fused() -> object:
        x, w, gain, shift = leaves
        output, moments = haloconv.torch.conv(x, w, padding=1, moments=True)
        output = haloconv.torch.norm(output, "instance", gain, shift, activation="leaky_relu", moments=moments)
        return torch.autograd.grad(output, leaves, y)

    def forward() -> object:
        return F.conv3d(x, w, padding=1)

    def backward() -> object:
        return torch.ops.aten.convolution_backward.default(y, x, w, None, *geometry, [True, True, False])

    handled, passed_on = Settings(fallback=False, cpu=True), Settings(cpu=True, passes_to_leave="fdw")
    for name, theirs, ours, settings in (
        ("forward, handled", forward, forward, handled),
        ("backward, handled", backward, backward, handled),
        ("forward, passed on", forward, forward, passed_on),
        ("backward, passed on", backward, backward, passed_on),
        ("product, passed on", lambda: x * y, lambda: x * y, handled),
        ("copy, passed on", lambda: y.copy_(x), lambda: y.copy_(x), handled),
        ("constant padding", lambda: F.pad(x, (1, 1)), lambda: F.pad(x, (1, 1)), handled),
        ("convolution, norm and activation, with backward", separate, separate, handled),
        ("the same, fused", separate, fused, handled),
    ):
        rounds = []
        for _ in range(ROUNDS):
            their_time = microseconds(theirs, on_gpu)
            with switch(settings):
                rounds.append((their_time, microseconds(ours, on_gpu)))
        before, after = map(statistics.median, zip(*rounds, strict=True))
        # Round by round, since a shared host's speed drifts.
        extra, ratio = map(statistics.median, zip(*((new - old, new / old) for old, new in rounds), strict=True))
        yield [name, f"{before:.1f}", f"{after:.1f}", f"{extra:+.1f}", f"{ratio:.2f}"]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    rows = measure("cuda" if torch.cuda.is_available() else "cpu")
    print(table([["call", "PyTorch us", "enabled us", "extra us", "ratio"], *rows]))


if __name__ == "__main__":
    main()
