"""Compiling all of a model's kernels at once, and timing them against PyTorch's."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from .. import _abi
from . import _native
from ._survey import run_once, surveying
from ._switch import Settings, can_run, current_settings, switch

BAR_WIDTH = 30
_REDRAW_MILLISECONDS = 100


def prepare(model: Callable[..., Any], example: Any, *, progress: bool = True) -> None:
    """Compile now, in parallel, every kernel that the model will need for inputs like `example`.

    Then, unless deterministic algorithms are asked for, time each convolution's best kernels and PyTorch's on this GPU,
    and store which is faster. It runs the model forward once, through PyTorch, and leaves its buffers and the random
    generators as they were. Call it under the autocast and gradient modes of the real run.

    Args:
        model: Any module, compiled or not, or any callable such as `vae.decode`.
        example: Its one argument, or a tuple of arguments, or a dict of keyword arguments.
        progress: Show a bar on standard error.
    """
    if not can_run():
        return
    library = _native.library()
    with switch(current_settings() or Settings()):
        start = library.haloconv_torch_finished_in_background()
        run_once(model, example, surveying())
        # A log file gets the last line only.
        while left := library.haloconv_torch_wait_for_background(_REDRAW_MILLISECONDS):
            if progress and sys.stderr.isatty():
                done = library.haloconv_torch_finished_in_background() - start
                print(_bar(done / (done + left)), end="\r", file=sys.stderr, flush=True)
        with torch.autocast("cuda", enabled=False):
            _abi.check(library.haloconv_torch_measure_surveyed())
    if progress:
        print(_bar(1), file=sys.stderr)


def _bar(share: float) -> str:
    return f"haloconv: preparing [{'#' * int(BAR_WIDTH * share):<{BAR_WIDTH}}] {share:.0%}"
