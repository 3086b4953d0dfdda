"""How long a call takes."""

import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

FLUSH_BYTES = 512 << 20


class Timing(NamedTuple):
    microseconds: float
    scratch_bytes: float = math.nan  # The peak beyond the result. Measured on a GPU only.


class Timer:
    """The median of 3 to 15 runs, after two to warm up. On a GPU: replays of a graph, each after an L2 flush."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)
            self._flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device=device)

    def __call__(self, call: Callable[[], object]) -> Timing:
        call()
        if self._device.type != "cuda":
            call()
            return Timing(_median(lambda: _wall_microseconds(call)))
        with torch.cuda.device(self._device):
            torch.cuda.reset_peak_memory_stats()
            result = call()
            scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
            del result
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(self._stream):
                torch.cuda.synchronize()
                graph.capture_begin()
                try:
                    call()
                finally:
                    graph.capture_end()
            return Timing(_median(lambda: self._replay_microseconds(graph)), scratch)

    def _replay_microseconds(self, graph: torch.cuda.CUDAGraph) -> float:
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self._flush.zero_()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) * 1e3


def _wall_microseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


def _median(run: Callable[[], float]) -> float:
    times: list[float] = []
    while len(times) < 3 or (len(times) < 15 and sum(times) < 60e3):
        times.append(run())
    return statistics.median(times)
