"""Published networks with random weights, and a step of each through the entry point that its users call."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler


class Workload(NamedTuple):
    package: str
    build: Callable[[Any], nn.Module]  # From the package.
    shape: tuple[int, ...]
    trains: bool = False  # Under fp16 autocast. Else it runs in bf16, with no gradients.
    entry: str = "__call__"


def unet_arguments(features: tuple[int, ...]) -> dict[str, Any]:
    stages = len(features)
    return {
        "input_channels": 1,
        "n_stages": stages,
        "features_per_stage": features,
        "conv_op": nn.Conv3d,
        "kernel_sizes": 3,
        "strides": (1, *[2] * (stages - 1)),
        "num_classes": 3,
        "conv_bias": True,
        "norm_op": nn.InstanceNorm3d,
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "nonlin": nn.LeakyReLU,
        "nonlin_kwargs": {"inplace": True},
        "deep_supervision": True,
    }


def nnunet(features: tuple[int, ...]) -> Callable[[Any], nn.Module]:
    return lambda unet: unet.PlainConvUNet(n_conv_per_stage=2, n_conv_per_stage_decoder=2, **unet_arguments(features))


def residual_unet(unet: Any) -> Any:
    blocks = (1, 3, 4, 6, 6, 6)
    return unet.ResidualEncoderUNet(n_blocks_per_stage=blocks, n_conv_per_stage_decoder=1, **unet_arguments(FEATURES))


def image_autoencoder(channels: tuple[int, ...]) -> Callable[[Any], nn.Module]:
    return lambda diffusers: diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * len(channels),
        up_block_types=("UpDecoderBlock2D",) * len(channels),
        block_out_channels=channels,
        layers_per_block=2,
    )


FEATURES = (32, 64, 128, 256, 320, 320)
UNETS, MONAI = "dynamic_network_architectures.architectures.unet", "monai.networks.nets"
EIGHT = {
    "nnunet": Workload(UNETS, nnunet(FEATURES), (2, 1, 128, 128, 128), True),
    "segresnet": Workload(
        MONAI, lambda nets: nets.SegResNet(init_filters=16, in_channels=4, out_channels=3), (1, 4, 160, 160, 128), True
    ),
    "mednext": Workload(
        MONAI, lambda nets: nets.MedNeXt(kernel_size=5, use_residual_connection=True), (1, 1, 96, 96, 96), True
    ),
    "resnet50": Workload("timm", lambda timm: timm.create_model("resnet50"), (128, 3, 224, 224), True),
    "wan": Workload("diffusers", lambda d: d.AutoencoderKLWan(), (1, 16, 5, 60, 104), entry="decode"),
    "hunyuan": Workload("diffusers", lambda d: d.AutoencoderKLHunyuanVideo(), (1, 16, 4, 32, 32), entry="decode"),
    "sd": Workload("diffusers", image_autoencoder((128, 256, 512, 512)), (1, 4, 128, 128), entry="decode"),
    "hifigan": Workload("transformers", lambda t: t.SpeechT5HifiGan(t.SpeechT5HifiGanConfig()), (8, 800, 80)),
}
# Nothing was tuned on these.
OTHERS = {
    "resenc": Workload(UNETS, residual_unet, (2, 1, 128, 128, 128), True),
    "swinunetr": Workload(MONAI, lambda nets: nets.SwinUNETR(1, 14, feature_size=48), (2, 1, 96, 96, 96), True),
    "cogvideox": Workload("diffusers", lambda d: d.AutoencoderKLCogVideoX(), (1, 16, 3, 60, 90), entry="decode"),
    "r2plus1d": Workload("torchvision.models.video", lambda video: video.r2plus1d_18(), (16, 3, 16, 112, 112), True),
    "convnext": Workload("timm", lambda timm: timm.create_model("convnext_tiny"), (128, 3, 224, 224), True),
}
FULL = EIGHT | OTHERS
SMALL = {
    "nnunet": Workload(UNETS, nnunet((4, 8, 16)), (2, 1, 16, 16, 16), True),
    "sd": Workload("diffusers", image_autoencoder((32, 32)), (1, 4, 6, 6), entry="decode"),
}
MODES = ("eager", "compiled")


def outputs_of(result: Any) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result.values() if isinstance(result, dict) else result)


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


class Session:
    """A network on a device. On the CPU all is f32."""

    def __init__(self, workload: Workload, device: torch.device, layout: str) -> None:
        self.workload, self.device, self.channels_last = workload, device, layout == "last"
        self.on_gpu = device.type == "cuda"
        dtype = torch.bfloat16 if self.on_gpu and not workload.trains else torch.float
        package = importlib.import_module(workload.package)
        torch.manual_seed(0)
        with device:
            self.model = nn.Module.to(workload.build(package), device, dtype).train(workload.trains)
        for parameter in self.model.parameters():
            parameter.data = self._laid_out(parameter.data)
        self.x = self._laid_out(torch.randn(workload.shape, device=device, dtype=dtype))
        self.start("eager")

    def start(self, mode: str) -> None:
        """Nothing that was compiled before is kept."""
        self.eager = self.forward = getattr(self.model, self.workload.entry)
        if mode == "compiled":
            torch.compiler.reset()
            self.forward = torch.compile(self.model if self.workload.entry == "__call__" else self.eager)

    def modes(self) -> Any:
        return torch.autocast("cuda", enabled=self.on_gpu) if self.workload.trains else torch.no_grad()

    def step(self) -> Tensor:
        """Forward, and in training backward, with the mean square of each output as the loss. Returns the first one."""
        self.model.zero_grad()
        with self.modes():
            outputs = outputs_of(self.forward(self.x))
        if self.workload.trains:
            torch.stack([output.float().square().mean() for output in outputs]).sum().backward()
        return outputs[0].detach()

    def losses(self, steps: int) -> Tensor:
        """Of learning to segment. The model is put back afterwards."""
        initial = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        random = torch.Generator(self.device).manual_seed(1)
        optimiser = torch.optim.SGD(self.model.parameters(), 0.01, 0.9, weight_decay=3e-5, nesterov=True)
        scaler = GradScaler("cuda", 1024, enabled=self.on_gpu)
        losses = []
        for _ in range(steps):
            x, labels = segmentation_batch(self.workload.shape, random)
            with self.modes():
                loss = segmentation_loss(outputs_of(self.forward(self._laid_out(x))), labels)
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            losses.append(loss.detach())
        self.model.load_state_dict(initial)
        return torch.stack(losses).cpu()

    def _laid_out(self, tensor: Tensor) -> Tensor:
        formats = {4: torch.channels_last, 5: torch.channels_last_3d} if self.channels_last else {}
        return tensor.to(memory_format=formats[tensor.dim()]) if tensor.dim() in formats else tensor
