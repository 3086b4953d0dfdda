"""Draw the results of bench/layers.py or bench/networks.py: a dot for each speed-up, and a bar to each row's mean."""

import argparse
import csv
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import NamedTuple

TITLES = {
    "narrow": "3D, 16 to 128 channels",
    "wide": "3D, 128 to 1024 channels",
    "odd": "Odd channels, stems, heads",
    "strided": "Strided and transposed, 3D",
    "grouped": "Depthwise and grouped, 3D",
    "2d": "2D, dense and depthwise",
    "1d": "1D",
    "tf32": "3D in tf32",
}
COLOURS = ("#0072b2", "#d55e00")
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 190, 690, 40, 13, 10

Speedups = dict[str, dict[str, list[float]]]


class Kind(NamedTuple):
    title: str
    row: str  # The column that names a row,
    bar: str  # and that which names a bar in it.
    bars: dict[str, str]


LAYERS = Kind(
    "Speed-up over cuDNN, pass by pass", "class", "layout", {"last": "channels-last", "first": "channels-first"}
)
NETWORKS = Kind(
    "Speed-up of a whole step with enable()", "network", "mode", {"eager": "eager", "compiled": "torch.compile"}
)


def read_speedups(path: Path) -> tuple[Kind, Speedups]:
    """Return them by row and bar."""
    classes: Speedups = defaultdict(lambda: defaultdict(list))
    with path.open(newline="") as file:
        reader = csv.DictReader(file)
        kind = NETWORKS if NETWORKS.row in (reader.fieldnames or ()) else LAYERS
        for row in reader:
            classes[row[kind.row]][row[kind.bar]].append(float(row["speedup"]))
    return kind, classes


def label(x: float, y: float, words: str, anchor: str, colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def svg_lines(kind: Kind, classes: Speedups) -> Iterator[str]:
    powers = [math.log2(each) for layouts in classes.values() for ratios in layouts.values() for each in ratios]
    least, most = math.floor(min(-1, *powers)), math.ceil(max(1, *powers))
    pitch = len(kind.bars) * BAR + GAP
    bottom = TOP + len(classes) * pitch

    def place(ratio: float) -> int:
        return round(LEFT + (math.log2(ratio) - least) / (most - least) * (RIGHT - LEFT))

    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 26}" font-family="sans-serif"'
    yield ' font-size="12"><rect width="100%" height="100%" fill="white"/>'
    yield label(LEFT, 20, kind.title, "start")
    for number, (name, colour) in enumerate(zip(kind.bars.values(), COLOURS, strict=True)):
        yield label(RIGHT - 130 + 100 * number, 20, name, "middle", colour)
    for power in range(least, most + 1):
        x = place(2.0**power)
        yield f'<path d="M{x} {TOP - GAP}V{bottom}" stroke="{"#ddd" if power else "#222"}"/>'
        yield label(x, bottom + 16, f"{2.0**power:g}\N{MULTIPLICATION SIGN}", "middle")
    for row, (category, layouts) in enumerate(classes.items()):
        yield label(LEFT - 10, TOP + row * pitch + BAR + 4, TITLES.get(category, category), "end")
        for number, (layout, colour) in enumerate(zip(kind.bars, COLOURS, strict=True)):
            if ratios := layouts[layout]:
                y, mean = TOP + row * pitch + number * BAR + BAR // 2, statistics.geometric_mean(ratios)
                yield f'<path d="M{place(1)} {y}H{place(mean)}" stroke="{colour}" stroke-width="11" opacity=".35"/>'
                dots = "".join(f"M{place(ratio)} {y}h0" for ratio in ratios)
                yield f'<path d="{dots}" stroke="{colour}" stroke-width="4" stroke-linecap="round"/>'
                yield label(WIDTH - 16, y + 4, f"{mean:.2f}\N{MULTIPLICATION SIGN}", "end", colour)
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file such as bench/h100.csv")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    try:
        options.chart.write_text("\n".join(svg_lines(*read_speedups(options.results))) + "\n", encoding="utf-8")
    except KeyError as error:
        parser.error(f"{options.results} has no column {error}")
    except (OSError, ValueError) as error:
        parser.error(f"cannot draw {options.results}: {error}")


if __name__ == "__main__":
    main()
