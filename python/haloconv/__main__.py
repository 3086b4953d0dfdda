"""python -m haloconv train.py ...: runs a PyTorch program, unedited, with the library enabled."""

import argparse
import os
import runpy
import shutil
import sys
import zipfile

from ._abi import TORCH_MATHS
from ._autostart import enable_with_torch


def _is_python(path: str) -> bool:
    # On Windows a package's command is a launcher, followed by its script in an archive.
    if zipfile.is_zipfile(path):
        return True
    with open(path, "rb") as file:
        lines = [file.readline(4096) for _ in range(2)]
    # Where the interpreter's path is too long for the first line, pip and uv have sh start it from the second.
    return lines[0].startswith(b"#!") and (b"python" in lines[0] or lines[1].startswith(b"'''exec'"))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m haloconv",
        description="Run a PyTorch program with haloconv enabled.",
        epilog="example: torchrun --nproc-per-node 8 -m haloconv --report train.py --epochs 10",
        allow_abbrev=False,
    )
    parser.add_argument("--math", choices=TORCH_MATHS, default="strict", help="fast and fp8 round differently")
    parser.add_argument("--no-fallback", action="store_true", help="raise instead of passing a call on to PyTorch")
    parser.add_argument("--cpu", action="store_true", help="take CPU tensors too")
    parser.add_argument("--fuse", action="store_true", help="fuse every model that the program builds")
    parser.add_argument("--report", action="store_true", help="at the end, print what each layer ran to standard error")
    parser.add_argument("-m", dest="module", action="store_true", help="the program is a module, not a file")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a file or a command on the PATH, and its arguments")
    arguments = parser.parse_args()
    if not arguments.program:
        parser.error("name the program to run")
    program = arguments.program[0]
    if not arguments.module and not os.path.exists(program):
        command = shutil.which(program)
        if command is None:
            parser.error(f"the program {program!r} does not exist, here or on the PATH")
        if not _is_python(command):
            parser.error(f"{command} is not a Python program: put `python -m haloconv` before the one that it starts")
        program = arguments.program[0] = command

    enable_with_torch(
        {"math": arguments.math, "fallback": not arguments.no_fallback, "cpu": arguments.cpu}, arguments.fuse
    )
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
