"""What was fused in each module, and which modules run as written."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from torch import nn
from torch.fx import Node
from torch.utils.weak import WeakIdKeyDictionary


class Fusion(NamedTuple):
    """Either `steps` became one operator, or the module's own forward method ran as written, for a `reason`."""

    module: str  # Its name in the model.
    steps: tuple[str, ...] = ()
    reason: str = ""


_records = WeakIdKeyDictionary()
_said: set[str] = set()


def fusions(model: nn.Module) -> list[Fusion]:
    """What the calls of a fused model have fused so far, and which of its modules were not traced."""
    return [
        fusion._replace(module=name)
        for name, module in model.named_modules()
        for fusion in _records.get(module, Counter()).elements()
    ]


def record_fusions(roots: Sequence[nn.Module | None], found: Sequence[tuple[Node, list[str]]], verbose: bool) -> None:
    """`roots` are the fused modules that a graph runs, outermost first."""
    modules = {str(id(module)): module for root in roots if root is not None for module in root.modules()}
    if not modules:
        return
    outermost = next(iter(modules))
    counts: dict[str, Counter[Fusion]] = {}
    for node, steps in found:
        callers = [key.partition("@")[0] for key in node.meta.get("nn_module_stack", {})]
        innermost = next((key for key in reversed(callers) if key in modules), outermost)
        counts.setdefault(innermost, Counter())[Fusion("", tuple(steps))] += 1
    for key, count in counts.items():
        _records[modules[key]] = _records.get(modules[key], Counter()) | count
    if verbose:
        kinds = Counter(" + ".join(steps) for _, steps in found).most_common()
        summary = "; ".join(f"{count} × {kind}" for kind, count in kinds) or "nothing"
        _say_once(f"fused in {type(modules[outermost]).__name__}: {summary}")


def record_reason(module: nn.Module, reason: str, verbose: bool) -> None:
    _records.setdefault(module, Counter())[Fusion("", reason=reason)] = 1
    if verbose:
        _say_once(f"{type(module).__name__} is not traced, so only its children are fused: {reason}")


def _say_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        print(f"haloconv: {message}", file=sys.stderr)
