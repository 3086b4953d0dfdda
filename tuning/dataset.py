"""The dataset's file format. As a program, it turns the output of measure.py into that format.

After the title and the device, a `knobs` line names the knobs of one family. A `problem` line has the name of a layer
and the problem. Each indented line under it has a time in microseconds, a family and the values of its knobs.
"""

import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

TITLE = "haloconv-dataset 1"
CANDIDATES_OF_A_PROBLEM = 12


@dataclass
class Problem:
    layer: str
    text: str
    times: dict[str, float]  # By config, in the order in which they were expected to rank.


def parse_config(config: str) -> tuple[str, dict[str, int]]:
    """Its family and its knobs."""
    family, _, settings = config.partition(":")
    pairs = (setting.split("=") for setting in settings.split(",") if setting)
    return family, {name: int(value) for name, value in pairs}


def to_text(device: str, problems: list[Problem]) -> str:
    knobs: dict[str, str] = {}
    lines = []
    for problem in problems:
        lines.append(f"problem {problem.layer} {problem.text}")
        for config, time in problem.times.items():
            family, settings = parse_config(config)
            names = " ".join(settings)
            if knobs.get(family) != names:
                lines.append(f"knobs {family} {names}".rstrip())
                knobs[family] = names
            lines.append(" ".join([f" {time:.2f}", family, *map(str, settings.values())]))
    return "\n".join([TITLE, f"device {device}", *lines, ""])


def read(path: Path) -> list[Problem]:
    title, _device, *lines = path.read_text().splitlines()
    if title != TITLE:
        raise ValueError(f"{path} starts with {title!r}: it must start with {TITLE!r}")
    knobs: dict[str, list[str]] = {}
    problems: list[Problem] = []
    for line in lines:
        first, second, *rest = line.split()
        if first == "knobs":
            knobs[second] = rest
        elif first == "problem":
            problems.append(Problem(second, " ".join(rest), {}))
        else:
            settings = ",".join(f"{name}={value}" for name, value in zip(knobs[second], rest, strict=True))
            problems[-1].times[f"{second}:{settings}" if settings else second] = float(first)
    return problems


def main() -> None:
    found = [json.loads(line) for line in sys.stdin]
    for record in found:
        for row in record.get("excluded", []):
            if row["config"]:
                print(f"no time for {row['config']} on '{record['problem']}': {row['reason']}", file=sys.stderr)
    records = [record for record in found if record.get("ranking")]
    if not records:
        sys.exit("standard input has no timed problem: it must be the output of measure.py")
    problems = []
    for record in records:
        rows = sorted(record["ranking"], key=lambda row: row["expected_rank"])
        problems.append(Problem(record["name"], record["problem"], {row["config"]: row["us"] for row in rows}))
    print(to_text(records[0]["device"], problems), end="")
    median = statistics.median(len(problem.times) for problem in problems)
    print(f"{len(problems)} of {len(found)} problems have times, for a median of {median:g} configs.", file=sys.stderr)


if __name__ == "__main__":
    main()
