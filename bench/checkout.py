"""Importing this makes the benchmarks measure this checkout's package and build/, whatever is installed."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "python"))
