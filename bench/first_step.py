"""Time a network's first-ever step: under cuDNN's autotuning, and under haloconv with an empty kernel cache.

Each start runs in a process of its own. The clock starts when the model and a batch are on the device.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch

import checkout  # noqa: F401
import haloconv.torch
from workloads import FULL, SMALL, Session


class Start(NamedTuple):
    title: str
    cache: str | None  # The name of its cache folder; None without haloconv.
    prepares: bool = False
    autotunes: bool = False


STARTS = (
    Start("cuDNN, untuned", None),  # First, so that no other start pays for reading PyTorch from the disk.
    Start("cuDNN, autotuned", None, autotunes=True),
    Start("haloconv, cold cache", "unprepared"),
    Start("haloconv, warm cache", "unprepared"),
    Start("haloconv, cold cache, prepare", "prepared", prepares=True),
)


def time_here(start: Start, options: argparse.Namespace) -> None:
    on_gpu = options.device == "cuda"
    session = Session((FULL if on_gpu else SMALL)[options.network], torch.device(options.device), options.layout)
    torch.backends.cudnn.benchmark = start.autotunes
    float(session.x.sum())  # Waits for the device.
    began = time.perf_counter()
    if start.cache:
        haloconv.torch.enable(cpu=not on_gpu)
    if start.prepares:
        with session.modes():
            haloconv.torch.prepare(session.eager, session.x, progress=False)
    float(session.step().sum())
    line = f"{start.title}: {time.perf_counter() - began:.1f} s"
    if on_gpu:
        line += f", peak {torch.cuda.max_memory_allocated() / 2**30:.2f} GiB"
    if start.cache:
        counts = "{compiled} kernels compiled, {handled} passes handled, {passed_on} passed on".format(
            **haloconv.torch.stats()
        )
        line += f", {counts}"
    print(line, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--network", choices=FULL, default="nnunet")
    parser.add_argument("--layout", choices=("first", "last"), default="first")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--start", type=int, choices=range(len(STARTS)), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.start is not None:
        time_here(STARTS[options.start], options)
        return 0

    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU, at toy sizes"
    print(f"{options.network}, channels {options.layout}; {device}; {len(os.sched_getaffinity(0))} cores", flush=True)
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for number, start in enumerate(STARTS):
            environment = {**os.environ, "HALOCONV_CACHE_DIR": str(Path(folder, start.cache or "unused"))}
            command = [sys.executable, __file__, *sys.argv[1:], f"--start={number}"]
            failed |= subprocess.run(command, env=environment, check=False).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
