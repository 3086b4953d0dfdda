"""The programs in bench/, on the CPU at toy sizes."""

import csv
import sys

import pytest
import torch

import layer_file
import layers
import loss_curve
import networks
import operators
import workloads
from haloconv.torch._switch import current_settings
from torch_support import ROOT, spoiling

LAYERS = """name,class,n,c,k,input,filter,stride,pad,dilation,groups,transposed,dtype,passes
plain,narrow,2,4,4,6x6x6,3x3x3,1,1,1,1,0,f16,fdw
up,strided,1,4,2,9,4,2,1,1,2,1,bf16,f
"""


def run(program, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["bench", *map(str, arguments), "--device", "cpu"])
    with torch.backends.cudnn.flags(enabled=True):
        return program.main()


@pytest.fixture
def layers_file(tmp_path):
    (tmp_path / "layers.csv").write_text(LAYERS)
    return tmp_path / "layers.csv"


def test_last_is_counted_against_the_faster_layout(layers_file, tmp_path, monkeypatch, capsys):
    assert run(layers, monkeypatch, layers_file, "--output", tmp_path / "out.csv") == 0
    with (tmp_path / "out.csv").open() as file:
        rows = {(row["name"], row["pass"], row["layout"]): row for row in csv.DictReader(file)}
    assert len(rows) == 8
    for (name, pass_, layout), row in rows.items():
        peer = min(float(rows[name, pass_, other]["pytorch_us"]) for other in {"first", layout})
        assert float(row["speedup"]) == pytest.approx(peer / float(row["us"]), rel=1e-3)
        assert 0 < float(row["error"]) < 1e-6
    summary = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[-4:-1]]
    assert summary == [["narrow", "3"], ["strided", "1"], ["all", "4"]]


def test_filters(layers_file, monkeypatch, capsys):
    assert run(layers, monkeypatch, layers_file, "--name", "pl*,other", "--layout", "last", "--passes", "dw") == 0
    assert "All 2 results are right" in capsys.readouterr().out


@pytest.mark.parametrize("wrong", [5.0, torch.nan])
def test_one_wrong_element_fails_the_run(wrong, layers_file, monkeypatch, capsys):
    monkeypatch.setattr(layers, "pass_call", spoiling(layers.pass_call, wrong))
    assert run(layers, monkeypatch, layers_file, "--class", "narrow") == 1
    assert capsys.readouterr().out.count("WRONG") == 6


def test_a_bad_row_is_named(layers_file, monkeypatch, capsys):
    layers_file.write_text(LAYERS.replace("9,4,2", "9,4,0"))
    with pytest.raises(SystemExit, match="2"):
        run(layers, monkeypatch, layers_file)
    assert "line 3: stride" in capsys.readouterr().err


def test_every_layer_of_the_suite_can_be_cut_down():
    rows = list(layer_file.read_rows(ROOT / "bench" / "layers.csv"))
    assert len(rows) > 50
    assert all(layer_file.flops(layer_file.cut_down(row.problem, 20)) <= 20e9 for row in rows)


@pytest.mark.parametrize("arguments", [("nnunet", "--layout", "last"), ("sd", "--fuse", "--math", "fast")])
def test_steps_of_published_networks_agree(arguments, monkeypatch, tmp_path, capsys):
    assert run(networks, monkeypatch, "--network", *arguments, "--steps", 1, "--output", tmp_path / "out.csv") == 0
    handled, calls = capsys.readouterr().out.splitlines()[-2].split()[-1].split("/")
    assert int(handled) == int(calls) > 10
    with (tmp_path / "out.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["speedup"]) == pytest.approx(float(row["pytorch_ms"]) / float(row["ms"]), rel=2e-3)


def test_a_network_that_disagrees_fails_the_run(monkeypatch, capsys):
    step = workloads.Session.step
    monkeypatch.setattr(workloads.Session, "step", lambda session: step(session) * (2 if current_settings() else 1))
    assert run(networks, monkeypatch, "--network", "nnunet", "--steps", 1) == 1
    assert "disagree on: nnunet eager first" in capsys.readouterr().out


def test_loss_curves_agree_unless_they_part(monkeypatch):
    assert run(loss_curve, monkeypatch, "--steps", 20) == 0
    assert not loss_curve.curves_agree(torch.ones(20), torch.linspace(1, 1.04, 20))


def test_every_case_of_the_operators_is_taken_and_right(monkeypatch, capsys):
    assert run(operators, monkeypatch) == 0
    rows = capsys.readouterr().out.splitlines()[1:]
    assert len(rows) > 40
    assert all(row.endswith("%") for row in rows if not row.startswith("cast"))
