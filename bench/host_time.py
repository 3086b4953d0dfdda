"""The host's time for one call, in PyTorch and with haloconv enabled, on a layer too small to keep the device busy."""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable

import torch

import checkout  # noqa: F401
import haloconv.torch
from haloconv.torch._report import table

CALLS, ROUNDS = 200, 15


def microseconds(call: Callable[[], object], on_gpu: bool) -> float:
    times = []
    for _ in range(ROUNDS):
        if on_gpu:
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        times.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(times)


def measure(device: str, dtype: torch.dtype, channels: int, fallback: bool) -> list[list[str]]:
    size = 8 if device == "cuda" else 1
    x, w = (
        torch.randn(n, channels, *[extent] * 3, device=device, dtype=dtype).to(memory_format=torch.channels_last_3d)
        for n, extent in ((1, size), (channels, 3))
    )
    y, geometry = torch.randn_like(x), ([1] * 3, [1] * 3, [1] * 3, False, [0] * 3, 1)
    calls: dict[str, Callable[[], object]] = {
        "forward": lambda: torch.nn.functional.conv3d(x, w, padding=1),
        "backward": lambda: torch.ops.aten.convolution_backward.default(y, x, w, None, *geometry, [True, True, False]),
    }
    rows = []
    for name, call in calls.items():
        times = []
        for enabled in (False, True):
            haloconv.torch.reset_stats()
            with haloconv.torch.enable(fallback=fallback, cpu=True) if enabled else contextlib.nullcontext():
                times.append(microseconds(call, device == "cuda"))
        route = "passed on" if haloconv.torch.stats()["passed_on"] else "handled"
        rows.append([name, route, *(f"{us:.1f}" for us in (*times, times[1] - times[0]))])
    return rows


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if torch.cuda.is_available():
        rows = measure("cuda", torch.half, 32, fallback=False) + measure("cuda", torch.double, 2, fallback=True)
    else:
        torch.set_num_threads(1)
        rows = measure("cpu", torch.float, 2, fallback=False)
    print(table([["call", "route", "PyTorch us", "enabled us", "extra us"], *rows]))


if __name__ == "__main__":
    main()
