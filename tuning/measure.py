"""Runs `haloconv find` over a file of problems and prints one line of JSON for each, as it goes.

A fault on the GPU ends the program that met it, so this starts another at the next problem.
"""

import argparse
import json
import math
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dataset import CANDIDATES_OF_A_PROBLEM

MOST_FAILURES_IN_A_ROW = 10


def records_from(program: str, lines: list[str], patience: float) -> Iterator[dict[str, Any]]:
    """Ends when the program does, or when it has said nothing for `patience` seconds."""
    with tempfile.NamedTemporaryFile("w") as problems:
        print("\n".join(lines), file=problems, flush=True)
        command = [program, "find", problems.name, "--device=cuda", "--json", f"--top={CANDIDATES_OF_A_PROBLEM}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
            assert process.stdout is not None
            pending = ""
            try:
                while select.select([process.stdout], [], [], patience)[0] and (more := process.stdout.read(1 << 20)):
                    pending += more.decode()
                    while "{" in pending:
                        try:
                            record, end = json.JSONDecoder().raw_decode(pending, pending.index("{"))
                        except json.JSONDecodeError:
                            break
                        pending = pending[end:]
                        yield record
            finally:
                process.kill()


def outcomes(program: str, lines: list[str], patience: float) -> Iterator[dict[str, Any] | None]:
    """One for each line: None if the program died or hung on it."""
    while lines:
        reported_the_fault = False
        for record in records_from(program, lines, patience):
            yield record
            reported_the_fault = "error" in record
            lines = lines[1:]
        if lines and not reported_the_fault:
            yield None
            lines = lines[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path, help="one problem and pass a line, as problems.py prints them")
    parser.add_argument("--haloconv", default="build/haloconv")
    parser.add_argument("--patience", type=float, default=120, help="seconds to wait for one problem")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop with the first problem to end after this")
    options = parser.parse_args()
    lines = options.problems.read_text().splitlines()
    deadline, failures = time.monotonic() + options.seconds, 0
    for done, record in enumerate(outcomes(options.haloconv, lines, options.patience), 1):
        if record is None:
            print(f"no result for {lines[done - 1]}", file=sys.stderr)
        else:
            print(json.dumps(record), flush=True)
        failures = failures + 1 if record is None or "error" in record else 0
        if failures == MOST_FAILURES_IN_A_ROW:
            sys.exit(f"stopped after {failures} failures in a row: the cause is probably not in the problems")
        if time.monotonic() > deadline:
            print(f"the time was up after {done} of {len(lines)} problems", file=sys.stderr)
            return


if __name__ == "__main__":
    main()
