"""Train a published network to segment, with and without haloconv, from the same weights on the same data.

The exit status is 1 if the losses part.
"""

import argparse
import sys

import torch
from torch import Tensor

import checkout  # noqa: F401
import haloconv.torch
from workloads import FULL, MODES, SMALL, Session

# Rounding differences grow in training, so a curve is judged by its means over ten steps.
CURVE_LIMIT = 0.02
CURVE_STRETCH = 10


def curves_agree(theirs: Tensor, ours: Tensor) -> bool:
    print("steps    PyTorch  haloconv")
    gaps = []
    for start in range(0, len(ours), CURVE_STRETCH):
        end = min(start + CURVE_STRETCH, len(ours))
        their_mean, our_mean = theirs[start:end].mean(), ours[start:end].mean()
        gaps.append(abs(our_mean / their_mean - 1))
        print(f"{f'{start + 1}-{end}':<7}  {their_mean:.5f}  {our_mean:.5f}")
    gap, step_gap = torch.stack(gaps).max(), (ours / theirs - 1).abs().max()
    counts = "{handled} passes handled, {passed_on} passed on".format(**haloconv.torch.stats())
    print(f"largest gap {gap:.3%} between means, {step_gap:.3%} at one step; {counts}")
    return bool(gap <= CURVE_LIMIT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--network", choices=("nnunet", "segresnet", "resenc"), default="nnunet")
    parser.add_argument("--layout", choices=("first", "last"), default="first")
    parser.add_argument("--mode", choices=MODES, default="eager")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--math", choices=("strict", "fast"), default="strict")
    parser.add_argument("--fuse", action="store_true", help="haloconv's side also uses haloconv.torch.fuse")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    workloads = FULL if options.device == "cuda" else SMALL
    if options.network not in workloads or options.steps < 1:
        parser.error("--steps must be at least 1, and on the CPU there is only a toy size of nnunet")

    session = Session(workloads[options.network], torch.device(options.device), options.layout)
    session.start(options.mode)
    theirs = session.losses(options.steps)
    with haloconv.torch.enable(options.math, cpu=not session.on_gpu):
        if options.fuse:
            haloconv.torch.fuse(session.model)
        session.start(options.mode)
        ours = session.losses(options.steps)
    return 0 if curves_agree(theirs, ours) else 1


if __name__ == "__main__":
    sys.exit(main())
