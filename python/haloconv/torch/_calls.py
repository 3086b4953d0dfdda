"""The operators that a model calls and the library sees, with their real arguments."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ._private import TorchDispatchMode
from ._report import Tally, tallies

T = TypeVar("T")


class Call(NamedTuple):
    module: str  # Its name in the model.
    operator: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def run(self) -> Any:
        return self.operator(*self.arguments, **self.keywords)

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Call":
        return self._replace(arguments=tuple(change(a) if isinstance(a, Tensor) else a for a in self.arguments))


def counted(run: Callable[[], T]) -> tuple[T, Tally | None]:
    """Also gives the tally that the call added to. A copy or a norm counts only if the call did nothing larger."""
    before = tallies()
    result = run()
    added = [now for index, now in enumerate(tallies()) if now.calls > (index < len(before) and before[index].calls)]
    return result, max(added, key=lambda tally: (tally.kernel != "copy", " norm " not in tally.layer), default=None)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Keeps each module's first call of each kind. `names` are those of the running modules, the innermost last."""

    def __init__(self, names: list[str]) -> None:
        super().__init__()
        self._names = names
        self.calls: dict[tuple[object, ...], Call] = {}

    def __torch_dispatch__(
        self, operator: Any, _: object, arguments: tuple[Any, ...] = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        call = Call(self._names[-1], operator, arguments, keywords or {})
        result, tally = counted(call.run)
        # Running an operator again must not write to the model's tensors.
        if tally and not operator.name().partition(".")[0].endswith("_"):
            self.calls.setdefault((call.module, operator, tally.layer), call)
        return result


@contextlib.contextmanager
def module_names(model: Callable[..., Any]) -> Iterator[list[str]]:
    """The names of the modules that are running, outermost first."""
    owner = getattr(model, "__self__", model)
    names = [type(owner).__name__ if isinstance(owner, nn.Module) else getattr(model, "__name__", "model")]

    def leave(*_: object) -> None:
        names.pop()

    with contextlib.ExitStack() as hooks:
        for name, module in owner.named_modules() if isinstance(owner, nn.Module) else ():
            if name and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(lambda *_, name=name: names.append(name)))
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        yield names
