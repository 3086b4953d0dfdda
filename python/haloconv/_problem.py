"""One pass of one layer, as a hashable value."""

import ctypes
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from . import _abi
from ._abi import InvalidArgumentError

Sizes = tuple[int, ...]

PASS_NAMES = {"f": "forward", "d": "data gradient", "w": "weight gradient", "b": "bias gradient"}
FULL_ALIGNMENT = 16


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

    def to_struct(self) -> _abi.Problem:
        numbers = {name: getattr(self, name) for name in ("n", "c", "k", "groups")}
        arrays = {name: values for name, values in vars(self).items() if isinstance(values, tuple)}
        for name, value in (*numbers.items(), *((name, v) for name, values in arrays.items() for v in values)):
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
            **numbers,
            **arrays,
        )

    def shape(self, tensor: str) -> tuple[Sizes, Sizes]:
        """The sizes and element strides of "x", "w" or "y". Refuses an invalid problem."""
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
        if self.groups != 1:
            words.append(f"groups={self.groups}")
        if self.transposed:
            words.append("transposed=1")
        return " ".join([*words, f"dtype={self.dtype} layout={self.layout}"])


def sizes_text(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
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
