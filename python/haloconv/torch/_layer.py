"""What a call of aten::convolution asks for, and what PyTorch would answer."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _abi
from .._arrays import dense_strides
from .._plans import Device
from .._problem import Problem, forward_problem
from ._memory import Memory

DTYPES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64"}


class Geometry(NamedTuple):
    """The arguments of aten::convolution that follow its tensors."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int

    def shortened(self) -> "Geometry":
        """The same, with one number for a list of equal ones. PyTorch takes a while to read each from Python."""
        stride, padding, dilation, output_padding = (
            values[:1] if len(set(values)) == 1 else values
            for values in (self.stride, self.padding, self.dilation, self.output_padding)
        )
        return Geometry(stride, padding, dilation, self.transposed, output_padding, self.groups)


class Layer:
    """A valid call. `problem` is its forward pass on dense, aligned tensors in the layout of PyTorch's results."""

    def __init__(self, x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry, math: str) -> None:
        """Raises RuntimeError for a call that is invalid, or of a type that the library lacks."""
        for other in (w, bias):
            if other is not None:
                check_alike(other, x)
        dtype = type_name(x.dtype)
        used = geometry if geometry.transposed else geometry._replace(output_padding=[0])
        problem = forward_problem(x.shape, w.shape, None if bias is None else bias.shape, *used)
        problem.shape("y")  # The library's checks.
        # This also makes PyTorch's own checks, which are stricter than the library's: padding may not be negative.
        backend = torch._C._select_conv_backend(x, w, bias, *geometry)
        dtype = "tf32" if _rounds_to_tf32(x, backend.name) else dtype
        self._describe(dataclasses.replace(problem, dtype=dtype, layout=_result_layout(x, w, backend), math=math), x)

    def _describe(self, problem: Problem, x: Tensor) -> None:
        self.problem = problem
        self.shapes = {name: problem.shape(name)[0] for name in _abi.TENSORS}
        self.strides = {name: dense_strides(shape, self.problem.layout) for name, shape in self.shapes.items()}
        self.dtype, self.memory = x.dtype, Memory(x.device)
        self.device = Device(x.get_device()) if x.is_cuda else Device(_abi.CPU, torch.get_num_threads())

    def dense_pass(self, pass_: str) -> Problem:
        return dataclasses.replace(self.problem, pass_=pass_, bias=self.problem.bias and pass_ == "f")

    def empty(self, tensor: str) -> Tensor:
        return self.memory.new((self.shapes[tensor], self.strides[tensor], self.dtype))


def type_name(dtype: torch.dtype) -> str:
    if dtype not in DTYPES:
        raise _abi.InvalidArgumentError(f"haloconv has no kernels for {dtype}")
    return DTYPES[dtype]


def check_alike(tensor: Tensor, x: Tensor) -> None:
    if (tensor.dtype, tensor.device) != (x.dtype, x.device):
        raise _abi.InvalidArgumentError(
            f"a tensor is {tensor.dtype} on {tensor.device}, but the input is {x.dtype} on {x.device}"
        )


def architecture(ordinal: int) -> int:
    major, minor = torch.cuda.get_device_capability(ordinal)
    return int(10 * major + minor)


def tf32_allowed() -> bool:
    # torch.backends.cudnn.allow_tf32 raises once a program has used the newer fp32_precision settings.
    return torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32"


# By dispatch key: every global setting that a Layer depends on.
BACKEND_SETTINGS: dict[str, Callable[[], object]] = {
    "CUDA": lambda: (torch._C._get_cudnn_enabled(), tf32_allowed(), torch._C._get_cudnn_benchmark()),
    "CPU": lambda: (torch._C._get_mkldnn_enabled(), torch.get_num_threads()),
}


def _rounds_to_tf32(x: Tensor, backend: str) -> bool:
    # The setting is cuDNN's: PyTorch's other kernels, such as its depthwise ones, keep full precision.
    through_cudnn = backend in ("Cudnn", "CudnnTranspose")
    return x.dtype == torch.float32 and through_cudnn and tf32_allowed()


def _result_layout(x: Tensor, w: Tensor, backend: "torch._C.ConvBackend") -> str:
    """Compiled graphs fail unless results have the strides that torch.compile predicts, so this asks as it does."""
    if x.dim() == 3:
        # PyTorch runs 1D as 2D on a contiguous input, so only the filter can bring channels-last.
        x, w = torch.empty((1, 1, 1, 1), dtype=x.dtype, device=x.device), w.unsqueeze(2)
    memory_format = torch._C._conv_determine_backend_memory_format(x, w, backend)
    return "first" if memory_format == torch.contiguous_format else "last"
