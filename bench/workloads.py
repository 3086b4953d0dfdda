"""A step of each network, as its users run it, on seeded synthetic data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler

import checkout  # noqa: F401
import haloconv.torch
import models


def segmentation_batch(shape: tuple[int, ...], random: torch.Generator) -> tuple[Tensor, Tensor]:
    """A smooth field under noise, labelled by its level: a task that a U-Net learns within 100 steps."""
    coarse = torch.randn((*shape[:2], *(size // 8 for size in shape[2:])), generator=random, device=random.device)
    field = F.interpolate(coarse, shape[2:], mode="trilinear")
    labels = (field[:, 0] > -0.25).long() + (field[:, 0] > 0.25)
    return field + torch.randn(shape, generator=random, device=random.device), labels


def segmentation_loss(scores: list[Tensor], labels: Tensor) -> Tensor:
    """Each coarser level counts half as much."""
    losses = []
    for level, score in enumerate(scores):
        step = 1 << level
        picked = score.float().log_softmax(1).gather(1, labels[:, None, ::step, ::step, ::step])
        losses.append(-picked.mean() / step)
    return torch.stack(losses).sum()


def classification_batch(shape: tuple[int, ...], random: torch.Generator) -> tuple[Tensor, Tensor]:
    x = torch.randn(shape, generator=random, device=random.device)
    return x, torch.randint(400, shape[:1], generator=random, device=random.device)


class Workload(NamedTuple):
    model: Callable[[], nn.Module]
    shape: tuple[int, ...]
    dtype: torch.dtype
    batch: Callable[[tuple[int, ...], torch.Generator], tuple[Tensor, Tensor]] = classification_batch
    loss: Callable[[Any, Tensor], Tensor] | None = None  # None for inference.


# "graphed" is torch.compile with CUDA graphs, which take the host out of the model's time.
MODES = ("eager", "compiled", "graphed")
_SEGMENTATION = (torch.half, segmentation_batch, segmentation_loss)
FULL = {
    "nnunet": Workload(models.NnUNet, (2, 1, 128, 128, 128), *_SEGMENTATION),
    "mednext": Workload(models.MedNeXt, (2, 1, 96, 96, 96), *_SEGMENTATION),
    "r2plus1d": Workload(models.r2plus1d_18, (16, 3, 16, 112, 112), torch.bfloat16, loss=F.cross_entropy),
    "decoder": Workload(models.video_decoder, (1, 192, 4, 240, 416), torch.bfloat16),
}
SMALL = {
    "nnunet": FULL["nnunet"]._replace(model=lambda: models.NnUNet(width=4, levels=3), shape=(2, 1, 16, 16, 16)),
    "mednext": FULL["mednext"]._replace(model=lambda: models.MedNeXt(width=2, levels=2), shape=(1, 1, 8, 8, 8)),
    "r2plus1d": FULL["r2plus1d"]._replace(model=lambda: models.r2plus1d_18(width=4), shape=(2, 3, 4, 32, 32)),
    "decoder": FULL["decoder"]._replace(model=lambda: models.video_decoder(4), shape=(1, 8, 2, 6, 8)),
}


class Session:
    """A network with its optimiser. On a GPU it trains under autocast or infers in 16 bits; on the CPU all is f32."""

    def __init__(self, workload: Workload, device: torch.device, layout: str, mode: str = "eager") -> None:
        self.workload, self.device, self.channels_last = workload, device, layout == "last"
        self.graphed = mode == "graphed"
        self.on_gpu = device.type == "cuda"
        self.stored_type = workload.dtype if self.on_gpu and not workload.loss else torch.float
        torch.manual_seed(0)
        self.model = workload.model().to(device, self.stored_type)
        for parameter in self.model.parameters():
            parameter.data = self._laid_out(parameter.data)
        self._initial = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        compiler_mode = "reduce-overhead" if self.graphed else None
        self.forward = self.model if mode == "eager" else torch.compile(self.model, mode=compiler_mode)
        self.restart()

    def fuse(self) -> None:
        """For good. A compiled model is traced again."""
        haloconv.torch.fuse(self.model)

    def restart(self) -> None:
        self.model.load_state_dict(self._initial)
        self._random = torch.Generator(self.device).manual_seed(1)
        self._optimiser = torch.optim.SGD(self.model.parameters(), 0.01, 0.9, weight_decay=3e-5, nesterov=True)
        self._scaler = GradScaler("cuda", 1024, enabled=self.on_gpu and self.workload.dtype == torch.half)
        if not self.workload.loss:
            # A first chunk fills the decoder's caches of frames, so that every measured step is alike.
            for module in self.model.modules():
                if isinstance(module, models.CausalConv3d):
                    module.cached = None
            with self.modes():
                self.model(self.next_batch()[0])

    def next_batch(self) -> tuple[Tensor, Tensor]:
        x, labels = self.workload.batch(self.workload.shape, self._random)
        return self._laid_out(x.to(self.stored_type)), labels

    def modes(self) -> Any:
        if self.workload.loss:
            return torch.autocast(self.device.type, self.workload.dtype, enabled=self.on_gpu)
        return torch.no_grad()

    def step(self, x: Tensor, labels: Tensor) -> Tensor:
        """Returns the loss, or in inference the output."""
        if self.graphed:
            torch.compiler.cudagraph_mark_step_begin()
        with self.modes():
            output: Tensor = self.forward(x)
            if not self.workload.loss:
                return output
            loss = self.workload.loss(output, labels)
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return loss.detach()

    def _laid_out(self, tensor: Tensor) -> Tensor:
        formats = {4: torch.channels_last, 5: torch.channels_last_3d} if self.channels_last else {}
        return tensor.to(memory_format=formats[tensor.dim()]) if tensor.dim() in formats else tensor
