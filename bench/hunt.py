"""Draw layers at random, time each pass against autotuned cuDNN in the same layout, and group the losers.

Times and checks are those of layers.py. The output is also what tuning/fit_peer.py learns from.
The exit status is 1 if a result is wrong.
"""

import argparse
import csv
import dataclasses
import itertools
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

import checkout  # noqa: F401
from drawn_layers import drawn_layers
from haloconv.torch._compare import pass_call
from haloconv.torch._report import table
from layer_file import Row, cut_down, random_tensors
from layers import Bench

COLUMNS = ("name", "kind", "pass", "problem", "us", "pytorch_us", "correct", "config")
LOSS = 0.95  # Times differ by this much from run to run.
SHORT_MICROSECONDS = 20  # Below this, the launch is most of the time.

Pass = dict[str, str]  # By COLUMNS.


def measure(bench: Bench, row: Row) -> Iterator[Pass]:
    torch.backends.cudnn.allow_tf32 = row.problem.dtype == "tf32"
    tensors = random_tensors(row.problem, bench.device)
    for pass_ in row.passes:
        theirs = bench.timer(pass_call(pass_, *tensors, None, row.geometry()))
        ours = bench.measure_ours(row, pass_, row.problem.layout, tensors, theirs, theirs.microseconds)
        layer = dataclasses.replace(row.problem, dtype=ours.dtype).layer_text()
        problem, times = f"{layer} passes={pass_}", (f"{ours.us:.1f}", f"{ours.pytorch_us:.1f}")
        values = (row.name, row.category, pass_, problem, *times, str(int(ours.correct)), ours.config)
        yield dict(zip(COLUMNS, values, strict=True))


def hunt(options: argparse.Namespace) -> Iterator[Pass]:
    rows = list(itertools.islice(drawn_layers(options.seed), options.layers))
    if options.device == "cpu":
        rows = [row._replace(problem=cut_down(dataclasses.replace(row.problem, dtype="f32"), 0.1)) for row in rows]
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    bench = Bench(argparse.Namespace(math="strict", device=options.device, layout=None, pytorch_times=None))
    bench.compile_ahead(dataclasses.replace(row.problem, pass_=pass_) for row in rows for pass_ in row.passes)
    for row in rows:
        yield from measure(bench, row)


def speedup(each: Pass) -> float:
    return float(each["pytorch_us"]) / float(each["us"])


def cause_of(each: Pass) -> tuple[str, ...]:
    dtype = each["problem"].partition("dtype=")[2].split()[0]
    return each["kind"], each["pass"], "16-bit" if "16" in dtype else dtype, each["config"].partition(":")[0]


def report(passes: list[Pass]) -> str:
    long = [each for each in passes if float(each["us"]) > SHORT_MICROSECONDS]
    if not long:
        return f"None of the {len(passes)} passes takes over {SHORT_MICROSECONDS} us."
    causes: dict[tuple[str, ...], list[Pass]] = {}
    for each in sorted(long, key=speedup):
        causes.setdefault(cause_of(each), []).append(each)
    rows = [["kind", "pass", "type", "family", "losers", "worst", "its problem"]]
    for cause, alike in causes.items():
        if losers := sum(speedup(each) < LOSS for each in alike):
            rows.append([*cause, f"{losers} of {len(alike)}", f"{speedup(alike[0]):.2f}", alike[0]["problem"]])
    speedups = [speedup(each) for each in long]
    return (
        f"{table(rows)}\n\nOf {len(long)} passes over {SHORT_MICROSECONDS} us, "
        f"{statistics.mean(value >= LOSS for value in speedups):.1%} run at {LOSS} of PyTorch's speed or better. "
        f"The geometric mean is {statistics.geometric_mean(speedups):.2f}, and the slowest {min(speedups):.2f}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("times", type=Path, help="the CSV file to write, which must not exist yet")
    parser.add_argument("--report", action="store_true", help="time nothing, and report on that file instead")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--layers", type=int, default=300)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="on the CPU, layers are cut down")
    options = parser.parse_args()
    if not options.report and options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but PyTorch sees no GPU")
    try:
        file = options.times.open("r" if options.report else "x+", newline="", buffering=1)
    except OSError as error:
        parser.error(str(error))
    with file:
        if not options.report:
            writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(hunt(options))
            file.seek(0)
        reader = csv.DictReader(file)
        if tuple(reader.fieldnames or ()) != COLUMNS:
            parser.error(f"{options.times} must have the columns {', '.join(COLUMNS)}")
        passes = list(reader)
    print(report(passes))
    wrong = [f"{each['problem']} ({each['config']})" for each in passes if each["correct"] != "1"]
    print("\n".join(["Wrong:", *wrong]) if wrong else f"All {len(passes)} results are right.")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
