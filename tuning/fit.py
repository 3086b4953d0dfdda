"""Fits each family's estimates to an H100's times: their level, and a correction that is judged on held-out layers.

The dataset holds only problems, configs and times. The estimates come from the program, as its families are now.
"""

import argparse
import json
import subprocess
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dataset
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

ARCH, MULTIPROCESSORS, CYCLES_PER_MICROSECOND = 90, 132, 1755
LONG_MICROSECONDS = 1000  # As in src/plan/estimate.cpp.
FEWEST_TO_CALIBRATE = 20  # Or to correct.
FOLDS = 5
RIDGE = 30
OUTLIER = 0.2  # Errors in the logarithm of a time count only linearly beyond this.
LEAST_GAIN = 1.003  # Of the mean speed. Less is within the noise of the times.
MARGINS = (0.05, 0.02, 0.0)  # Of the logarithm of a time, from the most cautious.
REACHES = (1.1, 1.25)  # Of an estimate over the least, likewise. Few candidates beyond were measured.
SOURCES = Path(__file__).resolve().parents[1] / "src" / "plan"
CALIBRATIONS_HEADING = "// Written by tuning/fit.py.\n"
HEADING = "// Written by tuning/fit.py: the corrections that beat the uncorrected order on held-out layers.\n"


@dataclass
class Case:
    """One problem. The arrays have a row for each measured config of the family that was tried first."""

    layer: str
    family: str
    times: Array
    knobs: Array
    features: Array  # The first is the logarithm of the estimate.
    best: float  # The least time of any family's config.


class Caution(NamedTuple):
    margin: float
    reach: float


Chooser = Callable[[Case], Array]  # A score for each config: the least is tried first.


def features_of(cycles: float, terms: list[float], knobs: list[int]) -> list[float]:
    """src/plan/correction.cpp computes the same."""
    of_terms = [feature for term in terms for feature in (np.log1p(term), min(term / cycles, 2))]
    return [np.log(cycles), *of_terms, *np.log1p(knobs)]


def knobs_by_family(problems: list[dataset.Problem]) -> dict[str, list[str]]:
    """Some knobs are written only where they are not 0, so one config does not name them all."""
    names: dict[str, set[str]] = {}
    for problem in problems:
        for family, settings in map(dataset.parse_config, problem.times):
            names.setdefault(family, set()).update(settings)
    return {family: sorted(knobs) for family, knobs in names.items()}


def case_of(problem: dataset.Problem, explanation: dict[str, Any], names: dict[str, list[str]]) -> Case | None:
    first, _ = dataset.parse_config(next(iter(problem.times)))
    (offer,) = (family for family in explanation["families"] if family["family"] == first)
    places = [place for place, config in enumerate(offer["candidates"]) if config in problem.times]
    if not places:
        return None
    configs = [offer["candidates"][place] for place in places]
    knobs = [[given.get(name, 0) for name in names[family]] for family, given in map(dataset.parse_config, configs)]
    estimates = [offer["estimates"][place] for place in places]
    features = [features_of(e["cycles"], e["terms"], values) for e, values in zip(estimates, knobs, strict=True)]
    arrays = (np.array(rows, float) for rows in ([problem.times[config] for config in configs], knobs, features))
    return Case(problem.layer, offer["family"], next(arrays), next(arrays), next(arrays), min(problem.times.values()))


def explain(problems: list[str], program: str) -> list[dict[str, Any]]:
    command = [program, "explain", "-", f"--arch=sm_{ARCH}", "--json"]
    lines = "\n".join(problems)
    return list(json.loads(subprocess.run(command, input=lines, text=True, stdout=subprocess.PIPE, check=True).stdout))


def fit(cases: list[Case]) -> Array:
    """Only the order within a problem matters, so each problem's mean is taken out."""
    features = np.concatenate([case.features - case.features.mean(0) for case in cases])
    errors = np.concatenate([np.log(case.times) - np.log(case.times).mean() for case in cases]) - features[:, 0]
    scale = np.concatenate([case.features for case in cases]).std(0) + 1e-6
    scaled, trust = features / scale, np.ones(len(errors))
    for _ in range(5):
        trusted = scaled.T * trust
        weights = np.linalg.solve(trusted @ scaled + RIDGE * np.eye(len(scale)), trusted @ errors)
        trust = OUTLIER / np.maximum(abs(errors - scaled @ weights), OUTLIER)
    weights = weights / scale
    weights[0] += 1
    return np.asarray(weights)


def uncorrected(_training: list[Case]) -> Chooser:
    return lambda case: case.features[:, 0]


def corrected(training: list[Case], caution: Caution) -> Chooser:
    weights = fit(training)

    def scores(case: Case) -> Array:
        log_times: Array = case.features @ weights
        log_estimates = case.features[:, 0]
        first = log_estimates.argmin()
        log_times += log_estimates[first] - log_times[first] + caution.margin
        is_covered = log_estimates <= log_estimates[first] + np.log(caution.reach)
        is_covered[first] = False
        return np.where(is_covered, log_times, log_estimates)

    return scores


def best_constant(training: list[Case]) -> Chooser:
    """No config serves every problem, so each takes the one whose knobs are nearest to a constant set."""

    def nearest(knobs: tuple[float, ...]) -> Chooser:
        return lambda case: abs(np.log1p(case.knobs) - np.log1p(knobs)).sum(1)

    winners = Counter(tuple(case.knobs[case.times.argmin()]) for case in training)
    choosers = [nearest(knobs) for knobs, _ in winners.most_common(30)]
    return min(choosers, key=lambda choose: sum(np.log(case.times[choose(case).argmin()]) for case in training))


def held_out_speeds(cases: list[Case], learn: Callable[[list[Case]], Chooser]) -> Array:
    """For each case of one family, the shares of the best speed that its choice reaches, alone and with three more."""
    layers = sorted({case.layer for case in cases})
    speeds = []
    for fold in range(min(FOLDS, len(layers))):
        held_out = set(layers[fold::FOLDS])
        training = [case for case in cases if case.layer not in held_out]
        choose = (learn if training else uncorrected)(training)
        for case in cases:
            if case.layer in held_out:
                times = case.times[choose(case).argsort(kind="stable")]
                speeds.append(case.best / np.array([times[0], times[:4].min()]))
    return np.array(speeds)


def geometric_mean(values: Array) -> float:
    return float(np.exp(np.log(values).mean()))


def greatest_caution(cases: list[Case]) -> Caution:
    """The most that costs nothing measurable. A small predicted gain turns out a loss about as often as not."""
    cautions = [Caution(margin, reach) for margin in MARGINS for reach in REACHES]
    means = [geometric_mean(held_out_speeds(cases, partial(corrected, caution=each))[:, 0]) for each in cautions]
    return next(caution for caution, mean in zip(cautions, means, strict=True) if mean * LEAST_GAIN >= max(means))


def print_rows(family: str, speeds: dict[str, Array]) -> None:
    for method, shares in speeds.items():
        figures = geometric_mean(shares[:, 0]), shares[:, 0].min(), geometric_mean(shares[:, 1])
        print(f"| {family} | {len(shares)} | {method} |", *(f"{figure:.1%} |" for figure in figures))


def entry_of(cases: list[Case], knobs: list[str], caution: Caution) -> str:
    cycles = [np.exp(case.features[:, 0].min()) for case in cases]
    weights = ", ".join(f"{weight:.6g}" for weight in fit(cases))
    names = ", ".join(f'"{name}"' for name in knobs)
    scope = f'"{cases[0].family}", {ARCH}, {MULTIPROCESSORS}, {min(cycles):.6g}, {max(cycles):.6g}'
    return f"{{{scope}, {{{weights}}}, {{{names}}}, {caution.margin}, {caution.reach}}},\n"


def judge(cases: list[Case], knobs: dict[str, list[str]]) -> str:
    """Returns the text of fitted.inc, and prints the table. Its last row counts only the corrections in that text."""
    print("| family | problems | choice | first | worst | best of four |\n|---|---|---|---|---|---|")
    text, tables = HEADING, []
    for family in sorted({case.family for case in cases}):
        own = [case for case in cases if case.family == family]
        caution = greatest_caution(own)
        speeds = {
            "best constant": held_out_speeds(own, best_constant),
            "uncorrected": held_out_speeds(own, uncorrected),
            "corrected": held_out_speeds(own, partial(corrected, caution=caution)),
        }
        print_rows(family, speeds)
        gain = geometric_mean(speeds["corrected"][:, 0] / speeds["uncorrected"][:, 0])
        gains = gain > LEAST_GAIN and len(own) >= FEWEST_TO_CALIBRATE
        text += entry_of(own, knobs[family], caution) if gains else ""
        tables.append(speeds if gains else speeds | {"corrected": speeds["uncorrected"]})
    print_rows("all", {name: np.concatenate([speeds[name] for speeds in tables]) for name in tables[0]})
    return text


def columns_of(estimated: Array) -> Array:
    return np.column_stack(
        [np.ones_like(estimated), estimated, estimated * np.minimum(estimated / LONG_MICROSECONDS, 1)]
    )


def calibration(estimated: Array, measured: Array) -> Array:
    """The start, scale and throttling that src/plan/estimate.cpp applies, by the least relative errors."""
    ratios, trust = columns_of(estimated) / measured[:, None], np.ones_like(measured)
    for _ in range(5):
        trusted = ratios.T * trust
        weights = np.linalg.solve(trusted @ ratios + np.diag([0, 0, 1]), trusted.sum(1))
        trust = OUTLIER / np.maximum(abs(ratios @ weights - 1), OUTLIER)
    return np.asarray(weights)


def pairs_of(problems: list[dataset.Problem], explanations: list[dict[str, Any]]) -> dict[str, Array]:
    """Estimated and measured times, by family. Of its measured configs, that with the fewest cycles counts."""
    pairs: dict[str, list[tuple[float, float]]] = {}
    for problem, explanation in zip(problems, explanations, strict=True):
        for offer in explanation["families"]:
            offered = zip(offer["candidates"], offer["estimates"], strict=True)
            if timed := [(e["cycles"], problem.times[config]) for config, e in offered if config in problem.times]:
                cycles, time = min(timed)
                pairs.setdefault(offer["family"], []).append((cycles / CYCLES_PER_MICROSECOND, time))
    return {family: np.array(own).T for family, own in pairs.items() if len(own) >= FEWEST_TO_CALIBRATE}


def calibrate(pairs: dict[str, Array]) -> str:
    """Returns the text of calibrations.inc."""
    rows = ((family, ", ".join(f"{weight:.3f}" for weight in calibration(*pairs[family]))) for family in sorted(pairs))
    return CALIBRATIONS_HEADING + "".join(f'{{"{family}", {weights}}},\n' for family, weights in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="as dataset.py writes it")
    parser.add_argument("--haloconv", default="build/haloconv")
    parser.add_argument("--output", type=Path, default=SOURCES, help="a folder")
    options = parser.parse_args()
    problems = dataset.read(options.dataset)
    knobs = knobs_by_family(problems)
    explanations = explain([problem.text for problem in problems], options.haloconv)
    explained = zip(problems, explanations, strict=True)
    cases = [case for problem, explanation in explained if (case := case_of(problem, explanation, knobs))]
    if not cases:
        parser.error(f"the program no longer offers any config of {options.dataset}: measure it again")
    print(f"{len(cases)} of {len(problems)} problems have measured configs that are still offered.\n")
    (options.output / "fitted.inc").write_text(judge(cases, knobs))
    (options.output / "calibrations.inc").write_text(calibrate(pairs_of(problems, explanations)))


if __name__ == "__main__":
    main()
