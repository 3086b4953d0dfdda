"""A norm's chain: the norm, the gains and shifts that follow it, a residual and an activation."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from .. import _fp8
from .._norm import norm as fused_norm
from .._norm_composed import Inputs, Settings
from .._norm_conv import norm_conv
from .._operator.options import Operands
from .specs import has_channels_last, is_widening, lies
from .steps import Activation, Norm
from .values import Value, is_residual, other_input

if TYPE_CHECKING:
    from .deferral import Deferral

_MEASURED = ("instance", "group", "batch")


@dataclass(slots=True)
class _Chain:
    norm: Norm
    x: Value
    vectors: Sequence[Any] = (None,) * 4  # The norm's own weight, bias, running mean and running variance.
    is_kept: bool = False  # Whether PyTorch's backward pass would keep x itself.
    order: Sequence[int] = ()  # The result's axes, as axes of x. It is empty if they are the same.
    terms: list[tuple[str, Any]] = field(default_factory=list)  # "mul" or "add", with a number or a value.
    residual: Value | None = None
    activation: Activation | None = None

    @property
    def axis(self) -> int:
        """Of the result's channels."""
        return self.order.index(self.norm.axis) if self.order else self.norm.axis


def is_norm(value: Value) -> bool:
    return value.kind == "norm" or _written_out(value) is not None


def _written_out(value: Value) -> tuple[Norm, Value] | None:
    """x * rsqrt(mean(x * x) + eps), or x / sqrt(the same). It is a layer norm if x has had its mean taken away."""
    if value.kind not in ("mul", "div") or value.step.in_place:
        return None
    x, root = value.inputs[::-1] if value.kind == "mul" and value.inputs[0].kind == "rsqrt" else value.inputs
    steps = [root]
    for kinds in (("rsqrt",) if value.kind == "mul" else ("sqrt",), ("offset",), ("mean",), ("square", "mul")):
        if not (steps[-1].is_pending(*kinds) and steps[-1].can_be_skipped()):
            return None
        steps.append(steps[-1].inputs[0])
    _, total, mean, square, base = steps
    eps, axis = total.step.detail, mean.step.detail
    if not base.is_same(square.inputs[-1]) or eps < 0 or axis == 0 or not 3 <= x.spec.dim <= 5:
        return None
    source = _centred(x, axis)
    if source and (other := _centred(base, axis)) and source.is_same(other):
        return Norm("layer", eps, axis), source
    return (Norm("rms", eps, axis), x) if _narrow(x).is_same(_narrow(base)) else None


def _centred(value: Value, axis: int) -> Value | None:
    if not (value.is_pending("sub") and value.can_be_skipped()):
        return None
    x, mean = value.inputs
    is_its_mean = mean.is_pending("mean") and mean.can_be_skipped() and mean.step.detail == axis
    return x if is_its_mean and x.is_same(mean.inputs[0]) else None


def _narrow(value: Value) -> Value:
    """Before a cast to float32."""
    is_cast = value.is_pending("cast") and value.can_be_skipped()
    return value.inputs[0] if is_cast and is_widening(value.inputs[0].spec.dtype, value.spec.dtype) else value


def _started(head: Value) -> _Chain:
    if head.kind != "norm":
        norm, x = _written_out(head)  # type: ignore[misc]
        return _Chain(norm, _narrow(x), is_kept=norm.kind == "rms" and _narrow(x) is x)
    norm, given = head.step.detail, head.inputs[0]
    x = _narrow(given)
    is_direct = x is given and x.spec.dtype == head.spec.dtype
    return _Chain(norm, x, head.inputs[1:], is_direct and (norm.kind in ("batch", "l2") or lies(x.spec, "first")))


def _extend(chain: _Chain, before: Value, value: Value) -> bool:
    kind, dtype = value.kind, chain.x.spec.dtype
    if not (value.spec.dtype == dtype or is_widening(dtype, value.spec.dtype)):
        return False
    if kind in ("same", "cast"):
        return True
    if kind == "permute":
        order = chain.order or range(value.spec.dim)
        chain.order = [order[axis] for axis in value.step.detail]
        return chain.order[0] == 0 and chain.norm.kind not in _MEASURED and chain.residual is None
    if chain.activation:
        return False
    if kind == "activation":
        chain.activation = value.step.detail
    elif chain.residual:
        return False
    elif kind == "scale":
        chain.terms.append(("mul", value.step.detail))
    elif kind in ("mul", "add") and _is_per_channel(other := other_input(value, before), before, chain.axis):
        chain.terms.append((kind, other))
    elif is_residual(value, before):
        chain.residual = other_input(value, before)
    else:
        return False
    return True


def _extend_by_all(chain: _Chain, values: Sequence[Value]) -> bool:
    """A factor that torch.compile has left open is no constant of the kernel, so it needs a gain to go into."""
    if not all(_extend(chain, before, value) for before, value in itertools.pairwise(values)):
        return False
    factors = {type(term) for operation, term in chain.terms if operation == "mul"}
    return torch.SymFloat not in factors or Value in factors or chain.vectors[0] is not None


def _is_per_channel(vector: Value, image: Value, axis: int) -> bool:
    """Or per sample and channel."""
    sizes = image.spec.shape
    shape = (1,) * (len(sizes) - vector.spec.dim) + tuple(vector.spec.shape)
    wanted = tuple(size if each == axis else 1 for each, size in enumerate(sizes))
    return vector is not image and shape[1:] == wanted[1:] and shape[0] in (1, sizes[0])


def run_norm(deferral: "Deferral", values: list[Value], narrow: torch.dtype | None) -> Tensor | None:
    """The last value, or None if not all of the steps can be fused. The first is a norm.

    The result may have the type `narrow`, to which its only reader would round it.
    """
    chain = _started(values[0])
    if chain.norm.kind == "layer" and deferral.fuses_elementwise:
        return None
    return _run(deferral, chain, values, narrow) if _extend_by_all(chain, values) else None


def run_scaling(deferral: "Deferral", values: list[Value]) -> Tensor | None:
    """Likewise for elementwise steps with no norm. They are fused if they would take two passes over memory."""
    last = values[-1]
    if last.spec.requires_grad or not 3 <= last.spec.dim <= 5 or deferral.fuses_elementwise:
        return None
    for start, first in enumerate(values[:-1]):
        if first.kind in ("conv", "norm"):
            continue
        x = values[start - 1] if start else max(first.inputs, key=lambda each: each.spec.shape.numel())
        run = values[start:]
        chain = _Chain(Norm("scale", 0), x)
        if x.spec.shape == last.spec.shape and x.spec.dtype == last.spec.dtype:
            fits = _extend_by_all(chain, [x, *run])
            if fits and not chain.order and len(chain.terms) + bool(chain.residual) + bool(chain.activation) > 1:
                return _run(deferral, chain, run, None)
    return None


def _run(deferral: "Deferral", chain: _Chain, values: list[Value], narrow: torch.dtype | None) -> Tensor | None:
    norm, head, last = chain.norm, values[0], values[-1]
    trains, dtype = last.spec.requires_grad, last.spec.dtype
    # The gains bound the result only if it is normalised, and nothing is added.
    is_bounded = not (trains or chain.residual or norm.kind == "scale" or (norm.training and chain.vectors[2]))
    in_fp8 = narrow is _fp8.E4M3 and is_bounded and chain.x.spec.dtype != torch.float64
    if in_fp8 or (narrow == chain.x.spec.dtype and chain.residual is None):
        dtype = chain.x.spec.dtype
    is_plain = not (trains or chain.residual or _fp8.is_wanted()) and dtype == chain.x.spec.dtype
    if is_plain and (y := _in_epilogue(deferral, chain, head)) is not None:
        return y
    x, moments = _input_of(deferral, chain, head)
    residual = deferral.compute(chain.residual) if chain.residual else None

    is_alone = len(values) == 1 and head.kind == "norm" and dtype == last.spec.dtype == x.dtype and moments is None
    # PyTorch's instance and group norms would copy the tensor to channels first.
    if is_alone and not (in_fp8 or norm.kind == "l2" or (norm.kind in ("instance", "group") and has_channels_last(x))):
        deferral.record(head, "nothing next to it can be fused")
        return None
    if trains:
        lent = [chain.x] * (not chain.is_kept and x.dtype == dtype)
        lent += [chain.residual] if chain.residual and chain.activation else []
        if any(value.root().is_exposed for value in lent):
            if len(values) == 1:
                deferral.record(head, "its backward pass would read a tensor that the model may overwrite")
            return None
        x = deferral.lend(chain.x) if chain.x in lent else x
        residual = deferral.lend(chain.residual) if chain.residual and chain.activation else residual

    weight, bias, mean, variance = (value and deferral.compute(value) for value in chain.vectors)
    weight, bias, factor = _folded(deferral, weight, bias, chain.terms, last.spec.dim, trains)
    x, axis = x.permute(*chain.order) if chain.order else x, chain.axis
    keywords: dict[str, Any] = {"factor": factor, "eps": norm.eps}
    if chain.activation:
        keywords["activation"], keywords["slope"] = chain.activation
    if residual is not None:
        residual = residual if residual.dtype == dtype else residual.to(dtype)
        keywords["residual"] = residual if axis == 1 else residual.movedim(axis, 1)
    if norm.kind in _MEASURED:
        keywords.update(groups=norm.groups, moments=moments, training=norm.training, momentum=norm.momentum)
        keywords.update(running_mean=mean, running_var=variance)
    x = x if x.dtype == dtype else x.to(dtype)
    run: Callable[..., Tensor] = fused_norm
    if is_bounded and _fp8.is_wanted():
        deviation = abs(factor) / (chain.x.spec.shape[norm.axis] ** 0.5 if norm.kind == "l2" else 1)
        last.fp8_scale = functools.cache(functools.partial(_fp8.scale_after_norm, x.device, weight, bias, deviation))
        run = functools.partial(_fp8.norm, y_scale=last.fp8_scale()) if in_fp8 else run
    if axis == 1:
        y = run(x, norm.kind, weight, bias, **keywords)
    else:
        y = run(x.movedim(axis, 1), norm.kind, weight, bias, **keywords).movedim(1, axis)

    deferral.record(head, _names(chain, weight, bias))
    deferral.paid(head)
    return y


def _input_of(deferral: "Deferral", chain: _Chain, head: Value) -> tuple[Tensor, Tensor | None]:
    """With its moments, if the norm needs them and a convolution could measure them."""
    norm = chain.norm
    is_measured = norm.kind in _MEASURED and norm.training
    subtracts_channel_means = norm.kind != "group" or norm.groups == chain.x.spec.shape[1]
    cancels_bias = is_measured and subtracts_channel_means and chain.x is head.inputs[0] and chain.x.is_private()
    x = deferral.compute(chain.x, moments=is_measured, bias_cancels=cancels_bias)
    return x, chain.x.moments if is_measured else None


def _names(chain: _Chain, weight: Tensor | None, bias: Tensor | None) -> tuple[str, ...]:
    kind = chain.norm.kind
    is_modulated = any(vector is not None and vector.dim() == 2 for vector in (weight, bias))
    names = ["scale and shift" if kind == "scale" else f"{kind} norm"]
    names += ["scale and shift"] * (is_modulated and kind != "scale") + ["residual"] * (chain.residual is not None)
    return (*names, chain.activation.name) if chain.activation else tuple(names)


class OutputNorm(NamedTuple):
    gain: Tensor
    options: dict[str, Any]  # Of the convolution before it.


def _in_epilogue(deferral: "Deferral", chain: _Chain, head: Value) -> Tensor | None:
    """Lets the convolution that makes x apply a norm over its channels, if nothing else needs x."""
    norm, x = chain.norm, chain.x
    conv, axis = (x.inputs[0], x.step.detail[norm.axis]) if x.is_pending("permute") else (x, norm.axis)
    if norm.kind not in ("rms", "l2") or axis != 1 or not conv.is_pending("conv") or not _only_feeds(conv, head):
        return None
    vectors = [each for each in (*chain.vectors, *(term for _, term in chain.terms)) if isinstance(each, Value)]
    if len(vectors) != 1 or (vectors[0].spec.shape.numel(), vectors[0].spec.dtype) != (
        conv.spec.shape[1],
        x.spec.dtype,
    ):
        return None
    weight = chain.vectors[0] and deferral.compute(chain.vectors[0])
    gain, bias, factor = _folded(deferral, weight, None, chain.terms, x.spec.dim, False)
    if gain is None or (gain.dim(), gain.dtype) != (1, x.spec.dtype) or bias is not None or factor == 0:
        return None
    name, slope = chain.activation or (None, 0)
    options = {"norm": norm.kind, "eps": norm.eps, "factor": factor, "activation": name, "slope": slope}
    y = deferral.compute_normalised(conv, OutputNorm(gain, options))
    if y is None:
        return None
    deferral.record(head, (*_names(chain, gain, None), "in the last conv"))
    y = y if x is conv else x.step.run(y)
    return y.permute(*chain.order) if chain.order else y


def _only_feeds(value: Value, head: Value) -> bool:
    """Whether every step that can read it leads to the head, and the model has none of their results."""
    readers = value.readers() if value.handle() is None and value.serial < head.serial else ()
    return value is head or (bool(readers) and all(_only_feeds(reader, head) for reader in readers))


class LoadedNorm(NamedTuple):
    """A pending chain that the loader of a convolution could apply, since its terms are constant over each channel."""

    chain: _Chain
    head: Value

    def read(self, deferral: "Deferral") -> Tensor:
        return _input_of(deferral, self.chain, self.head)[0]

    def lend(self, deferral: "Deferral") -> Tensor:
        return self.read(deferral) if self.keeps_input() else deferral.lend(self.chain.x)

    def keeps_input(self) -> bool:
        """Whether PyTorch's norm would keep x for its own backward pass."""
        return self.chain.is_kept and self.head.spec.requires_grad

    def run(self, deferral: "Deferral", operands: Operands, text: str, trains: bool) -> Any:
        """Gives the convolution's results."""
        (chain, head), norm = self, self.chain.norm
        _, moments = _input_of(deferral, chain, head)
        weight, bias, mean, variance = (value and deferral.compute(value) for value in chain.vectors)
        weight, bias, factor = _folded(deferral, weight, bias, chain.terms, head.spec.dim, trains)
        activation, slope = chain.activation or (None, 0)
        settings = Settings(norm.kind if norm.training else "running", norm.groups, norm.eps, activation, slope, factor)
        inputs = Inputs(operands.x, weight, bias, None, moments, mean, variance)
        results = norm_conv(operands, text, inputs, settings, norm.momentum)
        deferral.record(head, (*_names(chain, weight, bias), "into the next conv"))
        deferral.paid(head)
        return results


def loaded_norm(values: list[Value], dtype: torch.dtype, trains: bool) -> LoadedNorm | None:
    """If the values are such a chain, which ends in that type."""
    head = values[0]
    if not (head.is_pending("norm") and head.step.detail.kind in _MEASURED):
        return None
    chain = _started(head)
    if not _extend_by_all(chain, values) or chain.residual or chain.x.spec.dtype != dtype:
        return None
    # The weight gradient reads x, even if the norm's own backward pass would not.
    norm = LoadedNorm(chain, head)
    return None if trains and not norm.keeps_input() and chain.x.root().is_exposed else norm


def _folded(
    deferral: "Deferral", weight: Any, bias: Any, terms: Sequence[tuple[str, Any]], rank: int, trains: bool
) -> tuple[Any, Any, float]:
    """One weight, bias and factor that do what the norm's own and the terms do. The vectors are (c) or (n, c)."""
    factor = 1.0
    symbols: list[Any] = []
    for operation, term in terms:
        if not isinstance(term, Value):
            bias = None if bias is None else _wide(bias) * term
            if type(term) is torch.SymFloat:
                symbols.append(term)
            else:
                factor *= term
            continue
        vector = deferral.compute(term)
        vector = vector.flatten(int(term.spec.dim == rank and term.spec.shape[0] > 1))
        if trains:
            vector = vector.clone()  # PyTorch's backward pass may not need it, so the model may overwrite it.
        if operation == "add":
            bias = vector if bias is None else _wide(bias) + vector
        else:
            weight = vector if weight is None else _wide(weight) * vector
            bias = None if bias is None else _wide(bias) * vector
    for symbol in symbols:
        weight = _wide(weight) * symbol
    if weight is not None and bias is not None and weight.dim() != bias.dim():
        weight, bias = torch.broadcast_tensors(weight, bias)
    return weight, bias, factor


def _wide(vector: Tensor) -> Tensor:
    return vector.float() if vector.dtype.itemsize == 2 else vector
