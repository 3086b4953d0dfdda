"""The manual's charts."""

from xml.etree import ElementTree

import pytest

import chart
from torch_support import ROOT


@pytest.mark.parametrize(("results", "picture"), [("h100", "speedups"), ("h100_networks", "networks")])
def test_the_chart_shows_the_committed_results(results, picture):
    drawn = list(chart.svg_lines(*chart.read_speedups(ROOT / "bench" / f"{results}.csv")))
    assert (ROOT / "docs" / f"{picture}.svg").read_text(encoding="utf-8").splitlines() == drawn


def test_means_are_geometric_and_names_stay_text(tmp_path):
    (tmp_path / "results.csv").write_text("class,layout,speedup\n<a&b>,last,0.5\n<a&b>,last,18\n")
    root = ElementTree.fromstring("\n".join(chart.svg_lines(*chart.read_speedups(tmp_path / "results.csv"))))
    assert {"<a&b>", "3.00\N{MULTIPLICATION SIGN}"} <= {each.text for each in root}
