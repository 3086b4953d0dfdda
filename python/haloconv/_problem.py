"""One pass of one layer, as a hashable value."""

import ctypes
import numbers
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from . import _abi
from ._abi import InvalidArgumentError

Sizes = tuple[int, ...]

PASS_NAMES = {"f": "forward", "d": "data gradient", "w": "weight gradient", "b": "bias gradient"}
FULL_ALIGNMENT = 16


class Fusions(NamedTuple):
    """The fields of haloconv_problem that describe fusions. An empty tuple is the default on every axis."""

    scaling: str | None = None
    input_activation: str | None = None
    input_slope: float = 0
    upsample: Sizes = ()
    join_channels: int = 0
    join_depth: int = 0
    pad_mode: tuple[str, ...] = ()
    pad_mode_end: tuple[str, ...] = ()
    residual: bool = False
    activation: str | None = None
    slope: float = 0
    moments: bool = False

    def struct_fields(self) -> dict[str, object]:
        return self._asdict() | {
            "scaling": _abi.SCALINGS.index(self.scaling),
            "input_activation": _abi.ACTIVATIONS.index(self.input_activation),
            "activation": _abi.ACTIVATIONS.index(self.activation),
            "pad_mode": tuple(map(_abi.PAD_MODES.index, self.pad_mode)),
            "pad_mode_end": tuple(map(_abi.PAD_MODES.index, self.pad_mode_end)),
        }

    def words(self) -> list[str]:
        values = self._asdict() | {
            "upsample": sizes_text(self.upsample),
            "pad_mode": "/".join(self.pad_mode),
            "pad_mode_end": "/".join(self.pad_mode_end or ("zeros",)) if self.pad_mode_end != self.pad_mode else "",
        }
        return [f"{key}={int(value) if value is True else value}" for key, value in values.items() if value]


NO_FUSIONS = Fusions()


@dataclass(frozen=True)
class Problem:
    """The fields of haloconv_problem. Enumerations hold their names; the pass is a key of PASS_NAMES."""

    n: int
    c: int
    k: int
    input: Sizes
    filter: Sizes
    stride: Sizes
    dilation: Sizes
    pad: Sizes
    pad_end: Sizes
    output_pad: Sizes
    groups: int = 1
    transposed: bool = False
    bias: bool = False
    pass_: str = "f"
    dtype: str = "f32"
    math: str = "strict"
    layout: str = "first"
    align: int = FULL_ALIGNMENT
    x_strides: Sizes = ()
    w_strides: Sizes = ()
    y_strides: Sizes = ()
    x2_strides: Sizes = ()
    fusions: Fusions = NO_FUSIONS

    def to_struct(self) -> _abi.Problem:
        counts = {name: getattr(self, name) for name in ("n", "c", "k", "groups")}
        arrays = {name: values for name, values in vars(self).items() if type(values) is tuple}
        sizes = arrays | {"upsample": self.fusions.upsample}
        for name, value in (*counts.items(), *((name, v) for name, values in sizes.items() for v in values)):
            # ctypes would wrap it round in silence.
            if not -(2**63) <= value < 2**63:
                raise InvalidArgumentError(f"{name} is {value}, but must fit in 64 bits")
        return _abi.Problem(
            struct_size=ctypes.sizeof(_abi.Problem),
            pass_=_abi.PASSES.index(self.pass_),
            dtype=_abi.DTYPES.index(self.dtype),
            layout=_abi.LAYOUTS.index(self.layout),
            math=_abi.MATHS.index(self.math),
            rank=len(self.input),
            transposed=self.transposed,
            bias=self.bias,
            align=self.align,
            **counts,
            **arrays,
            **self.fusions.struct_fields(),
        )

    def shape(self, tensor: str) -> tuple[Sizes, Sizes]:
        """The sizes and element strides of "x", "w", "y" or "x2". Refuses an invalid problem."""
        sizes, strides = (ctypes.c_int64 * 5)(), (ctypes.c_int64 * 5)()
        _abi.check(_abi.library().haloconv_problem_shape(self.to_struct(), _abi.TENSORS.index(tensor), sizes, strides))
        axes = len(self.input) + 2
        return tuple(sizes[:axes]), tuple(strides[:axes])

    def layer_text(self) -> str:
        """The layer in the words that the program takes, less those at their defaults."""
        words = [f"n={self.n} c={self.c} k={self.k} input={sizes_text(self.input)} filter={sizes_text(self.filter)}"]
        for name, default in (("stride", 1), ("pad", 0), ("dilation", 1), ("output_pad", 0)):
            values = getattr(self, name)
            if set(values) != {default}:
                words.append(f"{name}={values[0] if len(set(values)) == 1 else sizes_text(values)}")
        if self.pad_end != self.pad:
            words.append(f"pad_end={sizes_text(self.pad_end)}")
        if self.groups != 1:
            words.append(f"groups={self.groups}")
        if self.transposed:
            words.append("transposed=1")
        return " ".join([*words, *self.fusions.words(), f"dtype={self.dtype} layout={self.layout}"])


def sizes_text(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def check_choice(name: str, value: object, choices: Sequence[str | None]) -> None:
    if value not in choices:
        raise InvalidArgumentError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}")


def whole_number(name: str, value: object) -> int:
    try:
        return operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise InvalidArgumentError(f"{name} has {value!r}, but takes whole numbers") from None


def per_axis(name: str, value: int | Sequence[int], rank: int) -> Sizes:
    """One number, alone or in a list, stands for every axis."""
    values = tuple(whole_number(name, v) for v in (value if hasattr(value, "__len__") else [value]))  # type: ignore[union-attr]
    if len(values) not in (1, rank):
        raise InvalidArgumentError(f"{name} is {value}, but must be one number, or one for each of {rank} spatial axes")
    return values * (rank // len(values))


def pad_modes(name: str, value: str | Sequence[str], rank: int) -> tuple[str, ...]:
    """One mode stands for every axis. The result is empty if all are zeros."""
    modes = tuple(value) if isinstance(value, (list, tuple)) else (str(value),)
    for mode in modes:
        check_choice(name, mode, _abi.PAD_MODES)
    if len(modes) not in (1, rank):
        raise InvalidArgumentError(f"{name} is {value}, but must be one mode, or one for each of {rank} spatial axes")
    return () if set(modes) == {"zeros"} else modes * (rank // len(modes))


def slope_of(name: str, activation: str | None, slope: object) -> float:
    """Check the activation called `name`, and return the slope that it uses."""
    check_choice(name, activation, _abi.ACTIVATIONS)
    if activation != "leaky_relu":
        return 0
    if not isinstance(slope, numbers.Real):
        raise InvalidArgumentError(f"the slope of {name} is {slope!r}, but must be a number")
    return float(slope)


def alignment(*addresses: int) -> int:
    """The largest power of two, up to FULL_ALIGNMENT, that divides every address."""
    bits = FULL_ALIGNMENT
    for address in addresses:
        bits |= address
    return bits & -bits


def forward_problem(
    x: Sequence[int],
    w: Sequence[int],
    bias: Sequence[int] | None,
    stride: int | Sequence[int],
    pad: int | Sequence[int],
    dilation: int | Sequence[int],
    transposed: bool,
    output_pad: int | Sequence[int],
    groups: int,
) -> Problem:
    """The problem of tensors of these shapes, which must agree. The library checks the rest when it is used."""
    x, w = tuple(x), tuple(w)
    if len(x) not in (3, 4, 5):
        raise InvalidArgumentError(f"x has shape {x}, but must have a batch, channels and one to three spatial axes")
    if len(w) != len(x):
        raise InvalidArgumentError(f"w has shape {w}, but must have {len(x)} axes, as x of shape {x} has")
    if groups < 1:
        raise InvalidArgumentError(f"groups is {groups}, but must be at least 1")
    c, k = (w[0], w[1] * groups) if transposed else (w[1] * groups, w[0])
    if x[1] != c:
        raise InvalidArgumentError(f"x has {x[1]} channels, but w of shape {w} with groups={groups} takes {c}")
    if bias is not None and tuple(bias) != (k,):
        raise InvalidArgumentError(f"bias has shape {tuple(bias)}, but must be ({k},), a value for each output channel")
    rank = len(x) - 2
    return Problem(
        n=x[0],
        c=c,
        k=k,
        input=x[2:],
        filter=w[2:],
        stride=per_axis("stride", stride, rank),
        dilation=per_axis("dilation", dilation, rank),
        pad=per_axis("padding", pad, rank),
        pad_end=per_axis("padding", pad, rank),
        output_pad=per_axis("output_padding", output_pad, rank),
        groups=groups,
        transposed=transposed,
        bias=bias is not None,
    )
