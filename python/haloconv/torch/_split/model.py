"""Runs an ordinary model on slabs, by following them through its operators."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten
from torch.utils.weak import WeakIdKeyDictionary

from ..._abi import InvalidArgumentError
from .operators import BY_FUNCTION, refusal
from .slab import DEPTH, Bounds, SharedByRanks, Slab, share_bounds

# Elementwise, though PyTorch does not tag them so.
_ELEMENTWISE = {
    *("bfloat16", "contiguous", "detach", "double", "float", "half", "to", "type", "type_as"),
    *("celu", "dropout", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "log_sigmoid", "mish"),
    *("prelu", "relu6", "selu", "softplus", "ones_like", "zeros_like", "rdiv", "rpow", "rsub"),
}
# Operators that work along an axis: the position of their `dim` argument, and its default.
_ALONG_AN_AXIS = {
    **dict.fromkeys(("cat", "concat"), (1, 0)),
    **dict.fromkeys(("chunk", "split"), (2, 0)),
    **dict.fromkeys(("amax", "amin", "argmax", "log_softmax", "mean", "softmax", "sum"), (1, None)),
    "normalize": (2, 1),
}


class SplitAlongDepth(nn.Module):
    """Runs a 3D model on a volume too large for one device. Each process passes its slab and gets the output's.

    Slabs are consecutive ranges of depth, in order of rank. Only border planes, normalisation sums and parameter
    gradients travel. Outputs and gradients equal the unsplit model's, for the sum of the processes' losses.
    An operator that cannot be run this way is refused by name.

    Args:
        module: The model, with the same parameters in every process.
        group: The processes that share the volume; by default all.
    """

    def __init__(self, module: nn.Module, group: "dist.ProcessGroup | None" = None) -> None:
        super().__init__()
        self.module, self.group = module, group

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Every argument with five axes is a slab."""
        mode = _FollowSlabs(self.group)
        for argument in _tensors_in((args, kwargs)):
            if argument.dim() == 5:
                mode.bounds[argument] = share_bounds(argument, self.group)
        if not mode.bounds:
            raise InvalidArgumentError("no argument is a slab, of shape (batch, channels, depth, height, width)")
        trained = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        shared = dict(zip(trained, SharedByRanks.apply(self.group, *trained), strict=True)) if trained else {}
        # Each place is named once: functional_call does not put back the parameters of a module that has two names.
        places = {
            name: shared[parameter]
            for prefix, module in self.module.named_modules()
            for name, parameter in module.named_parameters(prefix, recurse=False, remove_duplicate=False)
            if parameter.requires_grad
        }
        with mode:
            return torch.func.functional_call(self.module, places, args, kwargs, tie_weights=False)


class _FollowSlabs(TorchFunctionMode):
    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        super().__init__()
        self.group = group
        self.bounds = WeakIdKeyDictionary()
        self._autograd_state = _autograd_state()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = _tensors_in((args, kwargs))
        slabs = [tensor for tensor in tensors if tensor in self.bounds]
        if not slabs:
            return func(*args, **kwargs)
        name = func.__name__.strip("_")
        if _autograd_state() != self._autograd_state:
            # Their backward passes would run where slabs are not followed.
            raise refusal("activation checkpointing, or an autograd.Function,")
        if func in BY_FUNCTION:
            input, args = (args[0], args[1:]) if args else (kwargs.pop("input"), ())
            if len(slabs) > 1 or input is not slabs[0]:
                raise refusal(f"{name} with a slab as other than its input")
            slab = BY_FUNCTION[func](Slab(input, self.bounds[input], self.group), *args, **kwargs)
            self.bounds[slab.tensor] = slab.bounds
            return slab.tensor

        result = func(*args, **kwargs)
        outputs = _tensors_in(result)
        if outputs or name in ("setitem", "numpy", "tolist"):
            if not _keeps_to_its_plane(name, args, kwargs) or any(output.dim() != 5 for output in outputs):
                raise refusal(name)
            bounds = self._common_bounds(name, tensors)
            for output in outputs:
                self.bounds[output] = bounds
        return result

    def _common_bounds(self, name: str, tensors: list[Tensor]) -> Bounds:
        all_bounds: set[Bounds] = {self.bounds[tensor] for tensor in tensors if tensor in self.bounds}
        if len(all_bounds) > 1:
            raise InvalidArgumentError(f"{name} meets volumes that are cut at different planes: {sorted(all_bounds)}")
        whole = (tensor for tensor in tensors if tensor not in self.bounds)
        if name not in ("to", "type_as") and any(tensor.dim() >= 3 and tensor.shape[-3] > 1 for tensor in whole):
            raise refusal(f"{name} with a tensor that varies along depth but is not split")
        return all_bounds.pop()


def _tensors_in(nested: object) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(nested)[0] if isinstance(leaf, Tensor)]


def _autograd_state() -> tuple[object, ...]:
    """It changes inside an autograd.Function, and inside either kind of checkpoint."""
    return torch._C._is_fwd_grad_enabled(), torch._C._autograd._top_saved_tensors_default_hooks(False)


def _keeps_to_its_plane(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name in _ALONG_AN_AXIS:
        position, default = _ALONG_AN_AXIS[name]
        dim = kwargs.get("dim", kwargs.get("axis", args[position] if len(args) > position else default))
        axes = [dim] if isinstance(dim, int) else dim or []
        return bool(axes) and all(axis % 5 != DEPTH for axis in axes)
    if name == "dropout3d":
        # It drops whole channels, and each process would draw its own.
        return not (kwargs["training"] and kwargs["p"])
    return name in _ELEMENTWISE or _is_tagged_pointwise(name)


@functools.cache
def _is_tagged_pointwise(name: str) -> bool:
    # These are pointwise with two tensors, but reductions with one.
    if name in ("max", "min"):
        return False
    packet = getattr(torch.ops.aten, name, None)
    return packet is not None and any(torch.Tag.pointwise in getattr(packet, o).tags for o in packet.overloads())
