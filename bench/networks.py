"""Time whole steps of four networks with and without haloconv, or compare their loss curves.

Both sides run the same model object, compiled or not, from the same weights on the same data. cuDNN is autotuned.
haloconv is enabled as a user would, with fallback. The last lines set each side's best mode and layout against the
other's. The exit status is 1 if the two sides disagree.
"""

import argparse
import contextlib
import gc
import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch
from torch import Tensor

import checkout  # noqa: F401
import haloconv.torch
import haloconv.torch._search
from workloads import FULL, MODES, SMALL, Session

WARM_UP_STEPS = 2
# Relative limits. Rounding differences grow in training, so a curve is judged by its means over ten steps.
FIRST_STEP_LIMIT = 0.03
CURVE_LIMIT = 0.02
CURVE_STRETCH = 10


Math = Literal["strict", "fast"]


class Run(NamedTuple):
    milliseconds: float
    peak_gib: float  # Of PyTorch's allocator, which also holds our workspaces. It is 0 on the CPU.
    result: Tensor  # Of the first step.


class Timing(NamedTuple):
    network: str
    setting: str  # The mode and the layout.
    math: Math
    theirs: Run
    ours: Run


@contextlib.contextmanager
def with_haloconv(session: Session, math: Math, options: argparse.Namespace) -> Iterator[None]:
    """PyTorch's side must come first, since the model stays fused."""
    if session.graphed:
        torch.compiler.reset()  # A recorded graph would go on running the kernels that it has.
    if options.fuse:
        session.fuse()
    with haloconv.torch.enable(math, fallback=not options.no_fallback, cpu=not session.on_gpu):
        with session.modes():
            haloconv.torch.prepare(session.model, session.next_batch()[0], progress=False)
        haloconv.torch.reset_stats()
        yield
        if options.report:
            haloconv.torch.report()


def timed(session: Session, steps: int) -> Run:
    session.restart()
    batch = session.next_batch()
    result = session.step(*batch).float().cpu()
    if session.on_gpu:
        gc.collect()  # Tracing leaves cycles that hold earlier models and tensors.
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()  # Before the second step, which is the last that a graph allocates in.
    times = []
    for _ in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        session.step(*batch)
        if session.on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    peak_gib = torch.cuda.max_memory_allocated() / 2**30 if session.on_gpu else 0
    return Run(statistics.median(times[WARM_UP_STEPS:]) * 1e3, peak_gib, result)


def compare_times(network: str, setting: str, session: Session, options: argparse.Namespace) -> Iterator[Timing]:
    theirs = timed(session, options.steps or 10)
    for math in options.math:
        with with_haloconv(session, math, options):
            timing = Timing(network, setting, math, theirs, timed(session, options.steps or 10))
        print(
            f"{network}, {setting}, {math}: {change(theirs, timing.ours)}, "
            f"results differ by {difference(timing):.1e}, {share_handled()}",
            flush=True,
        )
        yield timing


def difference(timing: Timing) -> float:
    return float((timing.ours.result - timing.theirs.result).norm() / timing.theirs.result.norm())


def change(theirs: Run, ours: Run) -> str:
    speed_up = theirs.milliseconds / ours.milliseconds
    memory = f", peak {theirs.peak_gib:.2f} -> {ours.peak_gib:.2f} GiB" if theirs.peak_gib else ""
    return f"{theirs.milliseconds:.1f} -> {ours.milliseconds:.1f} ms, {speed_up:.2f}x{memory}"


def print_best(timings: list[Timing]) -> None:
    for network, math in dict.fromkeys((timing.network, timing.math) for timing in timings):
        rivals = [timing for timing in timings if (timing.network, timing.math) == (network, math)]
        their_best = min(rivals, key=lambda timing: timing.theirs.milliseconds)
        our_best = min(rivals, key=lambda timing: timing.ours.milliseconds)
        print(
            f"best {network}, {math}: {change(their_best.theirs, our_best.ours)} "
            f"(PyTorch {their_best.setting}; haloconv {our_best.setting})"
        )


def losses(session: Session, steps: int) -> Tensor:
    session.restart()
    return torch.stack([session.step(*session.next_batch()) for _ in range(steps)]).cpu()


def compare_curves(title: str, session: Session, options: argparse.Namespace) -> Iterator[str]:
    """Yields the titles of those that part from PyTorch's."""
    theirs = losses(session, options.steps or 100)
    for math in options.math:
        with with_haloconv(session, math, options):
            ours = losses(session, options.steps or 100)
        if not curves_agree(f"{title}, {math}", theirs, ours):
            yield f"{title}, {math}"


def curves_agree(title: str, theirs: Tensor, ours: Tensor) -> bool:
    print(f"{title}\n  steps    PyTorch  haloconv")
    gaps = []
    for start in range(0, len(ours), CURVE_STRETCH):
        end = min(start + CURVE_STRETCH, len(ours))
        their_mean, our_mean = theirs[start:end].mean(), ours[start:end].mean()
        gaps.append(abs(our_mean / their_mean - 1))
        print(f"  {f'{start + 1}-{end}':<7}  {their_mean:.5f}  {our_mean:.5f}")
    gap, step_gap = torch.stack(gaps).max(), (ours / theirs - 1).abs().max()
    print(f"  largest gap {gap:.3%} between means, {step_gap:.3%} at one step; {share_handled()}", flush=True)
    return bool(gap <= CURVE_LIMIT)


def share_handled() -> str:
    return "{handled} passes handled, {passed_on} passed on".format(**haloconv.torch.stats())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--network", nargs="+", choices=FULL, help="all by default, or nnunet with --loss-curve")
    parser.add_argument("--layout", nargs="+", choices=("first", "last"), default=["first", "last"])
    parser.add_argument("--mode", nargs="+", choices=MODES, default=MODES[:2], help="graphed adds CUDA graphs")
    parser.add_argument("--loss-curve", action="store_true", help="train from scratch and compare losses, not times")
    parser.add_argument("--steps", type=int, help="10 by default, or 100 with --loss-curve")
    parser.add_argument("--math", nargs="+", choices=("strict", "fast"), default=["strict"])
    parser.add_argument("--fuse", action="store_true", help="haloconv's side also uses haloconv.torch.fuse")
    parser.add_argument("--no-fallback", action="store_true", help="haloconv takes every call")
    parser.add_argument("--report", action="store_true", help="print the kernel of each layer")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="toy sizes; always so on the CPU")
    options = parser.parse_args()
    networks = options.network or (["nnunet"] if options.loss_curve else list(FULL))
    if (options.loss_curve or "graphed" in options.mode) and not all(FULL[name].loss for name in networks):
        parser.error("--loss-curve and --mode graphed need networks that train")
    if options.steps is not None and options.steps < 1:
        parser.error(f"--steps is {options.steps}, but must be at least 1")

    torch.backends.cudnn.benchmark = True
    haloconv.torch._search.most_candidates = 0  # Tuned cuDNN meets our first choice.
    on_gpu = options.device == "cuda"
    machine = torch.cuda.get_device_name() if on_gpu else "CPU"
    print(f"{machine}; PyTorch {torch.__version__}; {'fused' if options.fuse else 'not fused'}")
    workloads = FULL if on_gpu and not options.small else SMALL
    disagreements: list[str] = []
    timings: list[Timing] = []
    for name, mode, layout in itertools.product(networks, options.mode, options.layout):
        if mode != "eager":
            torch.compiler.reset()
        session = Session(workloads[name], torch.device(options.device), layout, mode)
        if options.loss_curve:
            disagreements += compare_curves(f"{name}, {mode}, {layout}", session, options)
        else:
            timings += compare_times(name, f"{mode}, {layout}", session, options)
    print_best(timings)
    disagreements += [f"{t.network}, {t.setting}, {t.math}" for t in timings if not difference(t) <= FIRST_STEP_LIMIT]
    if disagreements:
        print(f"The two sides disagree on: {'; '.join(disagreements)}")
    return 1 if disagreements else 0


if __name__ == "__main__":
    sys.exit(main())
