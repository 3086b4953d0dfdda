"""Time whole steps of published networks, with and without haloconv.

Each network, mode and layout has a process of its own, which runs both sides on the same model and input. All warm up
side by side, and are then timed in turn. A time is the median step by the wall clock, with the GPU's busy time in
brackets. cuDNN is autotuned, and meets haloconv's first choice. The exit status is 1 if the two sides disagree.
"""

import argparse
import contextlib
import csv
import fcntl
import gc
import io
import itertools
import math
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from typing import NamedTuple

import torch
from torch import Tensor

import checkout  # noqa: F401
import haloconv.torch
from haloconv.torch._report import table
from haloconv.torch._switch import Settings, switch
from workloads import EIGHT, FULL, MODES, SMALL, Session

WARM_UP_STEPS, ROUNDS = 2, 3
# Relative. Some networks with random weights magnify bf16's roundings to a few per cent.
DIFFERENCE_LIMIT = 0.1
FP8_DIFFERENCE_LIMIT = 0.25  # Thirty layers that each err by 3.7%.
PROFILE_ROWS = 40


class Case(NamedTuple):
    network: str
    mode: str
    layout: str


class Time(NamedTuple):
    ms: float
    gpu_ms: float
    peak_gib: float  # Of PyTorch's allocator, which also holds our workspaces.


class Result(NamedTuple):
    case: Case
    theirs: Time
    ours: Time
    difference: float
    handled: int  # Of one step.
    passed_on: int

    def speed_up(self) -> float:
        return self.theirs.ms / self.ours.ms


class Turns:
    """Nothing is timed until every process has warmed up, and then only one at a time."""

    def __init__(self, barrier: Barrier, lock: Path) -> None:
        self._barrier, self._lock, self._left = barrier, lock, 4

    @contextlib.contextmanager
    def take(self) -> Iterator[None]:
        self._meet()
        with self._lock.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        self._meet()

    def leave(self) -> None:
        """After a failure, so that the others need not wait for ever."""
        while self._left:
            self._meet()

    def _meet(self) -> None:
        self._left -= 1
        self._barrier.wait()


def kernel_times(session: Session) -> list[tuple[float, int, str]]:
    """The milliseconds, calls and name of each kernel of a step, the longest first."""
    if not session.on_gpu:
        return []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        session.step()
        torch.cuda.synchronize()
    kernels = [event for event in profile.key_averages() if event.device_type.name == "CUDA"]
    return sorted(((event.device_time_total / 1e3, event.count, event.key) for event in kernels), reverse=True)


class Side:
    """PyTorch's or haloconv's times of one session."""

    def __init__(self, session: Session, settings: Settings | None, warms_up: bool) -> None:
        self._session, self.settings = session, settings
        self._times: list[float] = []
        self._peak_gib = 0.0
        if warms_up:
            with switch(settings):
                self._step()
                kernel_times(session)  # The profiler takes seconds to start.
        gc.collect()  # Tracing leaves cycles that hold tensors.
        torch.cuda.empty_cache()

    def add_round(self, steps: int) -> None:
        with switch(self.settings):
            for _ in range(WARM_UP_STEPS):
                self._step()
            if self._session.on_gpu:
                torch.cuda.reset_peak_memory_stats()
            self._times += [self._step() for _ in range(steps)]
        self._peak_gib = torch.cuda.max_memory_allocated() / 2**30 if self._session.on_gpu else 0

    def finish(self, title: str | None) -> tuple[Time, Tensor]:
        """Leaves the counts of one step in haloconv's statistics. With a title, it prints the longest kernels."""
        with switch(self.settings):
            kernels = kernel_times(self._session)
            haloconv.torch.reset_stats()
            output = self._session.step().float().cpu()
        torch.cuda.empty_cache()
        if title:
            rows = [(f"{ms:.2f}", str(calls), name[:150]) for ms, calls, name in kernels[:PROFILE_ROWS]]
            name = "haloconv" if self.settings else "PyTorch"
            print(f"{title}: {name}\n{table([('ms', 'calls', 'kernel'), *rows])}\n", flush=True)
        return Time(statistics.median(self._times), sum(ms for ms, _, _ in kernels), self._peak_gib), output

    def _step(self) -> float:
        start = time.perf_counter()
        self._session.step()
        if self._session.on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3


def timed(sides: list[Side], turns: Turns, case: Case, options: argparse.Namespace) -> list[tuple[Time, Tensor]]:
    """The host's speed drifts, so sides take turns."""
    with turns.take():
        for side in sides * ROUNDS:
            side.add_round(math.ceil(options.steps / ROUNDS))
        return [side.finish(" ".join(case) if options.profile else None) for side in sides]


def measure(case: Case, options: argparse.Namespace, turns: Turns) -> Result:
    try:
        torch.backends.cudnn.benchmark = True
        session = Session(options.workloads[case.network], torch.device(options.device), case.layout)
        session.start(case.mode)
        sides = [Side(session, None, not options.race)]
        # A fused model cannot go back to how it was. A compiled decoder may have no recompiles to spare for the switch.
        is_changed = options.fuse or (case.mode == "compiled" and not session.workload.trains)
        results = timed([sides.pop()] if is_changed else [], turns, case, options)
        settings = Settings(options.math, not options.no_fallback, not session.on_gpu)
        untimed = settings._replace(most_candidates=0)
        if options.fuse:
            haloconv.torch.fuse(session.model)
        with session.modes(), switch(untimed):
            haloconv.torch.prepare(session.eager, session.x, progress=False)
        if is_changed:
            session.start(case.mode)
        sides.append(Side(session, settings if options.race else untimed, not options.race))
        (theirs, expected), (ours, output) = *results, *timed(sides, turns, case, options)
    finally:
        turns.leave()
    if options.report:
        haloconv.torch.report(text := io.StringIO())
        print(f"{' '.join(case)}\n{text.getvalue()}", flush=True)
    counts, difference = haloconv.torch.stats(), float((output - expected).norm() / expected.norm())
    return Result(case, theirs, ours, difference, counts["handled"], counts["passed_on"])


def measure_by_name(case: Case, options: argparse.Namespace, turns: Turns) -> Result:
    """Workloads do not pickle."""
    return measure(case, argparse.Namespace(**vars(options), workloads=SMALL if options.small else FULL), turns)


def measure_all(cases: list[Case], options: argparse.Namespace) -> Iterator[Result]:
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        lock = options.lock or Path(stack.enter_context(tempfile.TemporaryDirectory()), "lock")
        alone = len(cases) == 1
        barrier = Barrier(1) if alone else stack.enter_context(spawn.Manager()).Barrier(len(cases))
        pool = stack.enter_context(ThreadPoolExecutor() if alone else ProcessPoolExecutor(len(cases), spawn))
        futures = [pool.submit(measure_by_name, case, options, Turns(barrier, lock)) for case in cases]
        for case, future in zip(cases, futures, strict=True):
            if error := future.exception():
                print(f"{' '.join(case)} FAILED: {error!r}", flush=True)
            else:
                yield future.result()


def summary(results: list[Result]) -> str:
    rows = [["network", "mode", "layout", "PyTorch ms", "haloconv ms", "speed-up", "peak GiB", "difference", "taken"]]
    for r in results:
        times = [f"{time.ms:.1f} ({time.gpu_ms:.1f})" for time in (r.theirs, r.ours)]
        peaks, taken = f"{r.theirs.peak_gib:.2f} -> {r.ours.peak_gib:.2f}", f"{r.handled}/{r.handled + r.passed_on}"
        rows.append([*r.case, *times, f"{r.speed_up():.2f}", peaks, f"{r.difference:.1e}", taken])
    for setting in dict.fromkeys(result.case[1:] for result in results):
        mean = statistics.geometric_mean(r.speed_up() for r in results if r.case[1:] == setting)
        rows.append(["geometric mean", *setting, "", "", f"{mean:.2f}", "", "", ""])
    return table(rows)


def write(results: list[Result], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Case._fields, *(f"pytorch_{name}" for name in Time._fields), *Time._fields, "speedup"])
        for r in results:
            writer.writerow([*r.case, *(f"{value:.4g}" for value in (*r.theirs, *r.ours, r.speed_up()))])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--network", nargs="+", choices=FULL, help=f"by default {', '.join(EIGHT)}")
    parser.add_argument("--layout", nargs="+", choices=("first", "last"), default=["first"])
    parser.add_argument("--mode", nargs="+", choices=MODES, default=["eager"])
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--math", choices=("strict", "fast", "fp8"), default="strict")
    parser.add_argument("--fuse", action="store_true", help="haloconv's side also uses haloconv.torch.fuse")
    parser.add_argument("--no-fallback", action="store_true", help="haloconv takes every convolution")
    parser.add_argument("--race", action="store_true", help="haloconv heeds cudnn.benchmark too; warm up in turn")
    parser.add_argument("--report", action="store_true", help="print the kernel of each layer")
    parser.add_argument("--profile", action="store_true", help="print the kernels that take each side longest")
    parser.add_argument("--output", type=Path, help="write the figures to this CSV file")
    parser.add_argument("--lock", type=Path, help="the file to lock while timing, if other programs share the GPU")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    options.small = options.device == "cpu"
    networks = options.network or list(SMALL if options.small else EIGHT)
    if options.small and not SMALL.keys() >= set(networks):
        parser.error(f"on the CPU there are only toy sizes of {' and '.join(SMALL)}")
    if options.steps < 1:
        parser.error(f"--steps is {options.steps}, but must be at least 1")

    print(f"{'CPU' if options.small else torch.cuda.get_device_name()}; PyTorch {torch.__version__}", flush=True)
    cases = [Case(name, *setting) for setting in itertools.product(options.mode, options.layout) for name in networks]
    results = list(measure_all(cases, options))
    print(summary(results))
    if options.output:
        write(results, options.output)
    limit = FP8_DIFFERENCE_LIMIT if options.math == "fp8" else DIFFERENCE_LIMIT
    if wrong := [" ".join(result.case) for result in results if not result.difference <= limit]:
        print(f"The two sides disagree on: {'; '.join(wrong)}")
    return int(bool(wrong) or len(results) < len(cases))


if __name__ == "__main__":
    sys.exit(main())
