"""Plans for arrays, and a bounded cache of them."""

import ctypes
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from . import _abi
from ._problem import Problem

CACHE_ENTRIES = 4096
UNFUSED = (0,) * 6  # The addresses of x2, scale, shift, residual, x2_gradient and moments.


class Device(NamedTuple):
    ordinal: int  # Of a GPU, or _abi.CPU.
    threads: int = 0  # On the CPU; 0 means every core.

    def options(self) -> _abi.Options:
        return _abi.Options(ctypes.sizeof(_abi.Options), self.ordinal, self.threads, 2**64 - 1, None)


class Kernel(NamedTuple):
    family: str
    config: str
    tensor_cores: bool
    workspace_bytes: int


def _kernel(description: bytes) -> Kernel:
    fields = json.loads(description)
    return Kernel(*(fields[name] for name in Kernel._fields))


@functools.lru_cache(CACHE_ENTRIES)
def kernel_for(problem: Problem, device: Device) -> Kernel:
    """What a plan would run, without compiling it."""
    description = ctypes.c_char_p()
    _abi.check(_abi.library().haloconv_problem_describe(problem.to_struct(), device.options(), description))
    return _kernel(description.value or b"")


class Plan:
    """A loaded kernel. Any thread may run it."""

    def __init__(self, problem: Problem, device: Device) -> None:
        library = _abi.library()
        self._handle = ctypes.c_void_p()
        self._run, self._destroy = library.haloconv_plan_run, library.haloconv_plan_destroy
        _abi.check(library.haloconv_plan_create(problem.to_struct(), device.options(), self._handle))
        self.kernel = _kernel(library.haloconv_plan_describe(self._handle))
        self.workspace_bytes = self.kernel.workspace_bytes

    def __del__(self) -> None:
        if self._handle:
            self._destroy(self._handle)

    def run(
        self,
        x: int,
        w: int,
        y: int,
        bias: int,
        output: int,
        workspace: int,
        stream: int,
    ) -> None:
        """Takes addresses. Those that the pass does not read may be 0."""
        size, workspace_bytes = _abi.ARGUMENTS.size, self.workspace_bytes
        arguments = _abi.ARGUMENTS.pack(
            size, x, w, y, bias, output, 1, 0, workspace, workspace_bytes, stream, 0, *UNFUSED
        )
        if status := self._run(self._handle, arguments):
            _abi.raise_error(status)

    def run_interruptibly(self, x: int, w: int, bias: int, output: int, workspace: int) -> None:
        """A long forward pass on the CPU, on a second thread, since Python handles signals only on its main one."""
        size, stop = _abi.ARGUMENTS.size, ctypes.c_int()
        arguments = _abi.ARGUMENTS.pack(
            size, x, w, 0, bias, output, 1, 0, workspace, self.workspace_bytes, 0, 0, *UNFUSED
        )
        run = _abi.library().haloconv_plan_run_until
        # Leaving the block waits for the thread, which must not outlive the arrays.
        with ThreadPoolExecutor(1) as worker:
            try:
                worker.submit(lambda: _abi.check(run(self._handle, arguments, stop))).result()
            finally:
                stop.value = 1


# Two threads may make the same plan at once. That is cheap, since the library compiles each kernel once.
@functools.lru_cache(CACHE_ENTRIES)
def plan_for(problem: Problem, device: Device) -> Plan:
    return Plan(problem, device)
