"""The scripts of tuning/, on real problems and candidates with made-up times."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import dataset
import fit
import numpy as np
import problems
import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("HALOCONV_PROGRAM", str(ROOT / "build" / "haloconv"))


def script(name, *arguments, text=None):
    command = [sys.executable, ROOT / "tuning" / name, *arguments]
    return subprocess.run(command, input=text, text=True, stdout=subprocess.PIPE, check=True).stdout


@pytest.fixture(scope="module")
def explanations():
    return fit.explain(problems.problem_lines(200, 1), PROGRAM)


def fitted(explanations, slowdown, folder):
    """What fit.py prints and writes if a halo config takes its estimate times `slowdown(config)`."""
    lines = []
    for each in explanations[:240]:
        (offer,) = (family for family in each["families"] if family["chosen"])
        if offer["family"] == "halo":
            pairs = list(zip(offer["candidates"], offer["estimates"], strict=True))[:8]
            ranking = [
                {"config": config, "us": estimate["cycles"] * slowdown(config), "expected_rank": rank}
                for rank, (config, estimate) in enumerate(pairs, 1)
            ]
            lines.append(json.dumps({**each, "ranking": ranking}))
    (folder / "times.txt").write_text(script("dataset.py", text="\n".join(lines)))
    table = script("fit.py", folder / "times.txt", "--haloconv", PROGRAM, "--output", folder)
    rows = [line.split(" | ") for line in table.splitlines() if line.startswith("| all")]
    return {row[2]: float(row[3].rstrip("%")) for row in rows}, (folder / "fitted.inc").read_text()


def test_the_problems_are_many_valid_and_have_real_choices(explanations):
    assert len({each["problem"] for each in explanations}) >= 500
    counts = [len(family["candidates"]) for each in explanations for family in each["families"] if family["chosen"]]
    assert np.median(counts) >= 6


def test_a_planted_error_of_the_estimates_is_learnt(explanations, tmp_path):
    first, text = fitted(explanations, lambda config: 1.3 if "multipliers=2" in config else 1, tmp_path)
    assert first["corrected"] > 99.5 > first["uncorrected"] > first["best constant"]
    assert '\n{"halo", 90, 132, ' in text


def test_no_correction_is_written_that_does_not_help(explanations, tmp_path):
    first, text = fitted(explanations, lambda config: 1, tmp_path)
    assert first["uncorrected"] == 100
    assert text == fit.HEADING


def test_the_library_has_the_weights_that_the_dataset_gives_today(tmp_path):
    """After a change to any estimate, run `python3 tuning/fit.py tuning/h100.txt`."""
    script("fit.py", ROOT / "tuning" / "h100.txt", "--haloconv", PROGRAM, "--output", tmp_path)
    fresh, built = (
        [
            float(number)
            for name in ("fitted.inc", "calibrations.inc")
            for number in re.findall(r"-?\d[\d.]*(?:e[-+]\d+)?", (folder / name).read_text())
        ]
        for folder in (tmp_path, fit.SOURCES)
    )
    assert len(built) > 50
    assert fresh == pytest.approx(built, rel=1e-2, abs=2e-3)


def test_a_calibration_finds_a_planted_level_despite_a_cliff():
    estimated = np.geomspace(5, 5000, 300)
    measured = 7 + estimated * (0.8 + 0.3 * np.minimum(estimated / fit.LONG_MICROSECONDS, 1))
    measured[100] *= 10
    assert fit.calibration(estimated, measured) == pytest.approx([7, 0.8, 0.3], rel=0.1)


def test_a_layer_is_never_judged_by_what_was_fitted_to_it():
    cases = [fit.Case(f"layer{i // 3}", "f", np.ones(1), np.ones((1, 1)), np.ones((1, 1)), 1) for i in range(36)]

    def learn(training):
        return lambda case: (
            pytest.fail("it was fitted") if case.layer in {each.layer for each in training} else case.times
        )

    assert len(fit.held_out_speeds(cases, learn)) == len(cases)


@pytest.mark.parametrize(
    ("feature", "below", "above", "winner"), [(1, 0.065, 0.067, 1), (2, 0.237, 0.239, 1), (3, 0.262, 0.264, 2)]
)
def test_the_features_are_the_librarys(feature, below, above, winner):
    """The numbers are those of correction_test.cpp."""
    features = np.array([fit.features_of(*row) for row in [(100, [50], [3]), (110, [11], [4]), (120, [40], [1])]])
    assert [(features[:, 0] + weight * features[:, feature]).argmin() for weight in (below, above)] == [0, winner]


def test_the_dataset_round_trips(tmp_path):
    given = [dataset.Problem("a", "c=1 k=2", {"f:x=1,y=2": 1.5, "g": 2.25, "f:x=3": 3})]
    (tmp_path / "times.txt").write_text(dataset.to_text("a card", given))
    assert dataset.read(tmp_path / "times.txt") == given


def test_a_wrong_candidate_is_reported_and_left_out():
    ranking, excluded = [{"config": "f:x=1", "us": 1, "expected_rank": 1}], [{"config": "f:x=2", "reason": "wrong"}]
    record = {"name": "a", "problem": "c=1", "device": "a card", "ranking": ranking, "excluded": excluded}
    command = [sys.executable, ROOT / "tuning" / "dataset.py"]
    result = subprocess.run(command, input=json.dumps(record), text=True, capture_output=True, check=True)
    assert result.stdout.endswith("knobs f x\n 1.00 f 1\n")
    assert "no time for f:x=2 on 'c=1': wrong" in result.stderr


def measured(tmp_path, lines, *flags):
    """The names in what measure.py prints, with a stand-in for the program."""
    program = tmp_path / "haloconv"
    program.write_text("""#!/bin/sh
while read -r line; do
  case $line in
    fault) printf '[{"error": "fault"}]'; exit 1;;
    crash) exit 139;;
    hang) exec sleep 60;;
    *) printf ',{"name": "%s"}' "$line";;
  esac
done < "$2"
""")
    program.chmod(0o755)
    (tmp_path / "lines").write_text("\n".join(lines))
    output = script("measure.py", tmp_path / "lines", "--haloconv", program, *flags)
    return [json.loads(line).get("name") for line in output.splitlines()]


def test_measuring_goes_on_after_a_fault_a_crash_and_a_hang(tmp_path):
    lines = ["a", "fault", "b", "crash", "c", "hang", "d"]
    assert measured(tmp_path, lines, "--patience=2") == ["a", None, "b", "c", "d"]


def test_measuring_stops_when_its_time_is_up(tmp_path):
    assert measured(tmp_path, ["a", "hang", "b"], "--seconds=0") == ["a"]


def test_measuring_fails_if_nothing_works(tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        measured(tmp_path, ["crash", "fault"] * 5)
