"""Enables the library when a program imports PyTorch, and in the processes that it spawns.

Importing PyTorch any sooner would defeat programs that first set variables such as OMP_NUM_THREADS.
"""

import importlib
import multiprocessing
from typing import Any

from ._imports import after_import


class _Autostart:
    """Unpickling it does what constructing it does."""

    def __init__(self, settings: dict[str, Any], fuse: bool) -> None:
        self._settings, self._fuse = settings, fuse
        # If the program's own `import haloconv.torch` is what brings PyTorch, that import must finish first.
        after_import(["torch", "haloconv.torch"], self._enable)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _Autostart, (self._settings, self._fuse)

    def _enable(self) -> None:
        importlib.import_module("haloconv.torch").enable(**self._settings)
        if self._fuse:
            importlib.import_module("haloconv.torch._fuse").fuse_every_model()


def enable_with_torch(settings: dict[str, Any], fuse: bool) -> None:
    # multiprocessing pickles this table into each process that it spawns.
    multiprocessing.current_process()._config["haloconv"] = _Autostart(settings, fuse)  # type: ignore[attr-defined]
