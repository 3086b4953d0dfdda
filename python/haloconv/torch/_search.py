"""What torch.backends.cudnn.benchmark means for the library: time a few kernels, not all."""

import contextlib

import torch

from .. import _abi
from .._plans import Device, Plan, fastest_plan_for, plan_for
from .._problem import Problem

most_candidates = 4  # The project's benchmarks set 0, so that only cuDNN is tuned.


def plan_to_run(problem: Problem, device: Device) -> Plan:
    if most_candidates and _asked_to_search() and _can_time_on(device):
        # A search allocates outside PyTorch's pool, which may hold all the memory.
        with contextlib.suppress(_abi.OutOfMemoryError):
            return fastest_plan_for(problem, device, most_candidates)
    return plan_for(problem, device)


def _asked_to_search() -> bool:
    deterministic = torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    return bool(torch.backends.cudnn.benchmark) and not deterministic


def _can_time_on(device: Device) -> bool:
    if device.ordinal == _abi.CPU:
        return False
    with torch.cuda.device(device.ordinal):
        return not torch.cuda.is_current_stream_capturing()
