"""Fits the model of cuDNN's time in src/plan/peer_model.cpp, and judges it on held-out layers.

The times come from bench/hunt.py. The features and the library's own estimates come from the program.
"""

import argparse
import csv
import zlib
from pathlib import Path
from typing import Any

import lightgbm  # type: ignore[import-not-found, unused-ignore]
import numpy as np
from fit import FOLDS, SOURCES, Array, explain

TREES = 300
WEIGHT_OF_A_LOSS = 8
SETTINGS = {
    "objective": "huber",
    "alpha": 0.3,  # cuDNN has cliffs, and their height does not matter.
    "learning_rate": 0.12,
    "num_leaves": 12,
    "min_data_in_leaf": 8,
    "feature_fraction": 0.6,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,
    "verbose": -1,
}
HEADING = "// Written by tuning/fit_peer.py: one tree a line.\n"


def train(features: Array, times: Array, weights: Array) -> Any:
    """The trees correct the first feature, which is the logarithm of a plain guess."""
    return lightgbm.train(SETTINGS, lightgbm.Dataset(features, np.log(times) - features[:, 0], weight=weights), TREES)


def predicted(model: Any, features: Array) -> Array:
    return np.asarray(np.exp(features[:, 0] + model.predict(features)))


def nodes_of(tree: dict[str, Any], after: int = 0) -> list[tuple[int, int, float]]:
    """As peer_model.cpp reads them. `after` nodes of the whole tree follow this branch."""
    if "leaf_value" in tree:
        return [(-1, after + 1, tree["leaf_value"])]
    upper = nodes_of(tree["right_child"], after)
    lower = nodes_of(tree["left_child"], after + len(upper))
    return [(tree["split_feature"], len(lower) + 1, tree["threshold"]), *lower, *upper]


def to_text(model: Any) -> str:
    trees = (nodes_of(tree["tree_structure"]) for tree in model.dump_model()["tree_info"])
    lines = ("".join(f"{{{at},{hop},{value:.{3 if at < 0 else 6}g}}}," for at, hop, value in nodes) for nodes in trees)
    return HEADING + "".join(line + "\n" for line in lines)


def held_out_times(layers: list[str], features: Array, times: Array, weights: Array) -> Array:
    folds = np.array([zlib.crc32(layer.encode()) % FOLDS for layer in layers])
    guesses = np.empty_like(times)
    for fold in range(FOLDS):
        held_out = folds == fold
        guesses[held_out] = predicted(
            train(features[~held_out], times[~held_out], weights[~held_out]), features[held_out]
        )
    return guesses


def print_row(name: str, ratios: Array) -> None:
    print(f"| {name} | {len(ratios)} |", *(f"{ratio:.2f} |" for ratio in np.quantile(ratios, [0.05, 0.5, 0.95])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path, help="a CSV file with the columns name, problem, us and pytorch_us")
    parser.add_argument("--haloconv", default="build/haloconv")
    parser.add_argument("--output", type=Path, default=SOURCES / "peer_trees.inc")
    options = parser.parse_args()
    with options.times.open(newline="") as file:
        rows = list(csv.DictReader(file))
    plans = explain([row["problem"] for row in rows], options.haloconv)
    features = np.array([plan["peer_features"] for plan in plans])
    times = np.array([float(row["pytorch_us"]) for row in rows])
    # An estimate that is too high matters only where it makes the library take a pass that it loses.
    weights = np.where(times < np.array([float(row["us"]) for row in rows]), WEIGHT_OF_A_LOSS, 1.0)
    ratios = held_out_times([row["name"] for row in rows], features, times, weights) / times
    close = times < 1.5 * np.array([plan["estimated_us"] for plan in plans])
    print("| estimated over measured, held out | passes | 5% | median | 95% |\n|---|---|---|---|---|")
    print_row("all", ratios)
    print_row("where the library leads by under 1.5", ratios[close])
    options.output.write_text(to_text(train(features, times, weights)))


if __name__ == "__main__":
    main()
