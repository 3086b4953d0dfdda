"""Time whole steps of four networks with and without haloconv, or compare their loss curves.

Both sides run the same model object, compiled or not, from the same weights on the same data. cuDNN is autotuned.
haloconv is enabled as a user would, with fallback. The exit status is 1 if the two sides disagree.
"""

import argparse
import contextlib
import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

import checkout  # noqa: F401
import haloconv.torch
import haloconv.torch._search
from workloads import FULL, SMALL, Session

WARM_UP_STEPS = 2
# Relative limits. Rounding differences grow in training, so a curve is judged by its means over ten steps.
FIRST_STEP_LIMIT = 0.03
CURVE_LIMIT = 0.02
CURVE_STRETCH = 10


class Run(NamedTuple):
    milliseconds: float
    peak_gib: float
    result: Tensor  # Of the first step.


@contextlib.contextmanager
def with_haloconv(session: Session, options: argparse.Namespace) -> Iterator[None]:
    with haloconv.torch.enable(options.math, fallback=not options.no_fallback, cpu=not session.on_gpu):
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
    for _ in range(WARM_UP_STEPS):
        session.step(*batch)
    if session.on_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        session.step(*batch)
        if session.on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return Run(
        statistics.median(times) * 1e3, torch.cuda.max_memory_allocated() / 2**30 if session.on_gpu else 0, result
    )


def compare_times(title: str, session: Session, options: argparse.Namespace) -> bool:
    theirs = timed(session, options.steps or 10)
    with with_haloconv(session, options):
        ours = timed(session, options.steps or 10)
    difference = float((ours.result - theirs.result).norm() / theirs.result.norm())
    memory = f"peak {theirs.peak_gib:.2f} -> {ours.peak_gib:.2f} GiB, " if session.on_gpu else ""
    speed_up = theirs.milliseconds / ours.milliseconds
    print(
        f"{title}: {theirs.milliseconds:.1f} -> {ours.milliseconds:.1f} ms, {speed_up:.2f}x, "
        f"{memory}results differ by {difference:.1e}, {share_handled()}",
        flush=True,
    )
    return difference <= FIRST_STEP_LIMIT


def losses(session: Session, steps: int) -> Tensor:
    session.restart()
    return torch.stack([session.step(*session.next_batch()) for _ in range(steps)]).cpu()


def compare_curves(title: str, session: Session, options: argparse.Namespace) -> bool:
    theirs = losses(session, options.steps or 100)
    with with_haloconv(session, options):
        ours = losses(session, options.steps or 100)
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
    parser.add_argument("--mode", nargs="+", choices=("eager", "compiled"), default=["eager", "compiled"])
    parser.add_argument("--loss-curve", action="store_true", help="train from scratch and compare losses, not times")
    parser.add_argument("--steps", type=int, help="10 by default, or 100 with --loss-curve")
    parser.add_argument("--math", choices=("strict", "fast"), default="strict")
    parser.add_argument("--no-fallback", action="store_true", help="haloconv takes every call")
    parser.add_argument("--report", action="store_true", help="print the kernel of each layer")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="toy sizes; always so on the CPU")
    options = parser.parse_args()
    networks = options.network or (["nnunet"] if options.loss_curve else list(FULL))
    if options.loss_curve and not all(FULL[name].loss for name in networks):
        parser.error("--loss-curve needs networks that train")
    if options.steps is not None and options.steps < 1:
        parser.error(f"--steps is {options.steps}, but must be at least 1")

    torch.backends.cudnn.benchmark = True
    haloconv.torch._search.most_candidates = 0  # Tuned cuDNN meets our first choice.
    on_gpu = options.device == "cuda"
    print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}; PyTorch {torch.__version__}; math {options.math}")
    workloads = FULL if on_gpu and not options.small else SMALL
    disagreements = []
    for name, mode, layout in itertools.product(networks, options.mode, options.layout):
        if mode == "compiled":
            torch.compiler.reset()
        session = Session(workloads[name], torch.device(options.device), layout, mode == "compiled")
        title = f"{name}, {mode}, {layout}"
        if not (compare_curves if options.loss_curve else compare_times)(title, session, options):
            disagreements.append(title)
    if disagreements:
        print(f"The two sides disagree on: {'; '.join(disagreements)}")
    return 1 if disagreements else 0


if __name__ == "__main__":
    sys.exit(main())
