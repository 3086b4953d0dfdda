"""The operator's arguments."""

import functools
import json
from typing import NamedTuple

from torch import Tensor

from ..._plans import CACHE_ENTRIES
from ..._problem import Sizes


class Operands(NamedTuple):
    x: Tensor
    w: Tensor
    bias: Tensor | None = None
    x2: Tensor | None = None
    scale: Tensor | None = None
    shift: Tensor | None = None
    residual: Tensor | None = None


class Options(NamedTuple):
    """All that is not a tensor. It crosses PyTorch's dispatcher as one string, since each number would take time."""

    stride: Sizes
    pad: Sizes
    pad_end: Sizes
    dilation: Sizes
    output_pad: Sizes
    groups: int = 1
    transposed: bool = False
    input_activation: str | None = None
    input_slope: float = 0
    upsample: Sizes = ()  # This and the modes are empty where they do nothing.
    join: str | None = None  # "channels" or "depth", if there is an x2.
    pad_mode: tuple[str, ...] = ()
    pad_mode_end: tuple[str, ...] = ()
    activation: str | None = None
    slope: float = 0
    moments: bool = False
    bias_cancels: bool = False  # The output's only user subtracts each channel's mean, so the bias has no gradient.

    def text(self) -> str:
        return json.dumps({key: value for key, value in self._asdict().items() if value})

    def only_joins(self) -> bool:
        """Whether the gradients of x and x2 are slices of the joined input's."""
        return not (self.upsample or self.pad_mode or self.pad_mode_end)


@functools.lru_cache(CACHE_ENTRIES)
def options_from(text: str) -> Options:
    return Options(**{key: tuple(v) if isinstance(v, list) else v for key, v in json.loads(text).items()})  # type: ignore[arg-type]
