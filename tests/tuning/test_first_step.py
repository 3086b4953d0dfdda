"""bench/first_step.py, at toy sizes on the CPU."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")


def test_a_prepared_first_step_runs_on_the_library():
    script = Path(__file__).resolve().parents[2] / "bench" / "first_step.py"
    line = subprocess.check_output([sys.executable, script, "--device=cpu", "--start=4"], text=True)
    assert line.startswith("haloconv, cold cache, prepare: ")
    assert ", 0 passes handled" not in line
    assert line.endswith(" passes handled, 0 passed on\n")
