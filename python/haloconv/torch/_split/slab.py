"""One process's share of a volume, and what processes send each other, with its gradients."""

import functools
import itertools
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ..._abi import InvalidArgumentError

DEPTH = 2

Bounds = tuple[int, ...]  # Rank r holds the planes from bounds[r] up to bounds[r + 1].
Window = tuple[int, int]  # The same for the planes that a rank needs, which may lie outside the volume.


class Move(NamedTuple):
    """Planes from one rank's slab to another's window, or its own. With no sender they are padding."""

    sender: int | None
    source: int
    receiver: int
    target: int
    length: int


class Slab(NamedTuple):
    tensor: Tensor
    bounds: Bounds
    group: "dist.ProcessGroup | None"

    @property
    def depth(self) -> int:
        return self.bounds[-1]

    @property
    def rank(self) -> int:
        return dist.get_rank(self.group)

    def window(self, windows: Sequence[Window], mode: str = "constant", value: float = 0) -> Tensor:
        """This rank's window of the whole volume, padded as F.pad would. Every rank calls it with the same list."""
        if tuple(windows) == tuple(itertools.pairwise(self.bounds)):
            return self.tensor
        start, end = windows[self.rank]
        window: Tensor = _Exchange.apply(
            self.tensor, _moves(self.bounds, tuple(windows), mode), end - start, value, self.group
        )
        return window

    def cut(self, starts: Sequence[int], depth: int) -> Bounds:
        """The bounds of a result of this depth, in which the ranks begin at `starts`."""
        bounds = (*starts, depth)
        if any(start >= end for start, end in itertools.pairwise(bounds)):
            raise InvalidArgumentError(
                f"slabs that begin at planes {self.bounds[:-1]} of {self.depth} leave a process no plane of a result "
                f"of depth {depth}: use thicker slabs or fewer processes"
            )
        return bounds


def share_bounds(tensor: Tensor, group: "dist.ProcessGroup | None") -> Bounds:
    """Learn the other ranks' depths. All ranks refuse together if their slabs do not make one volume."""
    shape = torch.tensor(tensor.shape, device=_wire(tensor, group))
    gathered = [torch.empty_like(shape) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, shape, group=group)
    shapes = [tuple(other.tolist()) for other in gathered]
    if len({(n, c, h, w) for n, c, _, h, w in shapes}) > 1 or not all(other[DEPTH] for other in shapes):
        raise InvalidArgumentError(f"the slabs have shapes {shapes}, but may differ only in depth, which must not be 0")
    return (0, *itertools.accumulate(other[DEPTH] for other in shapes))


def _source_plane(plane: int, depth: int, mode: str) -> int | None:
    if 0 <= plane < depth:
        return plane
    sources = {
        "replicate": 0 if plane < 0 else depth - 1,
        "reflect": -plane if plane < 0 else 2 * (depth - 1) - plane,
        "circular": plane % depth,
    }
    return sources.get(mode)


@functools.lru_cache(1024)
def _moves(bounds: Bounds, windows: tuple[Window, ...], mode: str) -> tuple[Move, ...]:
    moves: list[Move] = []
    for receiver, (start, end) in enumerate(windows):
        for target in range(end - start):
            plane = _source_plane(start + target, bounds[-1], mode)
            sender = None if plane is None else bisect_right(bounds, plane) - 1
            source = target if plane is None or sender is None else plane - bounds[sender]
            if target and (moves[-1].sender, moves[-1].source + moves[-1].length) == (sender, source):
                moves[-1] = moves[-1]._replace(length=moves[-1].length + 1)
            else:
                moves.append(Move(sender, source, receiver, target, 1))
    return tuple(moves)


def _wire(tensor: Tensor, group: "dist.ProcessGroup | None") -> torch.device:
    # gloo sends from host memory only.
    return torch.device("cpu") if dist.get_backend(group) == "gloo" else tensor.device


def _deliver(tensor: Tensor, moves: Sequence[Move], group: "dist.ProcessGroup | None") -> list[tuple[Move, Tensor]]:
    """Send planes of `tensor` where the moves say, and return those that arrive here."""
    rank, wire = dist.get_rank(group), _wire(tensor, group)
    arrivals, transfers = [], []
    for tag, move in enumerate(moves):
        if move.sender == rank == move.receiver:
            arrivals.append((move, tensor.narrow(DEPTH, move.source, move.length)))
        elif move.sender == rank:
            planes = tensor.narrow(DEPTH, move.source, move.length).to(wire).contiguous()
            transfers.append(dist.P2POp(dist.isend, planes, group=group, tag=tag, group_peer=move.receiver))
        elif move.receiver == rank and move.sender is not None:
            planes = tensor.new_empty(_with_depth(tensor, move.length), device=wire)
            transfers.append(dist.P2POp(dist.irecv, planes, group=group, tag=tag, group_peer=move.sender))
            arrivals.append((move, planes))
    for request in dist.batch_isend_irecv(transfers) if transfers else ():
        request.wait()
    return [(move, planes.to(tensor.device)) for move, planes in arrivals]


def _with_depth(tensor: Tensor, depth: int) -> tuple[int, ...]:
    return (*tensor.shape[:DEPTH], depth, *tensor.shape[DEPTH + 1 :])


def _filled(like: Tensor, depth: int, value: float) -> Tensor:
    channels_last = like.stride(1) == 1 and not like.is_contiguous()
    memory_format = torch.channels_last_3d if channels_last else torch.contiguous_format
    shape = _with_depth(like, depth)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=memory_format).fill_(value)


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, slab: Tensor, moves: tuple[Move, ...], depth: int, value: float, group: Any) -> Tensor:
        ctx.moves, ctx.slab_depth, ctx.group = moves, slab.shape[DEPTH], group
        window = _filled(slab, depth, value)
        for move, planes in _deliver(slab, moves, group):
            window.narrow(DEPTH, move.target, move.length).copy_(planes)
        return window

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """Each plane's gradient goes back the way it came, and is added to the others for that plane."""
        returns = [Move(m.receiver, m.target, m.sender, m.source, m.length) for m in ctx.moves if m.sender is not None]
        total = _filled(gradient, ctx.slab_depth, 0)
        for move, planes in _deliver(gradient, returns, ctx.group):
            total.narrow(DEPTH, move.target, move.length).add_(planes)
        return total, None, None, None, None


def _summed(tensor: Tensor, group: "dist.ProcessGroup | None") -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=group)
    return total


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group = group
        return _summed(tensor, group)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _summed(gradient, ctx.group), None


class SharedByRanks(torch.autograd.Function):
    """Tensors of which each rank uses a copy, so that their gradients are sums over the ranks."""

    @staticmethod
    def forward(ctx: Any, group: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.group = group
        ctx.set_materialize_grads(False)
        return tuple(tensor.view_as(tensor) for tensor in tensors)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *(None if gradient is None else _summed(gradient, ctx.group) for gradient in gradients)
