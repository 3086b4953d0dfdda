"""A convolution's chain: an activation, upsampling, a join and padding, and after it a residual and an activation."""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from ..._problem import pad_modes
from .. import _fp8
from .._norm_conv import conv_norm
from .._operator import call_conv
from .._operator.options import Operands, Options
from .._switch import Settings, current_settings
from .norms import LoadedNorm, OutputNorm, is_norm, loaded_norm
from .specs import CACHE_ENTRIES, LAST, has_channels_last, is_widening
from .steps import Activation, joined
from .values import Value, is_residual, other_input, tail_ending_at

if TYPE_CHECKING:
    from .deferral import Deferral

_NONE = Activation("")
_FEWEST_LOADED_ELEMENTS = 1 << 21


class Source(NamedTuple):
    """What a convolution reads, once the steps before it are its own."""

    x: Value
    options: Options
    names: tuple[str, ...] = ()
    pieces: Sequence[Value] = ()  # Of x2.
    is_private: bool = True  # Whether every value on the way is.
    norm: LoadedNorm | None = None  # That x is the result of, if it is still pending.


def gather(deferral: "Deferral", conv: Value) -> Source:
    """Computes what the convolution must read, and leaves pending the steps that it can do itself."""
    source = plain = Source(conv.inputs[0], conv.step.detail)
    dtype, trains = conv.spec.dtype, conv.spec.requires_grad
    while (longer := _longer(source, dtype, trains)) is not None:
        source = longer
    if _suits_fp8(conv, source):
        if source.is_private and not source.pieces and _comes_from_norm(source.x):
            deferral.compute(source.x, _fp8.E4M3)
    elif _may_load_norm(source) and (norm := loaded_norm(tail_ending_at(source.x, is_head), dtype, trains)):
        norm.read(deferral)
        source = source._replace(norm=norm)
    for value in source.pieces if source.norm else (source.x, *source.pieces):
        deferral.compute(value, dtype if source.is_private else None)
    # PyTorch's backward pass would read a copy, so the model may overwrite these.
    if trains and source.x is not plain.x and any(value.root().is_exposed for value in (source.x, *source.pieces)):
        deferral.compute(plain.x, dtype)
        return plain
    return source


def _longer(source: Source, dtype: torch.dtype, trains: bool) -> Source | None:
    x, options, names, pieces, is_private, _ = source
    if not x.can_be_skipped() or options.input_activation or not x.inputs:
        return None
    kind, detail, before = x.kind, x.step.detail, x.inputs[0]
    if not (x.spec.dtype == dtype or is_widening(dtype, x.spec.dtype)):
        return None  # It rounds.
    name, changed = kind, None
    if kind in ("cast", "same"):
        is_idle = before.spec.dtype == dtype or before.is_pending("pad", "cat", "upsample")
        name, changed = "", options if is_idle and not _ends_a_chain(x) else None
    elif kind == "activation":
        if not trains and before.spec.dtype == dtype and not _ends_a_chain(x) and len(x.readers()) == 1:
            name, changed = detail.name, _changed(options, input_activation=detail.name, input_slope=detail.slope)
    elif options.transposed:
        return None
    elif kind == "pad" and not (options.join or options.upsample):
        changed = _padded(options, *detail)
    elif kind == "upsample":
        factors = tuple(a * b for a, b in zip(detail, options.upsample or (1,) * len(detail), strict=True))
        changed = _changed(options, upsample=factors if max(factors) > 1 else ())
    elif kind == "cat" and not (options.join or options.upsample) and len(x.inputs) > 1:
        if detail == 1 and len(x.inputs) == 2:
            name, pieces, changed = "join on channels", x.inputs[1:], _changed(options, join="channels")
        elif detail == 2 and _is_cache_in_front(x):
            name, pieces, changed = "join on depth", x.inputs[:-1], _changed(options, join="depth")
            before = x.inputs[-1]
    if changed is None:
        return None
    names = (name, *names) if name and name not in names else names
    return Source(before, changed, names, pieces, is_private and x.is_private())


def _may_load_norm(source: Source) -> bool:
    """The estimates decide. This only spares the host asking them about small tensors."""
    x, options = source.x, source.options
    if x.tensor is not None or options.input_activation or not (source.is_private and x.is_private()):
        return False
    is_large = x.spec.device.type == "cuda" and x.spec.shape.numel() >= _FEWEST_LOADED_ELEMENTS
    return is_large or (current_settings() or Settings()).everything


def _suits_fp8(conv: Value, source: Source) -> bool:
    if not _fp8.is_wanted() or conv.spec.requires_grad or source.options.input_activation:
        return False
    x, w = conv.inputs[0].spec, conv.inputs[1].spec
    return _fp8.suits(x.shape, w.shape, conv.step.detail, conv.spec.dtype, x.device)


def _comes_from_norm(value: Value) -> bool:
    return value.tensor is None and is_norm(tail_ending_at(value, is_head)[0])


def _is_cache_in_front(cat: Value) -> bool:
    """Several frames are first joined to each other, which pays if they are few."""
    return len(cat.inputs) == 2 or all(piece.spec.shape[2] == 1 for piece in cat.inputs[:-1])


def _ends_a_chain(value: Value) -> bool:
    """Whether an earlier convolution or norm could do the step on its way out."""
    return is_head(tail_ending_at(value, is_head)[0])


def is_head(value: Value) -> bool:
    return value.kind == "conv" or is_norm(value)


@functools.lru_cache(CACHE_ENTRIES)
def _changed(options: Options, **changes: Any) -> Options:
    return options._replace(**changes)


@functools.lru_cache(CACHE_ENTRIES)
def _padded(options: Options, sides: tuple[tuple[int, int], ...], mode: str) -> Options | None:
    rank = len(sides)
    pads = [list(options.pad), list(options.pad_end)]
    modes = [list(side or ("zeros",) * rank) for side in (options.pad_mode, options.pad_mode_end)]
    for axis, extra in enumerate(sides):
        if not any(extra):
            continue
        outer = {modes[side][axis] for side in (0, 1) if pads[side][axis]}
        if outer and outer | {mode} != {"zeros"}:
            return None  # The outer padding would read the inner one.
        for side in (0, 1):
            pads[side][axis] += extra[side]
            modes[side][axis] = mode
    near, far = (pad_modes("mode", side, rank) for side in modes)
    return options._replace(pad=tuple(pads[0]), pad_end=tuple(pads[1]), pad_mode=near, pad_mode_end=far)


@functools.lru_cache(CACHE_ENTRIES)
def _finished(options: Options, activation: Activation, moments: bool, bias_cancels: bool) -> Options:
    name, slope = activation
    return options._replace(activation=name or None, slope=slope, moments=moments, bias_cancels=bias_cancels)


_text_of = functools.lru_cache(CACHE_ENTRIES)(Options.text)


def run_conv(
    deferral: "Deferral", chain: list[Value], moments: bool, bias_cancels: bool, norm: OutputNorm | None = None
) -> Tensor | None:
    """The chain's last value, or None if not all of its steps can be fused. Its first is a convolution."""
    conv, last = chain[0], chain[-1]
    residual, activation, overwrites = None, _NONE, False
    for before, value in itertools.pairwise(chain):
        if value.kind == "activation" and activation is _NONE:
            activation, overwrites = value.step.detail, value.step.in_place
        elif residual is None and activation is _NONE and is_residual(value, before):
            residual = other_input(value, before)
        elif value.kind != "same":
            return None
    # The backward pass has only the output, from which it cannot tell the other activations' slopes.
    if last.spec.requires_grad and (activation.name not in ("", "relu", "leaky_relu") or not conv.spec.requires_grad):
        return None
    is_longer = len(chain) > 1 or norm is not None
    if is_longer and conv.step in deferral.left:
        return None

    source, dtype = gather(deferral, conv), conv.spec.dtype
    after = ("residual",) * (residual is not None) + (activation.name,) * (activation is not _NONE)
    names = (*source.names, "conv", *after, *("moments",) * moments)
    w, bias = (value and deferral.compute(value) for value in conv.inputs[1:])
    options = _finished(source.options, activation, moments, bias_cancels and len(chain) == 1)
    if norm:
        names, options = (*names, "norm"), _changed(options, **norm.options)
    if source.norm and not norm:
        operands = _operands(deferral, conv, source, source.norm.read(deferral), w, bias, residual)
        _, w, bias, *_ = operands
        if loaded := _after_norm(deferral, conv, source.norm, operands, options):
            return _result(deferral, chain, loaded, ("norm", *names), overwrites)
    if source.norm:
        deferral.compute(source.x, dtype)

    scale = source.x.fp8_scale
    if scale and deferral.compute(source.x).dtype != _fp8.E4M3:
        scale = scale if _suits_fp8(conv, source) and _fp8.repays_rounding(w.shape) else None
    if scale:
        names += ("fp8",)
    if len(names) == 1 and bias is not None and deferral.splits_bias:
        names = ("conv", "bias")
    if len(names) == 1:
        deferral.record(conv, "nothing next to it can be fused")
        return _as_written(deferral, conv, source.x, w, bias)

    x = _laid_out(deferral, conv, _read(deferral, conv, source, source.x))
    operands = _operands(deferral, conv, source, x, w, bias, residual)
    if not scale and (reason := deferral.reason_to_leave(operands, options)):
        deferral.left.add(conv.step)
        if is_longer:
            return None
        deferral.record(conv, reason)
        return _as_written(deferral, conv, conv.inputs[0], operands.w, operands.bias)
    text = _text_of(options)
    if norm:
        return _result(deferral, chain, conv_norm(operands, norm.gain, text), names, overwrites)
    results = _fp8.conv(operands, scale(), text, conv.module) if scale else call_conv(*operands, text)
    return _result(deferral, chain, results, names, overwrites)


def _read(deferral: "Deferral", conv: Value, source: Source, value: Value) -> Tensor:
    is_lent = conv.spec.requires_grad and source.x is not conv.inputs[0]
    return deferral.lend(value) if is_lent else deferral.compute(value)


def _operands(
    deferral: "Deferral", conv: Value, source: Source, x: Tensor, w: Tensor, bias: Tensor | None, residual: Value | None
) -> Operands:
    dtype, pieces = conv.spec.dtype, [_like(_read(deferral, conv, source, piece), x) for piece in source.pieces]
    x2 = joined(pieces, 2, x) if len(pieces) > 1 else pieces[0] if pieces else None
    if w.dtype != dtype:
        w = w.to(dtype)
    if bias is not None and bias.dtype != dtype:
        bias = bias.to(dtype)
    return Operands(x, w, bias, x2, None, None, deferral.compute(residual) if residual else None)


def _after_norm(deferral: "Deferral", conv: Value, norm: LoadedNorm, operands: Operands, options: Options) -> Any:
    """The results, or None if the norm is better off with a pass of its own."""
    name, slope = norm.chain.activation or (None, 0)
    options, trains = _changed(options, input_activation=name, input_slope=slope), conv.spec.requires_grad
    if deferral.reason_to_leave(operands, options, with_norm=True):
        return None
    if trains and not deferral.reason_to_leave(operands, summing := _changed(options, sums=True), with_norm=True):
        options = summing
    x = _laid_out(deferral, conv, norm.lend(deferral) if trains else operands.x)
    x2 = None if operands.x2 is None else _like(operands.x2, x)
    return norm.run(deferral, operands._replace(x=x, x2=x2), _text_of(options), trains)


def _result(
    deferral: "Deferral", chain: list[Value], results: tuple[Tensor, Tensor], names: tuple[str, ...], overwrites: bool
) -> Tensor:
    (y, moments), last = results, chain[-1]
    last.moments = moments if "moments" in names else None
    deferral.record(chain[0], names)
    if last.spec.requires_grad and not overwrites and "leaky_relu" in names[names.index("conv") :]:
        last.is_shared = True  # PyTorch would keep the activation's input instead.
        return deferral.alias(y)
    return y


def _as_written(deferral: "Deferral", conv: Value, source: Value, w: Tensor, bias: Tensor | None) -> Tensor:
    is_lent = conv.spec.requires_grad and (source is not conv.inputs[0] or source.spec.dtype != conv.spec.dtype)
    x = deferral.lend(source) if is_lent and not source.root().is_exposed else deferral.compute(source)
    return conv.step.run(_laid_out(deferral, conv, x), w, bias)  # type: ignore[no-any-return]


def _laid_out(deferral: "Deferral", conv: Value, x: Tensor) -> Tensor:
    """In the convolution's type, and with channels last where that is worth a copy. Later layers then keep them so."""
    dtype = x.dtype if x.dtype == _fp8.E4M3 else conv.spec.dtype
    if not has_channels_last(x) and x.dim() in LAST and deferral.may_change_layout and _gains_from_channels_last(conv):
        return x.to(dtype, memory_format=LAST[x.dim()])
    return x if x.dtype == dtype else x.to(dtype)


def _gains_from_channels_last(conv: Value) -> bool:
    """The kernels then move 16 bytes of a pixel at once. The copy must be small, or the layer bound by arithmetic."""
    x, w, y = conv.inputs[0].spec, conv.inputs[1].spec, conv.spec
    is_dense_filter = conv.step.detail.groups == 1 and max(w.shape[2:]) > 1
    return y.shape[1] % 8 == 0 and (2 * x.shape.numel() <= y.shape.numel() or is_dense_filter)


def _like(tensor: Tensor, x: Tensor) -> Tensor:
    if has_channels_last(x) and not has_channels_last(tensor):
        return tensor.to(x.dtype, memory_format=LAST[x.dim()])
    return tensor if tensor.dtype == x.dtype else tensor.to(x.dtype)
