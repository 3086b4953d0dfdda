"""The programs in bench/, on the CPU at toy sizes."""

import csv
import sys

import pytest
import torch

import layer_file
import layers
import models
import networks
from haloconv.torch import _routes, _search
from torch_support import ROOT

LAYERS = """name,class,n,c,k,input,filter,stride,pad,dilation,groups,transposed,dtype,passes
plain,narrow,2,4,4,6x6x6,3x3x3,1,1,1,1,0,f16,fdw
up,strided,1,4,2,9,4,2,1,1,2,1,bf16,f
"""


def run(program, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["bench", *map(str, arguments), "--device", "cpu"])
    monkeypatch.setattr(_search, "most_candidates", _search.most_candidates)  # The programs change it.
    with torch.backends.cudnn.flags(enabled=True):
        return program.main()


@pytest.fixture
def layers_file(tmp_path):
    (tmp_path / "layers.csv").write_text(LAYERS)
    return tmp_path / "layers.csv"


def spoil_results(monkeypatch, spoil):
    run_step = _routes.Step.run
    monkeypatch.setattr(_routes.Step, "run", lambda *arguments: spoil(run_step(*arguments)))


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
    spoil_results(monkeypatch, lambda result: result.index_put_((torch.tensor(1),) * 5, torch.tensor(wrong), True))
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


def test_steps_of_the_four_networks_agree(monkeypatch, capsys):
    assert run(networks, monkeypatch, "--mode", "eager", "--layout", "last", "--steps", 1, "--no-fallback") == 0
    assert capsys.readouterr().out.count("handled, 0 passed on") == 4


def test_fused_steps_are_set_against_pytorchs_best(monkeypatch, capsys):
    arguments = ("--network", "nnunet", "decoder", "--mode", "eager", "--layout", "last", "--steps", 1)
    assert run(networks, monkeypatch, *arguments, "--fuse", "--math", "strict", "fast") == 0
    out, err = capsys.readouterr()
    assert sum(line.startswith("best ") for line in out.splitlines()) == 4
    assert "10 × instance norm + leaky_relu; 8 × conv + moments; 2 × join on channels + conv + moments" in err
    assert "13 × l2 norm + silu; 7 × join on depth + pad + conv; 6 × join on depth + pad + conv + residual" in err


def test_each_side_counts_with_its_own_best_setting(capsys):
    def timing(setting, theirs, ours):
        return networks.Timing("net", setting, "fast", networks.Run(*theirs, None), networks.Run(*ours, None))

    networks.print_best([timing("eager", (60, 9), (20, 5)), timing("compiled", (40, 7), (25, 4))])
    expected = "best net, fast: 40.0 -> 20.0 ms, 2.00x, peak 7.00 -> 5.00 GiB (PyTorch compiled; haloconv eager)\n"
    assert capsys.readouterr().out == expected


def test_loss_curves_agree_unless_results_are_wrong(monkeypatch):
    arguments = ("--loss-curve", "--mode", "eager", "--layout", "first", "--steps", 20)
    assert run(networks, monkeypatch, *arguments) == 0
    spoil_results(monkeypatch, lambda result: result.flip(0))
    assert run(networks, monkeypatch, *arguments) == 1


def test_the_video_resnet_has_the_size_of_the_published_one():
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in models.r2plus1d_18().parameters()) == 31_505_325
