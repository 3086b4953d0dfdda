"""Run a layers file through PyTorch with and without haloconv, check each result, and print speed-ups by class.

A time is the median of CUDA-graph replays, each after an L2 flush, on the same random tensors in the same process.
cuDNN is autotuned. haloconv takes every call, also those that it would pass on to PyTorch by default.
  last:  haloconv on channels-last tensors, against PyTorch's faster layout.
  first: both on channels-first tensors.
The exit status is 1 if a result is wrong.
"""

import argparse
import contextlib
import csv
import dataclasses
import fnmatch
import math
import statistics
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import checkout  # noqa: F401
import haloconv.torch
from haloconv._abi import CPU, DTYPES
from haloconv._plans import Device, kernel_for, plan_for
from haloconv._problem import Problem
from haloconv.torch._calls import counted
from haloconv.torch._compare import pass_call
from haloconv.torch._reference import Sample, largest_difference, poisoned_allocations
from haloconv.torch._report import table
from haloconv.torch._switch import Settings, switch
from haloconv.torch._timing import Timer, Timing
from layer_file import Row, cut_down, flops, random_tensors, read_rows

# One rounding to a 16-bit type gives an error of about a fifth of its limit. The wide types' limits allow long sums.
ERROR_LIMITS = {"f16": 2**-10, "bf16": 2**-7, "tf32": 2**-10, "f32": 2**-15, "f64": 2**-43}


@dataclasses.dataclass
class Result:
    """One pass in one layout. The fields are the columns of the output."""

    name: str
    class_: str
    pass_: str
    layout: str
    dtype: str  # In which it ran.
    us: float
    pytorch_us: float  # In the same layout.
    peer_us: float  # What the speed-up is counted against.
    speedup: float
    tflops: float
    error: float
    pytorch_error: float
    difference: float
    correct: bool
    scratch_mib: float
    pytorch_scratch_mib: float
    handled: bool  # By default, with fallback on.
    family: str
    tensor_cores: bool
    config: str


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.math = options.math
        self.device = torch.device(options.device)
        self.target = (
            Device(torch.cuda.current_device()) if options.device == "cuda" else Device(CPU, torch.get_num_threads())
        )
        self.settings = Settings(self.math, cpu=True, most_candidates=0)  # Tuned cuDNN meets our first choice.
        self.timer = Timer(self.device)
        self.layouts = [options.layout] if options.layout else ["first", "last"]
        self.recorded: dict[tuple[str, str, str], float] = {}
        if options.pytorch_times:
            with options.pytorch_times.open(newline="") as file:
                for r in csv.DictReader(file):
                    self.recorded[r["name"], r["pass"], r["layout"]] = float(r["pytorch_us"])

    def compile_ahead(self, problems: Iterable[Problem]) -> None:
        """A failure is reported when its pass runs."""
        with ThreadPoolExecutor() as pool:
            for problem in problems:
                pool.submit(plan_for, problem, self.target)

    def measure(self, row: Row) -> Iterator[Result]:
        torch.backends.cudnn.allow_tf32 = row.problem.dtype == "tf32"
        best_us = dict.fromkeys(row.passes, math.inf)
        # A channels-last figure needs PyTorch's time in both layouts.
        for layout in ("first", "last") if "last" in self.layouts else ("first",):
            tensors = random_tensors(dataclasses.replace(row.problem, layout=layout), self.device)
            for pass_ in row.passes:
                recorded = self.recorded.get((row.name, pass_, layout))
                theirs = Timing(recorded) if recorded else self.timer(pass_call(pass_, *tensors, None, row.geometry()))
                best_us[pass_] = min(best_us[pass_], theirs.microseconds)
                if layout in self.layouts:
                    yield self.measure_ours(row, pass_, layout, tensors, theirs, best_us[pass_])

    def measure_ours(
        self, row: Row, pass_: str, layout: str, tensors: tuple[Tensor, Tensor, Tensor], theirs: Timing, peer_us: float
    ) -> Result:
        x, w, y = tensors
        run = pass_call(pass_, x, w, y, None, row.geometry())
        with switch(self.settings._replace(fallback=False)):
            timing = self.timer(run)
            _, tally = counted(run)
            with poisoned_allocations():
                result = run()
        # The type and the layout follow PyTorch's rules, so they need not be those of the row.
        assert tally is not None
        words = dict(word.split("=") for word in tally.layer.split())
        problem = dataclasses.replace(
            row.problem, pass_=pass_, dtype=words["dtype"], layout=words["layout"], math=self.math
        )
        kernel = kernel_for(problem, self.target)
        with switch(self.settings):
            _, by_default = counted(run)
        their_result = None if (row.name, pass_, layout) in self.recorded else run()
        error, their_error, difference, correct = check(problem, Sample(problem, x, w, y), result, their_result)
        return Result(
            name=row.name,
            class_=row.category,
            pass_=pass_,
            layout=layout,
            dtype=problem.dtype,
            us=timing.microseconds,
            pytorch_us=theirs.microseconds,
            peer_us=peer_us,
            speedup=peer_us / timing.microseconds,
            tflops=flops(problem) / timing.microseconds / 1e6,
            error=error,
            pytorch_error=their_error,
            difference=difference,
            correct=correct,
            scratch_mib=timing.scratch_bytes / 2**20,
            pytorch_scratch_mib=theirs.scratch_bytes / 2**20,
            handled=bool(by_default and by_default.kernel),
            family=kernel.family,
            tensor_cores=kernel.tensor_cores,
            config=kernel.config,
        )


def check(problem: Problem, sample: Sample, ours: Tensor, theirs: Tensor | None) -> tuple[float, float, float, bool]:
    """Both errors against float64, the largest difference over all elements, and whether ours is right."""
    limit, error = ERROR_LIMITS[problem.dtype], sample.error(ours)
    if theirs is None:
        return error, math.nan, math.nan, error <= limit and bool(ours.isfinite().all())
    their_error, difference = sample.error(theirs), largest_difference(ours, theirs)
    return error, their_error, difference, error <= limit and difference <= 4 * (limit + their_error)


def summary(results: list[Result]) -> str:
    def mean(category: str, layout: str, by_default: bool) -> str:
        chosen = [r for r in results if r.layout == layout and category in (r.class_, "all")]
        ratios = [r.peer_us / r.pytorch_us if by_default and not r.handled else r.speedup for r in chosen]
        return f"{statistics.geometric_mean(ratios):.2f}" if ratios else "-"

    rows = [["class", "passes", "last", "first", "last with fallback", "first with fallback"]]
    for category in [*dict.fromkeys(result.class_ for result in results), "all"]:
        passes = {(r.name, r.pass_) for r in results if category in (r.class_, "all")}
        means = [mean(category, layout, by_default) for by_default in (False, True) for layout in ("last", "first")]
        rows.append([category, str(len(passes)), *means])
    return table(rows)


def cell(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else f"{value:.5g}" if isinstance(value, float) else value


def line(r: Result) -> str:
    return (
        f"{r.name:<22} {r.pass_} {r.layout:<5} {r.us:9.1f} us {r.peer_us:9.1f} us {r.speedup:6.2f}x "
        f"{r.tflops:6.1f} TFLOP/s  error {r.error:.1e} {r.pytorch_error:.1e}  {r.scratch_mib:6.1f} MiB  {r.config}"
        + ("" if r.correct else f"  WRONG (largest difference {r.difference:.1e})")
    )


def parse_options() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("layers", type=Path, help="a file such as bench/layers.csv")
    parser.add_argument("--output", type=Path, help="write every figure to this CSV file, a row at a time")
    parser.add_argument("--name", default="*", help="names to run, with commas between; * matches anything")
    parser.add_argument("--class", dest="category", default="*", help="classes to run, likewise")
    parser.add_argument("--layout", choices=("first", "last"), help="only this layout")
    parser.add_argument("--passes", default="fdw", help="only these of forward, data gradient and weight gradient")
    parser.add_argument("--math", choices=("strict", "fast"), default="strict")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=DTYPES, help="in place of each row's own; f32 by default on the CPU")
    parser.add_argument("--gflop", type=float, help="cut each layer down to this much work; 20 by default on the CPU")
    parser.add_argument(
        "--pytorch-times", type=Path, help="an earlier --output: reuse its PyTorch times, for quick runs"
    )
    options = parser.parse_args()
    if options.device == "cpu":
        options.dtype, options.gflop = options.dtype or "f32", options.gflop or 20
    elif not torch.cuda.is_available():
        parser.error("--device is cuda, but PyTorch sees no GPU")

    def matches(text: str, patterns: str) -> bool:
        return any(fnmatch.fnmatchcase(text, pattern) for pattern in patterns.split(","))

    rows = []
    try:
        for name, category, passes, problem in read_rows(options.layers):
            passes = "".join(pass_ for pass_ in passes if pass_ in options.passes)
            problem = dataclasses.replace(problem, dtype=options.dtype or problem.dtype)
            if passes and matches(name, options.name) and matches(category, options.category):
                rows.append(Row(name, category, passes, cut_down(problem, options.gflop or math.inf)))
    except (OSError, ValueError, haloconv.Error) as error:
        parser.error(str(error))
    if not rows:
        parser.error(f"no row of {options.layers} matches")
    return options, rows


def main() -> int:
    options, rows = parse_options()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    machine = torch.cuda.get_device_name() if options.device == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{machine}; PyTorch {torch.__version__}; cuDNN {torch.backends.cudnn.version()}; math {options.math}")
    bench = Bench(options)
    bench.compile_ahead(
        dataclasses.replace(row.problem, pass_=pass_, layout=layout, math=options.math)
        for row in rows
        for layout in bench.layouts
        for pass_ in row.passes
    )
    results: list[Result] = []
    failures = []
    with options.output.open("w", newline="", buffering=1) if options.output else contextlib.nullcontext() as file:
        writer = csv.writer(file, lineterminator="\n") if file else None
        if writer:
            writer.writerow(field.name.rstrip("_") for field in dataclasses.fields(Result))
        for row in rows:
            try:
                measured = list(bench.measure(row))
            except (haloconv.Error, torch.OutOfMemoryError) as error:
                print(f"{row.name:<22} FAILED: {error}", flush=True)
                failures.append(row.name)
                continue
            for result in measured:
                print(line(result), flush=True)
                if writer:
                    writer.writerow(map(cell, dataclasses.astuple(result)))
            results += measured
            failures += [f"{r.name} {r.pass_} {r.layout}" for r in measured if not r.correct]
    print(f"\nSpeed-up over PyTorch, as geometric means:\n{summary(results)}")
    print(f"Wrong or failed: {', '.join(failures)}" if failures else f"All {len(results)} results are right.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
