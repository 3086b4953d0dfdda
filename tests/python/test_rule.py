"""The rule takes the passes where the library is faster, and no pass where it is slower.

bench/h100.csv holds times on an H100, the library's beside autotuned cuDNN's in the same layout. After a change to
the kernels, replace it with the output of `python bench/layers.py bench/layers.csv --output bench/h100.csv`.
"""

import csv
import dataclasses
import json
import subprocess

import pytest

from haloconv._plans import Kernel
from haloconv.torch._rule import reason_to_pass_on
from layer_file import read_rows
from torch_support import ROOT

# Between these a pass may go either way: times differ by 5% from run to run, and the rule has to stay short.
LOSS, WIN = 0.95, 1.25

LAYERS = {row.name: row.problem for row in read_rows(ROOT / "bench" / "layers.csv")}
with (ROOT / "bench" / "h100.csv").open() as file:
    MEASURED = list(csv.DictReader(file))
WINS = [row for row in MEASURED if float(row["pytorch_us"]) / float(row["us"]) >= WIN]
LOSSES = [row for row in MEASURED if float(row["pytorch_us"]) / float(row["us"]) < LOSS]


def problem_of(row):
    return dataclasses.replace(LAYERS[row["name"]], pass_=row["pass"], layout=row["layout"])


def reason(problem, family, tensor_cores, arch=90):
    return reason_to_pass_on(problem, Kernel(family, family, bool(int(tensor_cores)), 0), arch)


def passed_on(rows):
    return [row for row in rows if reason(problem_of(row), row["family"], row["tensor_cores"])]


def test_every_win_is_handled():
    assert len(WINS) > 100
    assert passed_on(WINS) == []


def test_every_loss_is_passed_on():
    assert passed_on(LOSSES) == LOSSES


def test_every_win_is_still_handled_with_the_kernels_that_are_planned_today():
    lines = [f"{problem_of(row).layer_text()} passes={row['pass']}" for row in WINS]
    command = [ROOT / "build" / "haloconv", "explain", "--arch", "sm_90", "--json", *lines]
    plans = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    rows = [
        {**row, **{key: plan[key] for key in ("family", "tensor_cores")}} for row, plan in zip(WINS, plans, strict=True)
    ]
    assert passed_on(rows) == []


@pytest.mark.parametrize(
    ("changes", "family", "tensor_cores", "handled"),
    [
        ({"c": 48, "k": 24, "input": (40, 56, 40)}, "halo", True, True),
        ({"c": 256, "k": 256, "input": (9, 9, 9)}, "halo", True, False),
        ({"c": 256, "k": 256, "input": (9, 9, 9), "bias": True}, "halo", True, True),
        ({"dtype": "f32"}, "gemm", False, False),
        ({}, "general", False, False),
        ({"c": 128, "k": 128, "pass_": "w", "dtype": "tf32"}, "mma_wgrad", True, False),
        ({"groups": 32, "dtype": "f32"}, "grouped", False, True),
        ({"groups": 32, "dtype": "f64"}, "grouped", False, False),
        ({"groups": 32}, "general", False, False),
        ({"groups": 2}, "grouped", False, False),
        ({"pass_": "b"}, "bias", False, True),
        ({"pass_": "b", "k": 3}, "bias", False, False),
    ],
)
def test_kinds_outside_the_suite(changes, family, tensor_cores, handled):
    problem = dataclasses.replace(LAYERS["nnunet_32_32"], layout="last", **changes)
    assert (reason(problem, family, tensor_cores) is None) == handled


@pytest.mark.parametrize("arch", [75, 80, 89, 100, 120])
def test_unmeasured_cards_stay_with_pytorch(arch):
    assert reason(LAYERS["nnunet_32_32"], "mma", True, arch) == f"not measured on sm_{arch}"
