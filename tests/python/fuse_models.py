"""Small models in the styles of well-known ones, and random ones, for the tests of fuse."""

import random

import torch
import torch.nn.functional as F
from torch import nn


class Unit(nn.Module):
    """Registers each layer twice, as nnU-Net does."""

    def __init__(self, c, k, stride=1):
        super().__init__()
        self.conv, self.norm = nn.Conv3d(c, k, 3, stride, 1), nn.InstanceNorm3d(k, affine=True)
        self.activation = nn.LeakyReLU(inplace=True)
        self.layers = nn.Sequential(self.conv, self.norm, self.activation)

    def forward(self, x):
        return self.layers(x)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([Unit(2, 4), Unit(4, 6, 2)])
        self.up, self.merge, self.head = nn.ConvTranspose3d(6, 4, 2, 2), Unit(8, 4), nn.Conv3d(4, 3, 1)

    def forward(self, x):
        skips = []
        for level in self.down:
            skips.append(x := level(x))
        return self.head(self.merge(torch.cat((self.up(x), skips[0]), 1)))


class PreActivationBlock(nn.Module):
    """One activation module serves twice, and the sum is in place."""

    def __init__(self, c):
        super().__init__()
        self.norms = nn.ModuleList(nn.GroupNorm(2, c) for _ in range(2))
        self.convs = nn.ModuleList(nn.Conv3d(c, c, 3, padding=1, bias=False) for _ in range(2))
        self.activation = nn.ReLU(inplace=True)

    def forward(self, x):
        y = x
        for norm, conv in zip(self.norms, self.convs, strict=True):
            y = conv(self.activation(norm(y)))
        y += x
        return y


def pre_activation_net():
    return nn.Sequential(nn.Conv3d(2, 4, 3, padding=1), PreActivationBlock(4), PreActivationBlock(4))


class ResNetBlock(nn.Module):
    def __init__(self):
        super().__init__()
        first = [nn.Conv3d(2, 4, 3, padding=1), nn.BatchNorm3d(4), nn.ReLU(inplace=True)]
        self.body = nn.Sequential(*first, nn.Conv3d(4, 4, 3, padding=1), nn.BatchNorm3d(4))
        self.shortcut = nn.Sequential(nn.Conv3d(2, 4, 1), nn.BatchNorm3d(4, momentum=0.3))

    def forward(self, x):
        y = self.body(x)
        y += self.shortcut(x)
        return F.relu(y, inplace=True)


class CachedConv(nn.Conv3d):
    def forward(self, x, frames=None):
        if frames is not None:
            x = torch.cat([frames.to(x.device), x], dim=2)
        return super().forward(F.pad(x, [1, 1, 1, 1, 2 if frames is None else 0, 0]))


class UnitLengthNorm(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.gain, self.root, self.offset = nn.Parameter(torch.rand(c, 1, 1, 1)), c**0.5, 0.0

    def forward(self, x):
        wide = x.float() if x.dtype.itemsize == 2 else x
        return F.normalize(wide, dim=1).to(x.dtype) * self.root * self.gain + self.offset


class CachedBlock(nn.Module):
    """Its caller keeps the last frames of each layer's input in a list, as Wan's decoder does."""

    def __init__(self, c):
        super().__init__()
        self.norms = nn.ModuleList(UnitLengthNorm(c) for _ in range(2))
        self.convs, self.dropout = nn.ModuleList(CachedConv(c, c, 3) for _ in range(2)), nn.Dropout(0.0)

    def forward(self, x, caches, cursor):
        y = x
        for norm, conv in zip(self.norms, self.convs, strict=True):
            y = self.dropout(F.silu(norm(y)))
            frames, caches[cursor[0]] = caches[cursor[0]], y[:, :, -2:].clone()
            y = conv(y, frames)
            cursor[0] += 1
        return y + x


class ChunkedDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.up = CachedBlock(2), nn.Conv2d(2, 2, 3, padding=1)

    def forward(self, video):
        caches = [None, None]
        chunks = [self.block(chunk, caches, [0]) for chunk in video.split(2, 2)]
        frames = torch.cat(chunks, 2).transpose(1, 2).flatten(0, 1)
        return self.up(F.interpolate(frames, scale_factor=(2.0, 2.0), mode="nearest-exact"))


class RepeatedFrameBlock(nn.Module):
    """Pads time by repeating the first frame, in the ways of HunyuanVideo and CogVideoX."""

    def __init__(self):
        super().__init__()
        self.norm, self.first = nn.GroupNorm(1, 2), nn.Conv3d(2, 2, 3)
        self.second = nn.Conv3d(2, 2, 3, padding=(0, 1, 1), padding_mode="reflect")

    def forward(self, x):
        y = self.first(F.pad(F.silu(self.norm(x)), (1, 1, 1, 1, 2, 0), mode="replicate"))
        y = F.silu(y / torch.sqrt(torch.mean(y**2, dim=1, keepdim=True) + 1e-6))
        y = torch.cat([y[:, :, :1]] * 2 + [y], dim=2)
        self.frames = y[:, :, -2:].clone()
        return self.second(y) + x, self.frames


class RandomGraph(nn.Module):
    """Random steps on images of one shape. Values are reused, viewed and overwritten, which must stop some fusions."""

    CHANNELS = 8

    def __init__(self, seed, length=14):
        super().__init__()
        rng, c = random.Random(seed), self.CHANNELS
        kinds = ["conv"] * 5 + ["norm"] * 3 + ["activation"] * 4 + ["add"] * 3 + ["prepare"] * 4 + ["other"] * 4
        self.steps = [
            (rng.choice(kinds), rng.randrange(840), rng.randrange(840), rng.random() < 0.8) for _ in range(length)
        ]
        self.kept = [rng.randrange(840) for _ in range(2)]
        self.filters = nn.ParameterList(torch.randn(c, 2 * c, 3, 3) / 8 for _ in range(2))
        self.bias, self.gain = nn.Parameter(torch.randn(c)), nn.Parameter(torch.randn(c, 1, 1))
        self.norms = nn.ModuleList([nn.BatchNorm2d(c), nn.GroupNorm(2, c), nn.InstanceNorm2d(c, affine=True)])

    def forward(self, x):
        values, prepared = [x, x * 2], []
        for kind, way, other, follows in self.steps:
            a, b = values[-1 if follows else way % len(values)], values[other % len(values)]
            if kind == "prepare":
                prepared.append(self.prepare(way, a, b))
            elif kind == "conv":
                source, stride, padding = prepared[-1] if prepared else (a, 1, 1)
                prepared = prepared[:-1] if follows else prepared
                w = self.filters[way % 2][:, : source.shape[1]]
                values.append(F.conv2d(source, w, self.bias if way % 3 else None, stride, padding))
            else:
                values.append(getattr(self, kind)(way, a, b))
        return [values[-1], *(values[index % len(values)] for index in self.kept)]

    def prepare(self, way, a, b):
        """A convolution's input, with the stride and padding that bring it back to the common shape."""
        mode = ("constant", "replicate", "reflect", "circular")[way // 7 % 4]
        match way % 7:
            case 0:
                return torch.cat([a, b], 1), 1, 1
            case 1:
                return torch.cat([b[:, :, :2], a], 2), 1, (0, 1)
            case 2:
                return F.pad(a, (2, 0, 1, 1), mode), 1, 0
            case 3:
                return F.pad(F.pad(torch.cat([a, b], -3), (0, 0, 0, 2), mode), (1, 1)), 1, 0
            case 4:
                return F.pad(F.pad(a, (1, 0, 0, 0), mode), (0, 1, 0, 0), "replicate"), 1, (1, 0)
            case 5:
                return F.pad(a, (1, 1, 1, 1), value=0.5), 1, 0
        return F.interpolate(a, scale_factor=2), 2, 1

    def norm(self, way, a, _):
        if way % 5 < 3:
            return self.norms[way % 5](a)
        return F.normalize(a) * 2 * self.gain if way % 5 == 3 else a * torch.rsqrt(a.square().mean(1, True) + 0.1)

    def activation(self, way, a, _):
        if way % 4 == 3:
            return F.gelu(a, approximate="tanh" if way % 8 == 3 else "none")
        return (F.relu, F.leaky_relu, F.silu)[way % 4](a, inplace=way % 3 == 0)

    def add(self, way, a, b):
        if len(a) == 1 and a is not b:  # PyTorch takes a view with another stride for that one sample as an overlap.
            return a + b if way % 2 else a.add_(b.clone())
        return a + b if way % 4 == 0 else b + a if way % 4 == 1 else a.add_(b) if way % 4 == 2 else b.add_(a)

    def other(self, way, a, b):
        if way % 4 == 0:
            b[:, :, 1:].mul_(0.5)
        elif way % 4 == 1:
            b[:, 0] = 1
        match way % 7:
            case 0:
                return a.view(len(a), -1).view(a.shape) if a.is_contiguous() else a.contiguous()
            case 1:
                return a.permute(0, 2, 3, 1).reshape(-1, self.CHANNELS).view(len(a), 4, 5, -1).movedim(-1, 1)
            case 2:
                return F.max_pool2d(a, 3, 1, 1)
            case 3:
                return a[:, :, :].clone() * 1
            case 4:
                return a.transpose(2, 3).contiguous().transpose(2, 3)
        return a.view_as(a) if way % 7 == 5 else F.dropout2d(a, 0.5, self.training)
