"""python -m haloconv train.py ...: runs a PyTorch program, unedited, with the library enabled."""

import argparse
import os
import runpy
import sys

from ._abi import MATHS
from ._autostart import enable_with_torch


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m haloconv",
        description="Run a PyTorch program with haloconv enabled.",
        epilog="example: torchrun --nproc-per-node 8 -m haloconv --report train.py --epochs 10",
        allow_abbrev=False,
    )
    parser.add_argument("--math", choices=MATHS, default="strict", help="fast allows algorithms that round differently")
    parser.add_argument("--no-fallback", action="store_true", help="raise instead of passing a call on to PyTorch")
    parser.add_argument("--cpu", action="store_true", help="take CPU tensors too")
    parser.add_argument("--report", action="store_true", help="at the end, print what each layer ran to standard error")
    parser.add_argument("-m", dest="module", action="store_true", help="the program is a module, not a file")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the program and its own arguments")
    arguments = parser.parse_args()
    if not arguments.program:
        parser.error("name the program to run")
    program = arguments.program[0]
    if not arguments.module and not os.path.exists(program):
        parser.error(f"the program {program!r} does not exist")

    enable_with_torch({"math": arguments.math, "fallback": not arguments.no_fallback, "cpu": arguments.cpu})
    sys.argv = arguments.program
    try:
        if arguments.module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            # As `python program` has it: imports look beside the program, not in the current folder.
            if not getattr(sys.flags, "safe_path", sys.flags.isolated):
                sys.path[0] = os.path.dirname(os.path.realpath(program))
            runpy.run_path(program, run_name="__main__")
    finally:
        if arguments.report and (integration := sys.modules.get("haloconv.torch")):
            integration.report(sys.stderr)


if __name__ == "__main__":
    main()
