"""Runs a function once the program has imported a module, without importing it any sooner."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def after_import(names: Sequence[str], function: Callable[[], None]) -> None:
    """If the first module is there, it runs now. Otherwise it runs after whichever import starts first."""
    if names[0] in sys.modules:
        function()
    else:
        sys.meta_path.insert(0, _Hook(names, function))


class _Hook:
    def __init__(self, names: Sequence[str], function: Callable[[], None]) -> None:
        self._names, self._function, self._waiting = names, function, True

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not self._waiting or name not in self._names:
            return None
        self._waiting = False
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._waiting = True
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                self._waiting = False
                execute(module)
                self._function()

            spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec
