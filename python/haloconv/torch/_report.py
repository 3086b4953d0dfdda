"""Counts of what was handled and passed on, by layer."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

from .._problem import PASS_NAMES
from . import _native

_ORDER = (*PASS_NAMES.values(), "backward")


class Tally(NamedTuple):
    """The calls of one pass of one layer. They are handled if there is a kernel, else passed on for a reason."""

    layer: str
    pass_: str
    kernel: str
    reason: str
    advice: str
    calls: int


def tallies() -> list[Tally]:
    """In the order in which they first came."""
    text = b"" if _native.reason_unavailable else _native.library().haloconv_torch_tallies()
    lines = (line.split("\t") for line in text.decode(errors="replace").split("\n")[:-1])
    return [Tally._make((*row, int(calls))) for *row, calls in lines]


def stats() -> dict[str, int]:
    """Count the passes `handled` and `passed_on` to PyTorch, and the kernels `compiled` by this process.

    A convolution's backward call counts once for each gradient that it asks for.
    """
    counted = tallies()
    return {
        "handled": sum(tally.calls for tally in counted if tally.kernel),
        "passed_on": sum(tally.calls for tally in counted if not tally.kernel),
        "compiled": 0 if _native.reason_unavailable else _native.library().haloconv_compile_count(),
    }


def reset_stats() -> None:
    """Set the calls that `stats` and `report` count back to zero."""
    _set_calls([])


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    before = [tally.calls for tally in tallies()]
    try:
        yield
    finally:
        _set_calls(before)


def _set_calls(calls: Sequence[int]) -> None:
    if not _native.reason_unavailable:
        _native.library().haloconv_torch_set_calls((ctypes.c_uint64 * len(calls))(*calls), len(calls))


def report(file: TextIO | None = None) -> None:
    """Print each layer seen so far: for each pass its kernel, its calls, and why it was passed on."""
    layers: dict[str, list[Tally]] = {}
    for tally in tallies():
        if tally.calls:
            layers.setdefault(tally.layer, []).append(tally)
    rows = [("layer", "pass", "kernel", "calls", "why passed on")]
    for layer, passes in layers.items():
        for index, tally in enumerate(sorted(passes, key=lambda each: _ORDER.index(each.pass_))):
            rows.append(
                ("" if index else layer, tally.pass_, tally.kernel or "PyTorch", str(tally.calls), tally.reason)
            )
    print(table(rows), file=file)
    for layer, passes in layers.items():
        if advised := next((tally for tally in passes if tally.advice), None):
            print(f"{layer}, {advised.pass_}: {advised.advice}", file=file)
    print("{handled} handled, {passed_on} passed on, {compiled} kernels compiled".format(**stats()), file=file)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
