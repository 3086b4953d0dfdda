"""Counts of what was handled and passed on, by layer."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TextIO

from .. import _abi
from .._plans import compile_count
from .._problem import PASS_NAMES

MAX_ROWS = 4096


class Tally:
    """The calls of one pass of one layer. They are handled if there is a kernel, else passed on for a reason."""

    __slots__ = ("calls", "kernel", "layer", "pass_", "reason")

    def __init__(self, layer: str, pass_: str, kernel: str, reason: str) -> None:
        self.layer, self.pass_, self.kernel, self.reason = layer, pass_, kernel, reason
        self.calls = 0


_tallies: dict[tuple[str, str, str, str], Tally] = {}


def tally_for(layer: str, pass_: str, *, kernel: str = "", reason: str = "") -> Tally:
    key = (layer, pass_, kernel, reason)
    if key not in _tallies and len(_tallies) >= MAX_ROWS:
        # Inputs of ever-changing size must not grow the table without end.
        key = ("(further layers)", pass_, kernel and "various", reason and "various")
    return _tallies.setdefault(key, Tally(*key))


def stats() -> dict[str, int]:
    """Count the passes `handled` and `passed_on` to PyTorch, and the kernels `compiled` by this process.

    A backward call counts once for each gradient that it asks for.
    """
    tallies = list(_tallies.values())
    try:
        compiled = compile_count()
    except _abi.UnavailableError:
        compiled = 0
    return {
        "handled": sum(tally.calls for tally in tallies if tally.kernel),
        "passed_on": sum(tally.calls for tally in tallies if not tally.kernel),
        "compiled": compiled,
    }


def reset_stats() -> None:
    """Set the calls that `stats` and `report` count back to zero."""
    for tally in list(_tallies.values()):
        tally.calls = 0


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    before = {key: tally.calls for key, tally in list(_tallies.items())}
    try:
        yield
    finally:
        for key, tally in list(_tallies.items()):
            tally.calls = before.get(key, 0)


def report(file: TextIO | None = None) -> None:
    """Print each layer seen so far: for each pass its kernel, its calls, and why it was passed on."""
    layers: dict[str, list[Tally]] = {}
    for tally in list(_tallies.values()):
        if tally.calls:
            layers.setdefault(tally.layer, []).append(tally)
    rows = [("layer", "pass", "kernel", "calls", "why passed on")]
    for layer, tallies in layers.items():
        for index, tally in enumerate(sorted(tallies, key=lambda t: _abi.PASSES.index(t.pass_))):
            name = "" if index else layer
            rows.append((name, PASS_NAMES[tally.pass_], tally.kernel or "PyTorch", str(tally.calls), tally.reason))
    print(table(rows), file=file)
    print("{handled} handled, {passed_on} passed on, {compiled} kernels compiled".format(**stats()), file=file)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
