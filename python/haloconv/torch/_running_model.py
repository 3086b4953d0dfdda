"""Lists the convolutions of the model that this thread is running, so that their kernels can compile side by side."""

import sys
import traceback
import weakref
from typing import Any

from torch import nn

from .._problem import sizes_text

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_listed: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()


def layers_of_running_model() -> str:
    """As src/plan/foresight.hpp takes them. Each model is listed once."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    calls = [frame for frame in frames if frame.f_code is nn.Module.__call__.__code__]
    model = calls[-1].f_locals["self"] if calls else None
    # A compiled model calls other operators than its modules do.
    if model is None or id(model) in _listed or "_orig_mod" in model._modules:
        return ""
    _listed[id(model)] = model
    return "\n".join(_line(module) for module in model.modules() if isinstance(module, _CONVOLUTIONS))


def _line(conv: Any) -> str:
    pad = conv.padding
    if isinstance(pad, str):
        pad = [
            (taps - 1) * step // 2 * (pad == "same") for taps, step in zip(conv.kernel_size, conv.dilation, strict=True)
        ]
    return (
        f"c={conv.in_channels} k={conv.out_channels} groups={conv.groups} filter={sizes_text(conv.kernel_size)} "
        f"stride={sizes_text(conv.stride)} pad={sizes_text(pad)} dilation={sizes_text(conv.dilation)} "
        f"transposed={int(conv.transposed)} output_pad={sizes_text(conv.output_padding)} "
        f"bias={int(conv.bias is not None)}"
    )
