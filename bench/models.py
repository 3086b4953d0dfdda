"""Four networks in the shapes of well-known ones. `width` scales their channels."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.body(x) + self.shortcut(x)
        return result


class NnUNet(nn.Module):
    """nnU-Net's default 3D plan: two convolutions a level, InstanceNorm, LeakyReLU, and a head at each level."""

    def __init__(self, classes: int = 3, width: int = 32, levels: int = 6) -> None:
        super().__init__()
        widths = [min(width << level, 10 * width) for level in range(levels)]
        steps = list(itertools.pairwise(widths))
        self.down = nn.ModuleList([self._level(1, width, 1), *(self._level(c, k, 2) for c, k in steps)])
        self.up = nn.ModuleList(nn.ConvTranspose3d(k, c, 2, 2) for c, k in reversed(steps))
        self.merge = nn.ModuleList(self._level(2 * c, c, 1) for c, _ in reversed(steps))
        self.heads = nn.ModuleList(nn.Conv3d(c, classes, 1) for c, _ in reversed(steps))

    @staticmethod
    def _level(c: int, k: int, stride: int) -> nn.Module:
        def unit(c: int, stride: int) -> list[nn.Module]:
            return [nn.Conv3d(c, k, 3, stride, 1), nn.InstanceNorm3d(k, affine=True), nn.LeakyReLU(inplace=True)]

        return nn.Sequential(*unit(c, stride), *unit(k, 1))

    def forward(self, x: Tensor) -> list[Tensor]:
        """The scores at each level, finest first."""
        skips, scores = [], []
        for level in self.down:
            x = level(x)
            skips.append(x)
        for up, merge, head, skip in zip(self.up, self.merge, self.heads, reversed(skips[:-1]), strict=True):
            x = merge(torch.cat([up(x), skip], 1))
            scores.append(head(x))
        return scores[::-1]


class MedNeXt(nn.Module):
    """A U-Net of ConvNeXt blocks with depthwise 5×5×5 filters, which also do the resampling."""

    def __init__(self, classes: int = 3, width: int = 32, levels: int = 5) -> None:
        super().__init__()
        widths = [width << level for level in range(levels - 1)]
        self.stem, self.head = nn.Conv3d(1, width, 1), nn.Conv3d(width, classes, 1)
        self.encode = nn.ModuleList(self._stage(c) for c in widths)
        self.down = nn.ModuleList(
            Residual(self._block(nn.Conv3d(c, c, 5, 2, 2, groups=c), 2 * c), nn.Conv3d(c, 2 * c, 1, 2)) for c in widths
        )
        self.bottom = self._stage(2 * widths[-1])
        self.up = nn.ModuleList(
            Residual(
                self._block(nn.ConvTranspose3d(2 * c, 2 * c, 5, 2, 2, 1, groups=2 * c), c),
                nn.ConvTranspose3d(2 * c, c, 1, 2, output_padding=1),
            )
            for c in reversed(widths)
        )
        self.decode = nn.ModuleList(self._stage(c) for c in reversed(widths))

    @staticmethod
    def _block(depthwise: nn.Conv3d | nn.ConvTranspose3d, k: int) -> nn.Module:
        c = depthwise.out_channels
        return nn.Sequential(depthwise, nn.GroupNorm(c, c), nn.Conv3d(c, 2 * c, 1), nn.GELU(), nn.Conv3d(2 * c, k, 1))

    def _stage(self, c: int) -> nn.Module:
        return nn.Sequential(*(Residual(self._block(nn.Conv3d(c, c, 5, 1, 2, groups=c), c)) for _ in range(2)))

    def forward(self, x: Tensor) -> list[Tensor]:
        x, skips = self.stem(x), []
        for encode, down in zip(self.encode, self.down, strict=True):
            skips.append(encode(x))
            x = down(skips[-1])
        x = self.bottom(x)
        for up, decode in zip(self.up, self.decode, strict=True):
            x = decode(up(x) + skips.pop())
        return [self.head(x)]


def r2plus1d_18(classes: int = 400, width: int = 64) -> nn.Module:
    """ResNet-18 for video, each 3×3×3 filter factored into space and time with as many parameters."""

    def unit(c: int, k: int, size: Sequence[int], stride: Sequence[int]) -> list[nn.Module]:
        padding = [taps // 2 for taps in size]
        return [nn.Conv3d(c, k, size, stride, padding, bias=False), nn.BatchNorm3d(k)]  # type: ignore[arg-type]

    def factored(c: int, middle: int, k: int, taps: int, space: int, time: int) -> list[nn.Module]:
        spatial = unit(c, middle, (1, taps, taps), (1, space, space))
        return [*spatial, nn.ReLU(inplace=True), *unit(middle, k, (3, 1, 1), (time, 1, 1))]

    def block(c: int, k: int) -> list[nn.Module]:
        stride, middle = k // c, 27 * c * k // (9 * c + 3 * k)
        body = [*factored(c, middle, k, 3, stride, stride), nn.ReLU(inplace=True), *factored(k, middle, k, 3, 1, 1)]
        shortcut = nn.Sequential(*unit(c, k, (1, 1, 1), [stride] * 3)) if c != k else None
        return [Residual(nn.Sequential(*body), shortcut), nn.ReLU(inplace=True)]

    layers = [*factored(3, 45 * width // 64, width, 7, 2, 1), nn.ReLU(inplace=True)]
    for c, k in itertools.pairwise(width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)):
        layers += block(c, k)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(8 * width, classes))


class CausalConv3d(nn.Conv3d):
    """A 3×3×3 convolution on a chunk of video, with the last two frames of the chunk before it in front."""

    def __init__(self, c: int, k: int) -> None:
        super().__init__(c, k, 3)
        self.cached: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        before = torch.zeros_like(input[:, :, -2:]) if self.cached is None else self.cached
        self.cached = input[:, :, -2:].clone()
        return super().forward(F.pad(torch.cat([before, input], 2), (1, 1, 1, 1)))


class ChannelRmsNorm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(channels, 1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = F.normalize(x, dim=1) * x.shape[1] ** 0.5 * self.gain
        return result


class FrameUpsample(nn.Module):
    """Nearest ×2 and a 2D convolution, on each frame."""

    def __init__(self, c: int, k: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(c, k, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        frames: Tensor = self.conv(F.interpolate(x.transpose(1, 2).flatten(0, 1), scale_factor=2.0))
        return frames.view(x.shape[0], -1, *frames.shape[1:]).transpose(1, 2)


def video_decoder(width: int = 96) -> nn.Module:
    """The last two levels of a decoder like Wan 2.1's. It takes 2 * width channels at half the resolution."""

    def unit(c: int, k: int) -> list[nn.Module]:
        return [ChannelRmsNorm(c), nn.SiLU(), CausalConv3d(c, k)]

    def level(c: int) -> list[nn.Module]:
        return [Residual(nn.Sequential(*unit(c, c), *unit(c, c))) for _ in range(3)]

    return nn.Sequential(*level(2 * width), FrameUpsample(2 * width, width), *level(width), *unit(width, 3))
