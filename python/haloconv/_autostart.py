"""Enables the library when a program imports PyTorch, and in the processes that it spawns.

Importing PyTorch any sooner would defeat programs that first set variables such as OMP_NUM_THREADS.
"""

import importlib
import importlib.util
import multiprocessing
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Autostart:
    """An import hook. Unpickling it installs it."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._waiting = "torch" not in sys.modules
        if self._waiting:
            sys.meta_path.insert(0, self)
        else:
            self._enable()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _Autostart, (self._settings,)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        # If the program's own `import haloconv.torch` is what brings PyTorch, that import must finish first.
        if not self._waiting or name not in ("torch", "haloconv.torch"):
            return None
        self._waiting = False
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._waiting = True
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_enable(module: ModuleType) -> None:
                self._waiting = False
                execute(module)
                self._enable()

            spec.loader.exec_module = execute_and_enable  # type: ignore[method-assign]
        return spec

    def _enable(self) -> None:
        importlib.import_module("haloconv.torch").enable(**self._settings)


def enable_with_torch(settings: dict[str, Any]) -> None:
    # multiprocessing pickles this table into each process that it spawns.
    multiprocessing.current_process()._config["haloconv"] = _Autostart(settings)  # type: ignore[attr-defined]
