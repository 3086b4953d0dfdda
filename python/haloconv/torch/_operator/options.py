"""The operator's arguments."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ..._plans import CACHE_ENTRIES
from ..._problem import Sizes, sizes_text


class Geometry(NamedTuple):
    """The arguments of aten::convolution that follow its tensors."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int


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
    norm: str | None = None  # "rms" or "l2". Only haloconv::conv_norm takes it.
    eps: float = 0
    factor: float = 0  # Of a norm. 0 leaves it out, and stands for 1.
    activation: str | None = None
    slope: float = 0
    moments: bool = False
    sums: bool = False  # The backward pass also gives the gradients of the scale and the shift, as (2, n, c).
    bias_cancels: bool = False  # The output's only user subtracts each channel's mean, so the bias has no gradient.

    def text(self) -> str:
        """Words of a problem's line, but for `join` and `bias_cancels`."""
        values = self._asdict() | {key: sizes_text(getattr(self, key)) for key in _SIZES}
        if self.pad_mode or self.pad_mode_end:
            values |= {key: "/".join(getattr(self, key)) or "zeros" for key in _MODES}
        # A slope that is left out would be the usual one.
        slopes = {"slope": self.activation, "input_slope": self.input_activation}
        kept = {key: value for key, value in values.items() if value or slopes.get(key) == "leaky_relu"}
        return " ".join(f"{key}={1 if value is True else value}" for key, value in kept.items())

    def only_joins(self) -> bool:
        """Whether the gradients of x and x2 are slices of the joined input's."""
        return not (self.upsample or self.pad_mode or self.pad_mode_end)


_SIZES, _MODES = ("stride", "pad", "pad_end", "dilation", "output_pad", "upsample"), ("pad_mode", "pad_mode_end")
_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(_SIZES, lambda text: tuple(map(int, text.split("x")))),
    **dict.fromkeys(_MODES, lambda text: () if text == "zeros" else tuple(text.split("/"))),
    **dict.fromkeys(("transposed", "moments", "sums", "bias_cancels"), bool),
    **dict.fromkeys(("slope", "input_slope", "eps", "factor"), float),
    "groups": int,
}


@functools.lru_cache(CACHE_ENTRIES)
def options_from(text: str) -> Options:
    words = (word.partition("=") for word in text.split())
    return Options(**{key: _READERS.get(key, str)(value) for key, _, value in words})
