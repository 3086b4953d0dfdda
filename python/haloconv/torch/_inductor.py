"""Fuses and gathers casts, by two passes inside Inductor. Nothing here imports the compiler before the program does."""

import functools
import hashlib
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn
from torch.fx import Graph

from .. import _abi
from .._imports import after_import
from . import _private
from ._casts import gather_casts

# Every compiled graph has a guard on these two, so that it is compiled again when either changes.
settings = ""  # Of `enable`, while it is in force.
has_fused_models = False

entries: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()  # Of fused modules, by their ids.

after_import(["torch._inductor.exc"], _private.shorten_inductors_messages)


def install(math: str, cpu: bool, fallback: bool) -> None:
    """Fuse every graph from now on. The arguments are those of `enable`."""
    global settings
    settings = f"{math} cuda" + " cpu" * cpu + " no-fallback" * (not fallback)
    _add_pass()


def remove() -> None:
    """The pass stays in place, but only fuses models that were given to `fuse`."""
    global settings
    settings = ""


def install_for_fused_models() -> None:
    global has_fused_models
    has_fused_models = True
    _add_pass()


@functools.cache
def _add_pass() -> None:
    _private.forget_compiled_frames()  # They have no guards.
    after_import(["torch._inductor.config"], _configure)


def _configure() -> None:
    _append_pass("pre_grad_custom_pass", _fuse, _what_fusing_depends_on)
    _append_pass("post_grad_custom_post_pass", _gather_casts, lambda: bool(settings) and _fingerprint())


def _append_pass(name: str, run: Callable[[Graph], None], identity: Callable[[], object]) -> None:
    config = sys.modules["torch._inductor.config"]
    earlier = getattr(config, name)
    others = [*earlier] if isinstance(earlier, (list, tuple)) else [earlier] if earlier else []

    class Pass(_private.graph_pass_class()):  # type: ignore[misc]
        def __call__(self, graph: Graph) -> None:
            for each in (*others, run):
                each(graph)

        def uuid(self) -> object:
            """Inductor's caches serve a graph only while this is the same, and never if it is None."""
            theirs = [getattr(other, "uuid", lambda: None)() for other in others]
            return None if None in theirs else repr((theirs, identity()))

        def __reduce__(self) -> tuple[object, ...]:
            """Inductor pickles its settings into the keys of its caches."""
            return _installed_pass, (name, self.uuid())

        def __deepcopy__(self, _: object) -> "Pass":
            return self

    _private.set_for_all_threads(config, name, Pass())


def _installed_pass(name: str, _uuid: object) -> object:
    return getattr(sys.modules["torch._inductor.config"], name)


def _what_fusing_depends_on() -> object:
    return _is_wanted() and (_fingerprint(), settings, bool(_outermost_entry(_private.frame_being_compiled())))


@functools.cache
def _fingerprint() -> str:
    files = [*sorted(Path(__file__).parent.rglob("*.py")), _abi.library_path()]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _is_wanted() -> bool:
    frame = _private.frame_being_compiled()
    if frame is None:
        return False
    _private.guard_on(frame, __name__, ("settings", "has_fused_models"))
    return bool(settings) or _outermost_entry(frame) is not None


def _outermost_entry(frame: Any) -> Any:
    own = [str(id(value)) for value in frame.f_locals.values() if isinstance(value, nn.Module)]
    called = (key for node in frame.output.graph.nodes for key in _callers(node))
    return next((entries[key] for keys in (own, called) for key in keys if key in entries), None)


def _callers(node: Any) -> list[str]:
    return [key.partition("@")[0] for key in node.meta.get("nn_module_stack", {})]


def _gather_casts(graph: Graph) -> None:
    """It changes no result, so the graph needs no guard."""
    if settings:
        gather_casts(graph)


def _fuse(graph: Graph) -> None:
    if not _is_wanted():
        return
    from ._fuse.graphs import rewrite

    outermost = _outermost_entry(_private.frame_being_compiled())
    found = rewrite(graph, takes_cpu=outermost is not None or "cpu" in settings)
    if outermost:
        inner = [next((entries[key] for key in _callers(node)[::-1] if key in entries), outermost) for node, _ in found]
        outermost.report([(entry, finding) for entry, (_, finding) in zip(inner, found, strict=True)])
