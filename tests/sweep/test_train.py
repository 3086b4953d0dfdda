import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("lightgbm")

SCRIPT = Path(__file__).parents[2] / "tools/sweep/predict/train.py"
HEADING = "version,gpu,origin,kernel,side,needs_its_block,reads_thread_y,threads,us_64,us_256,us_16x16\n"


def train(tmp_path, rows):
    (tmp_path / "data.csv").write_text(HEADING + "".join(rows))
    command = [sys.executable, SCRIPT, tmp_path / "data.csv", "--folds", "2", "-o", tmp_path / "model.json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_learns_a_rule_that_holds_across_origins(tmp_path):
    rows = [f"1,G,o{i // 30},k{i},8,0,0,{20 if i % 3 else 10},{'3,1' if i % 3 else '1,2'},\n" for i in range(600)]
    figures = json.loads(train(tmp_path, rows).stdout)
    assert figures["best_constant_block"] == "256"
    assert figures["constant_speed"] == pytest.approx(5 / 6, abs=1e-3)
    assert figures["gap_closed"] == 1
    model = json.loads((tmp_path / "model.json").read_text())
    of_the_block = ["block_x", "block_y", "block_threads", "grid_blocks", "busy_share", "resident_threads"]
    assert model["features"][2:] == ["threads", *of_the_block]


def test_gives_a_block_the_features_that_the_predictor_does():
    dataset = runpy.run_path(str(SCRIPT))["Dataset"]
    for case in json.loads((Path(__file__).parent / "block_features.json").read_text()):
        extents = np.log2(1 + np.array([case["threads"]]))
        inputs = dataset("G", ["extent_x", "extent_y"], [case["block"]], None, None, extents, None).inputs([0])
        assert inputs[0, 2:] == pytest.approx(case["features"], abs=1e-5)


def test_gets_no_credit_for_remembering_an_origin(tmp_path):
    rows = [f"1,G,o{i % 2},k{i},8,0,0,{i % 2},{'2,1' if i % 2 else '1,2'},\n" for i in range(600)]
    assert json.loads(train(tmp_path, rows).stdout)["model_speed"] == 0.5


def test_the_dataset_gives_the_figures_of_the_built_in_model():
    command = [sys.executable, SCRIPT, SCRIPT.with_name("h100.csv.gz")]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    stated = json.loads(SCRIPT.with_name("model.json").read_text())["held_out"]
    assert figures == pytest.approx(stated, abs=0.02)
    assert figures["kernels"] >= 4000
    assert figures["gap_closed"] >= 0.7


def test_reads_a_dataset_of_the_first_release(tmp_path):
    heading, *rows = (Path(__file__).parent / "stored/dataset.csv").read_text().splitlines(keepends=True)
    (tmp_path / "data.csv").write_text(heading + rows[0].replace("kernels.cu", "other.cu") + "".join(rows))
    command = [sys.executable, SCRIPT, tmp_path / "data.csv", "--folds", "2"]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (figures["kernels"], figures["cases"], figures["best_constant_block"]) == (2, 3, "192")


def test_refuses_another_version(tmp_path):
    result = train(tmp_path, ["2,G,o,k,8,0,0,1,1,2,\n"])
    assert result.returncode == 2
    assert "version 1" in result.stderr
