"""Runs the two passes of a norm on tensors. What each kind of call needs is worked out once."""

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _abi
from .._norm_abi import ACTIVATIONS, KINDS, NormPlan, NormProblem
from .._plans import CACHE_ENTRIES, Device
from .._problem import FULL_ALIGNMENT, alignment
from ._memory import Blank, Memory, addresses_of, contiguous, workspace_of

_DTYPES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64"}
_MEASURED = ("instance", "group", "batch")


class Settings(NamedTuple):
    kind: str  # Of KINDS.
    groups: int
    eps: float
    activation: str | None
    slope: float
    factor: float


class Inputs(NamedTuple):
    x: Tensor
    weight: Tensor | None
    bias: Tensor | None
    residual: Tensor | None
    moments: Tensor | None = None
    running_mean: Tensor | None = None
    running_var: Tensor | None = None
    y_gradient: Tensor | None = None
    statistics: Tensor | None = None


def real_type(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def parameter_type(inputs: Inputs) -> torch.dtype:
    parameters = (inputs.weight, inputs.bias, inputs.running_mean, inputs.running_var)
    narrow = all(each is None or each.dtype == inputs.x.dtype for each in parameters)
    return inputs.x.dtype if narrow else real_type(inputs.x)


def statistics_shape(x: Tensor, settings: Settings) -> tuple[int, ...]:
    n, c = x.shape[:2]
    shapes = {"instance": (n, c, 2), "group": (n, settings.groups, 2), "batch": (c, 2), "running": (c, 2)}
    return shapes.get(settings.kind, (0,))


def check(inputs: Inputs, settings: Settings) -> None:
    """Refuse tensors that do not go together. The library checks the numbers."""
    x = inputs.x
    if settings.kind not in KINDS:
        raise _abi.InvalidArgumentError(f"kind is {settings.kind!r}: it must be one of {KINDS}")
    if settings.activation not in ACTIVATIONS:
        raise _abi.InvalidArgumentError(f"activation is {settings.activation!r}: it must be one of {ACTIVATIONS}")
    if x.dtype not in _DTYPES:
        raise _abi.InvalidArgumentError(f"x is {x.dtype}: it must be one of {tuple(_DTYPES)}")
    if not 2 <= x.dim() <= 5:
        raise _abi.InvalidArgumentError(f"x has shape {tuple(x.shape)}: it must be (n, c) and up to three more axes")
    if (inputs.running_mean is None) != (inputs.running_var is None):
        raise _abi.InvalidArgumentError("running_mean and running_var must be given together")
    if inputs.running_mean is not None and settings.kind not in ("batch", "running"):
        raise _abi.InvalidArgumentError(f"kind is {settings.kind!r}: only a batch norm has a running_mean")
    if settings.kind == "running" and inputs.running_mean is None and inputs.statistics is None:
        raise _abi.InvalidArgumentError("running_mean is None: a batch norm needs it unless it is training")

    n, c = x.shape[:2]
    rules: dict[str, tuple[list[Sequence[int]], torch.dtype | None]] = {
        "weight": ([(c,), (n, c)], None),
        "bias": ([(c,), (n, c)] if inputs.weight is None else [inputs.weight.shape], None),
        "residual": ([x.shape], x.dtype),
        "moments": ([(n, c, 2)], real_type(x)),
        "running_mean": ([(c,)], None),
        "running_var": ([(c,)], None),
        "y_gradient": ([x.shape], x.dtype),
        "statistics": ([statistics_shape(x, settings)], real_type(x)),
    }
    for name, (shapes, dtype) in rules.items():
        if (tensor := getattr(inputs, name)) is None:
            continue
        if not any(tensor.dim() == len(shape) and tensor.shape == shape for shape in shapes):
            allowed = " or ".join(str(tuple(shape)) for shape in shapes)
            raise _abi.InvalidArgumentError(f"{name} has shape {tuple(tensor.shape)}: it must be {allowed}")
        if tensor.dtype != dtype if dtype else not tensor.is_floating_point():
            raise _abi.InvalidArgumentError(f"{name} is {tensor.dtype}: it must be {dtype or 'floating-point'}")
        if tensor.device != x.device:
            raise _abi.InvalidArgumentError(f"{name} is on {tensor.device}, but x is on {x.device}")


def update_running(x: Tensor, statistics: Tensor, mean: Tensor, variance: Tensor, momentum: float) -> None:
    """What the library's forward pass does, for when it cannot write the running statistics itself."""
    if x.numel() == 0:
        return
    count = x.numel() // x.shape[1]
    if count == 1:
        raise _abi.InvalidArgumentError("a running variance needs more than 1 value in each channel of x")
    mean.detach().copy_((1 - momentum) * mean.detach() + momentum * statistics[:, 0])
    variance.detach().copy_((1 - momentum) * variance.detach() + momentum * count / (count - 1) * statistics[:, 1])


class _Pass:
    """A plan for one kind of call, and the copies that its tensors need first."""

    def __init__(self, inputs: Inputs, settings: Settings, wanted: Sequence[bool]) -> None:
        check(inputs, settings)
        x = inputs.x
        if x.device.type not in ("cpu", "cuda"):
            raise _abi.InvalidArgumentError(f"x is on {x.device}: it must be on the CPU or a CUDA device")
        self.parameter_type, self.real_type = parameter_type(inputs), real_type(x)
        self.memory = Memory(x.device)
        self._strides = torch.empty_like(x, device="meta").stride()
        self.image: Blank = tuple(x.shape), self._strides, x.dtype
        self.statistics = contiguous(statistics_shape(x, settings), self.real_type)
        parameters = [each if each is None else contiguous(each.shape, self.parameter_type) for each in inputs[1:3]]
        blanks = zip((self.image, *parameters, self.image), wanted, strict=False)
        self.gradients = [blank if is_wanted else None for blank, is_wanted in blanks]
        self.copied = [name for name, each in inputs._asdict().items() if each is not None and self._odd(name, each)]
        self.updates_running = settings.kind == "batch" and inputs.running_mean is not None
        self.updates_later = self.updates_running and bool({"running_mean", "running_var"} & set(self.copied))
        self._plan = None
        if x.numel():
            device = Device(x.get_device()) if x.is_cuda else Device(_abi.CPU, torch.get_num_threads())
            self._plan = NormPlan(self._problem(inputs, settings, wanted), device)

    def _odd(self, name: str, tensor: Tensor) -> bool:
        if name in ("residual", "y_gradient"):
            # In another layout than x, every element would be read on its own.
            axes = zip(tensor.shape, self._strides, tensor.stride(), strict=True)
            return any(size > 1 and dense == 1 and stride > 1 for size, dense, stride in axes)
        dtype = self.real_type if name in ("moments", "statistics") else self.parameter_type
        return name != "x" and (tensor.dtype != dtype or not tensor.is_contiguous())

    def arranged(self, inputs: Inputs) -> Inputs:
        def copy(name: str, tensor: Tensor) -> Tensor:
            if name in ("residual", "y_gradient"):
                return torch.empty_like(inputs.x).copy_(tensor)
            return (tensor if name in ("moments", "statistics") else tensor.to(self.parameter_type)).contiguous()

        return inputs._replace(**{name: copy(name, getattr(inputs, name)) for name in self.copied})

    def _problem(self, inputs: Inputs, settings: Settings, wanted: Sequence[bool]) -> NormProblem:
        def strides(name: str) -> tuple[int, ...]:
            tensor = getattr(inputs, name)
            return self._strides if tensor is None or name in self.copied else tuple(tensor.stride())

        x, parameter = inputs.x, inputs.bias if inputs.weight is None else inputs.weight
        return NormProblem(
            struct_size=ctypes.sizeof(NormProblem),
            kind=KINDS.index(settings.kind),
            gradients=sum(1 << bit for bit, each in enumerate(wanted) if each),
            dtype=_abi.DTYPES.index(_DTYPES[x.dtype]),
            layout=_abi.LAYOUTS.index("strided"),
            rank=x.dim() - 2,
            align=alignment(*addresses_of((x, inputs.residual, inputs.y_gradient))),
            activation=ACTIVATIONS.index(settings.activation),
            weight=inputs.weight is not None,
            bias=inputs.bias is not None,
            residual=inputs.residual is not None,
            per_sample=parameter is not None and parameter.dim() == 2,
            narrow_parameters=self.parameter_type == x.dtype,
            moments=inputs.moments is not None and settings.kind in _MEASURED,
            updates_running=self.updates_running and not self.updates_later,
            n=x.shape[0],
            c=x.shape[1],
            groups=settings.groups,
            size=tuple(x.shape[2:]),
            eps=settings.eps,
            factor=settings.factor,
            slope=settings.slope,
            x_strides=strides("x"),
            y_strides=strides("y_gradient"),
            residual_strides=strides("residual"),
            x_gradient_strides=self._strides,
            residual_gradient_strides=self._strides,
        )

    def run(self, inputs: Inputs, addresses: list[int], outputs: Sequence[Tensor | None], momentum: float) -> None:
        """`addresses` are those of the inputs. `outputs` are y, the statistics and the four gradients."""
        if (plan := self._plan) is None:
            for output in outputs:
                if output is not None:
                    output.zero_()
            return
        if self.copied:
            inputs = self.arranged(inputs)
            addresses = addresses_of(inputs)
        x, weight, bias, residual, moments, mean, variance, y_gradient, given = addresses
        y, statistics, dx, dweight, dbias, dresidual = addresses_of(outputs)
        size = plan.workspace_bytes
        workspace = self.memory.new(workspace_of(size)) if size else None
        plan.run(
            x, weight, bias, residual, given or statistics, 0 if workspace is None else workspace.data_ptr(), size,
            self.memory.stream(), y, moments, mean, variance, momentum, y_gradient, dx, dweight, dbias, dresidual, 0,
        )  # fmt: skip


_passes: dict[object, _Pass] = {}


def _pass_for(inputs: Inputs, addresses: list[int], settings: Settings, wanted: Sequence[bool]) -> _Pass:
    placements = [each if each is None else (each.shape, each.stride(), each.dtype, each.device) for each in inputs]
    x, _, _, residual, _, _, _, y_gradient, _ = addresses
    key = (*placements, (x | residual | y_gradient) % FULL_ALIGNMENT, settings, wanted, torch.get_num_threads())
    if (found := _passes.get(key)) is None:
        if len(_passes) >= CACHE_ENTRIES:
            _passes.clear()
        found = _passes[key] = _Pass(inputs, settings, wanted)
    return found


def forward(inputs: Inputs, settings: Settings, momentum: float = math.nan) -> tuple[Tensor, Tensor]:
    """Return y and the statistics. A batch norm updates any running statistics."""
    addresses = addresses_of(inputs)
    pass_ = _pass_for(inputs, addresses, settings, ())
    y, statistics = pass_.memory.new(pass_.image), pass_.memory.new(pass_.statistics)
    pass_.run(inputs, addresses, (y, statistics, None, None, None, None), momentum)
    if pass_.updates_later and inputs.running_mean is not None and inputs.running_var is not None:
        update_running(inputs.x, statistics, inputs.running_mean, inputs.running_var, momentum)
    return y, statistics


def backward(inputs: Inputs, settings: Settings, wanted: tuple[bool, ...]) -> list[Tensor | None]:
    """The gradients of x, the weight, the bias and the residual."""
    addresses = addresses_of(inputs)
    pass_ = _pass_for(inputs, addresses, settings, wanted)
    gradients = [None if blank is None else pass_.memory.new(blank) for blank in pass_.gradients]
    if any(wanted) and inputs.statistics is not None:
        pass_.run(inputs, addresses, (None, None, *gradients), 0)
    return gradients
