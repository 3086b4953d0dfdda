"""The rule takes the passes where the library is faster, and no pass where it is slower.

bench/h100.csv and h100_unseen.csv hold times on an H100, the library's beside autotuned cuDNN's in the same layout.
After a change to the kernels, measure them again as docs/benchmarks.md says.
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


def measured(name):
    with (ROOT / "bench" / name).open() as file:
        return list(csv.DictReader(file))


LAYERS = {row.name: row.problem for name in ("layers.csv", "unseen.csv") for row in read_rows(ROOT / "bench" / name)}
MEASURED = measured("h100.csv") + measured("h100_unseen.csv")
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
        ({"c": 256, "k": 512, "input": (40, 56, 40)}, "halo", True, False),
        ({"c": 224, "k": 160, "input": (40, 56, 40)}, "halo", True, True),
        ({"c": 224, "k": 160, "input": (10, 10, 10)}, "halo", True, False),
        ({"c": 8, "k": 24, "stride": (2, 2, 2)}, "halo", True, True),
        ({"c": 384, "k": 128, "input": (16, 24, 24)}, "halo", True, True),
        ({"c": 384, "k": 128, "input": (16, 24, 24), "pass_": "w"}, "halo_wgrad", True, False),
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


@pytest.mark.parametrize(
    ("changes", "handled"),
    [
        ({"c": 192, "k": 160, "input": (12, 12)}, True),
        ({}, False),
        ({"pass_": "w"}, True),
        ({"pass_": "w", "stride": (2, 2)}, False),
        ({"pass_": "d", "stride": (2, 2)}, True),
        ({"layout": "first"}, True),
        ({"layout": "first", "pass_": "w", "stride": (2, 2)}, False),
    ],
)
def test_wide_images_outside_the_suite(changes, handled):
    changes = {"layout": "last", "k": 512, "input": (20, 20), **changes}
    assert (reason(dataclasses.replace(LAYERS["resnet_256_256"], **changes), "halo", True) is None) == handled


def test_winograd_is_taken_where_strict_math_only_ties():
    problem = dataclasses.replace(LAYERS["cube256"], layout="last", math="fast")
    kernels = [Kernel("halo", config, True, 0) for config in ("halo:rows=8", "halo:rows=8,winograd=1")]
    assert [reason_to_pass_on(problem, kernel, 90) is None for kernel in kernels] == [False, True]


@pytest.mark.parametrize("arch", [75, 80, 89, 100, 120])
def test_unmeasured_cards_stay_with_pytorch(arch):
    assert reason(LAYERS["nnunet_32_32"], "mma", True, arch) == f"not measured on sm_{arch}"
