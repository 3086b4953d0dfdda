"""Trains the block-size model on a dataset from `haloconv sweep merge --dataset`. Needs NumPy and LightGBM."""

import argparse
import csv
import gzip
import json
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm  # type: ignore[import-not-found, unused-ignore]
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

LABELS = ("version", "gpu", "origin", "kernel", "side")
BLOCK_FEATURES = ("block_x", "block_y", "block_threads", "grid_blocks", "busy_share", "resident_threads")
TREES = 250
SETTINGS = {
    "objective": "l2",
    "learning_rate": 0.06,
    "num_leaves": 40,
    "min_data_in_leaf": 40,
    "feature_fraction": 0.7,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


@dataclass
class Dataset:
    gpu: str
    feature_names: list[str]
    blocks: list[str]
    origins: Array
    kernels: Array
    features: Array  # By case.
    speeds: Array  # By case and block, as a share of the case's best. NaN where the block's output was not right.

    def feature(self, name: str) -> Array:
        return self.features[:, self.feature_names.index(name)]

    def inputs(self, cases: Array) -> Array:
        """One row for each of these cases with each block."""
        sides = np.array([[*map(int, block.split("x")), 1, 1][:3] for block in self.blocks])
        features = self.features[cases].repeat(len(sides), axis=0)
        x, y, z = np.tile(sides, (len(features) // len(sides), 1)).T
        # As in model.cpp. Extents are stored as log2(1 + threads), rounded, so a sliver of a block is not counted.
        width, height = (
            np.maximum(1, 2 ** features[:, self.feature_names.index(name)] - 1) if name in self.feature_names else 1
            for name in ("extent_x", "extent_y")
        )
        threads, blocks = x * y * z, np.ceil(width / x - 0.02).clip(1) * np.ceil(height / y - 0.02).clip(1)
        resident = np.minimum(32, 2048 // threads) * threads
        return np.column_stack([features, x, y, threads, np.log2(blocks), width * height / blocks / threads, resident])


def read_dataset(path: Path) -> Dataset:
    """Keeps the cases that `predict` asks the model about."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    if not rows or any(row.get("version") != "1" for row in rows):
        raise ValueError("it is not a dataset of version 1")
    rows = [row for row in rows if float(row["needs_its_block"]) == 0]
    if len({row["origin"] for row in rows}) < 2:
        raise ValueError("it needs tunable kernels from at least two origins, so that one can be held out")
    timed = [name for name in rows[0] if name.startswith("us_")]
    names = [name for name in rows[0] if name not in LABELS and name not in timed]
    times = np.array([[float(row[name] or "nan") for name in timed] for row in rows])
    return Dataset(
        gpu=rows[0]["gpu"],
        feature_names=names,
        blocks=[name.removeprefix("us_") for name in timed],
        origins=np.array([row["origin"] for row in rows]),
        kernels=np.array([row["kernel"] for row in rows]),
        features=np.array([[float(row[name]) for name in names] for row in rows]),
        speeds=np.nanmin(times, axis=1, keepdims=True) / times,
    )


def fit(data: Dataset, cases: Array) -> Any:
    # Only the order of a case's blocks matters, so few splits are spent on its level. Some of the level must stay,
    # since LightGBM drops a feature that gains nothing at the root.
    target = (data.speeds[cases] - 0.8 * np.nanmean(data.speeds[cases], axis=1, keepdims=True)).ravel()
    known = ~np.isnan(target)
    return lightgbm.train(SETTINGS, lightgbm.Dataset(data.inputs(cases)[known], target[known]), TREES)


def speed_reached(speeds: Array, preferences: Array) -> Array:
    """For each case, the speed of the most preferred block among those that are right."""
    chosen = np.where(np.isnan(speeds), -np.inf, preferences).argmax(axis=1)
    return np.asarray(speeds[np.arange(len(speeds)), chosen])


def constant_preferences(speeds: Array) -> Array:
    """The best constant block first. Where a block is not right, the one with the best mean speed stands in for it."""
    means = np.nansum(speeds, axis=0) / np.maximum(1, (~np.isnan(speeds)).sum(axis=0))
    orders = means + 2 * np.eye(len(means))
    return np.asarray(max(orders, key=lambda order: speed_reached(speeds, order).sum()))


def evaluate(data: Dataset, folds: int) -> dict[str, Any]:
    """Each case is judged by a model and by constants that were chosen without any kernel of its origin."""
    origins = sorted(set(data.origins), key=lambda origin: (zlib.crc32(origin.encode()), origin))
    fold_of = {origin: index % folds for index, origin in enumerate(origins)}
    case_folds = np.array([fold_of[origin] for origin in data.origins])
    is_planar = data.feature("reads_thread_y") == 1
    model, constant, pair = np.zeros((3, len(data.speeds)))
    for fold in set(case_folds):
        held = case_folds == fold
        guesses = fit(data, ~held).predict(data.inputs(held), num_threads=1).reshape(-1, len(data.blocks))
        model[held] = speed_reached(data.speeds[held], guesses)
        constant[held] = speed_reached(data.speeds[held], constant_preferences(data.speeds[~held]))
        for kind in (is_planar, ~is_planar):
            pair[held & kind] = speed_reached(data.speeds[held & kind], constant_preferences(data.speeds[~held & kind]))
    return {
        "kernels": len(set(data.kernels)),
        "origins": len(origins),
        "cases": len(data.speeds),
        "best_constant_block": data.blocks[constant_preferences(data.speeds).argmax()],
        "constant_speed": round(constant.mean(), 4),
        "constant_for_1d_and_for_2d_speed": round(pair.mean(), 4),
        "model_speed": round(model.mean(), 4),
        "gap_closed": round((model.mean() - constant.mean()) / max(1 - constant.mean(), 1e-9), 3),
    }


def nested(node: dict[str, Any]) -> Any:
    if "leaf_value" in node:
        return round(node["leaf_value"], 5)
    threshold = round(node["threshold"], 4)
    return [node["split_feature"], threshold, nested(node["left_child"]), nested(node["right_child"])]


def model_text(data: Dataset, held_out: dict[str, Any]) -> str:
    trees = fit(data, np.ones(len(data.speeds), dtype=bool)).dump_model()["tree_info"]
    model = {
        "format": "haloconv-block-model",
        "version": 1,
        "gpu": data.gpu,
        "held_out": held_out,
        "blocks": data.blocks,
        "features": [*data.feature_names, *BLOCK_FEATURES],
        "trees": [nested(tree["tree_structure"]) for tree in trees],
    }
    return json.dumps(model, separators=(",", ":")) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="write the model here; without it, only evaluate")
    parser.add_argument("--folds", type=int, default=5, choices=range(2, 21), metavar="N")
    arguments = parser.parse_args()
    try:
        data = read_dataset(arguments.dataset)
    except (OSError, EOFError, KeyError, TypeError, ValueError) as error:
        parser.error(f"cannot read {arguments.dataset}: {error}")
    held_out = evaluate(data, arguments.folds)
    print(json.dumps(held_out, indent=2))
    if arguments.output:
        arguments.output.write_text(model_text(data, held_out), encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
