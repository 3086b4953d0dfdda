"""Time long filters in fast math against the same convolution by torch.fft, which calls cuFFT.

The layers must be depthwise, with no stride or dilation. PyTorch transforms each whole image in float32.
"""

import argparse
import functools
import itertools
import statistics
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import checkout  # noqa: F401
from haloconv.torch._compare import pass_call
from haloconv.torch._reference import largest_difference
from haloconv.torch._report import table
from haloconv.torch._switch import Settings, switch
from haloconv.torch._timing import Timer
from layer_file import random_tensors, read_rows


def fast_length(least: int) -> int:
    """cuFFT is fastest where the only factors are 2, 3, 5 and 7."""
    return next(length for length in itertools.count(least) if pow(210, 32, length) == 0)


def by_fft(pass_: str, x: Tensor, w: Tensor, y: Tensor, pads: list[int]) -> Tensor:
    padded = [size + 2 * pad for size, pad in zip(x.shape[2:], pads, strict=True)]
    lengths, axes = [fast_length(size) for size in padded], list(range(2, x.dim()))
    spectrum = functools.partial(torch.fft.rfftn, s=lengths, dim=axes)
    image = F.pad(x, [pad for pad in pads[::-1] for _ in range(2)]) if any(pads) and pass_ != "d" else x
    if pass_ == "f":
        like, product = y, spectrum(image.float()) * spectrum(w.transpose(0, 1).float()).conj()
    elif pass_ == "d":
        like, product = x, spectrum(y.float()) * spectrum(w.transpose(0, 1).float())
    else:
        like, product = w, (spectrum(image.float()) * spectrum(y.float()).conj()).sum(0)[:, None]
    result: Tensor = torch.fft.irfftn(product, lengths, axes)
    for axis, pad in zip(axes, pads, strict=True):
        result = result.narrow(axis, pad if pass_ == "d" else 0, like.shape[axis])
    return result.to(like.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=Path, help="a file such as bench/layers.csv")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    device = torch.device(options.device)
    timer, rows, ratios = Timer(device), [("layer", "pass", "us", "torch.fft", "speed-up", "difference")], []
    for row in read_rows(options.layers):
        x, w, y = random_tensors(row.problem, device)
        for pass_ in row.passes:
            theirs = functools.partial(by_fft, pass_, x, w, y, list(row.problem.pad))
            ours = pass_call(pass_, x, w, y, None, row.geometry())
            with switch(Settings("fast", fallback=False, cpu=True, most_candidates=0)):
                our_time, result = timer(ours).microseconds, ours()
            their_time, difference = timer(theirs).microseconds, largest_difference(result, theirs())
            ratios.append(their_time / our_time)
            rows.append(
                (row.name, pass_, f"{our_time:.0f}", f"{their_time:.0f}", f"{ratios[-1]:.2f}", f"{difference:.0e}")
            )
    print(f"{table(rows)}\nmean {statistics.geometric_mean(ratios):.2f}, slowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
