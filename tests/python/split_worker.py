"""Runs each case of test_torch_split.py on several processes, and writes what became of it as JSON.

usage: split_worker.py FOLDER DEVICE PROCESSES
"""

import copy
import json
import random
import sys
import traceback
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F
from dynamic_network_architectures.architectures import unet as unets
from torch import nn
from torch.utils.checkpoint import checkpoint

import haloconv.torch
import workloads
from haloconv.torch import SplitAlongDepth
from torch_support import ROOT

sys.path.append(str(ROOT / "bench"))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def slab_of(whole, depth):
    """The planes that this rank holds, given how many."""
    depths = [None] * dist.get_world_size()
    dist.all_gather_object(depths, depth)
    assert sum(depths) == whole.shape[2]
    return whole.split(depths, 2)[dist.get_rank()]


def equals_unsplit(model, depths, device, channels=2, size=(4, 5)):
    model = model.to(device, torch.double)
    whole_model = copy.deepcopy(model)
    x = torch.randn(2, channels, sum(depths), *size, dtype=torch.double).to(device).requires_grad_()
    slab = slab_of(x.detach(), depths[dist.get_rank()]).clone().requires_grad_()
    expected = whole_model(x)
    weights = torch.randn(expected.shape, dtype=torch.double).to(device)
    (expected * weights).sum().backward()
    with haloconv.torch.enable(fallback=False, cpu=True):
        y = SplitAlongDepth(model)(slab)
        (y * slab_of(weights, y.shape[2])).sum().backward()
    torch.testing.assert_close(
        [y, slab.grad, [p.grad for p in model.parameters()], model.state_dict()],
        [
            slab_of(expected, y.shape[2]),
            slab_of(x.grad, slab.shape[2]),
            [p.grad for p in whole_model.parameters()],
            whole_model.state_dict(),
        ],
        rtol=1e-9,
        atol=1e-9,
    )


def uneven(unit=1):
    return [unit * depth for depth in (3, 1, 4)[-dist.get_world_size() :]]


def random_convolutions(device):
    draw, checked = random.Random(0), 0
    for _ in range(60):
        taps, stride, dilation = draw.randint(1, 4), draw.randint(1, 3), draw.randint(1, 2)
        options = {"stride": (stride, 1, 2), "dilation": (dilation, 1, 1), "groups": draw.randint(1, 2)}
        options["padding"] = (draw.randint(0, (taps - 1) * dilation + 1), 1, 0)
        if draw.random() < 0.5:
            model = nn.Conv3d(2, 4, (taps, 2, 3), **options)
        else:
            extra = draw.randrange(max(stride, dilation))
            model = nn.ConvTranspose3d(2, 4, (taps, 2, 3), output_padding=(extra, 0, 1), **options)
        depths = [draw.randint(1, 7) for _ in range(dist.get_world_size() - 1)] + [draw.randint(8, 10)]
        try:
            equals_unsplit(model, depths, device)
            checked += 1
        except haloconv.InvalidArgumentError as error:
            assert "leave a process no plane" in str(error)
    assert checked > 45


class Residual(nn.Sequential):
    def forward(self, x):
        return super().forward(x) + x


class ChannelRmsNorm(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(channels, 1, 1, 1))

    def forward(self, x):
        return nn.functional.normalize(x, dim=1) * x.shape[1] ** 0.5 * self.gain


def padding_modes(device):
    for mode in ("zeros", "replicate", "reflect", "circular"):
        for padding, taps in (((2, 1, 1), (5, 3, 3)), ("same", (4, 2, 3))):
            conv = nn.Conv3d(2, 2, taps, padding=padding, padding_mode=mode)
            equals_unsplit(Residual(conv), uneven(), device)
    causal = nn.Sequential(nn.ConstantPad3d((1, 1, 0, 0, 2, 0), 0.5), nn.Conv3d(2, 2, (3, 1, 3)))
    equals_unsplit(Residual(causal), uneven(), device)


def normalisations(device):
    for training in (True, False):
        norms = [nn.BatchNorm3d(4), nn.InstanceNorm3d(4, affine=True, track_running_stats=True), nn.GroupNorm(2, 4)]
        for norm in (*norms, nn.InstanceNorm3d(4), ChannelRmsNorm(4)):
            for parameter in norm.parameters():
                nn.init.normal_(parameter)
            equals_unsplit(nn.Sequential(nn.Conv3d(2, 4, 1), nn.PReLU(), norm).train(training), uneven(), device)


def resampling(device):
    pools = nn.MaxPool3d(2), nn.MaxPool3d(3, 2, 1), nn.AvgPool3d(3, 1, 1)
    for module in (*pools, nn.Upsample(scale_factor=2), nn.Upsample(scale_factor=(3, 1, 2), mode="trilinear")):
        equals_unsplit(module, uneven(2), device)


def whole_networks(device):
    depthwise = nn.Sequential(
        nn.Conv3d(1, 2, 1),
        nn.Conv3d(2, 2, 5, 2, 2, groups=2),
        nn.GroupNorm(2, 2),
        nn.GELU(),
        nn.ConvTranspose3d(2, 2, 5, 2, 2, 1, groups=2),
        nn.Conv3d(2, 1, 1),
    )
    unet = nn.Sequential(workloads.nnunet((2, 4, 8))(unets), Function(lambda scores: scores[0]))
    for network in (unet, Residual(depthwise)):
        equals_unsplit(network, uneven(4), device, 1, (8, 8))


def only_borders_travel(device):
    sent, send = [], dist.batch_isend_irecv

    def record(transfers):
        sent.extend(transfer.tensor.shape[2] for transfer in transfers if transfer.op is dist.isend)
        return send(transfers)

    with mock.patch.object(dist, "batch_isend_irecv", record):
        equals_unsplit(nn.Sequential(nn.Conv3d(2, 2, 3, padding=1), nn.Conv3d(2, 2, 1)), uneven(5), device)
    neighbours = 1 if dist.get_rank() in (0, dist.get_world_size() - 1) else 2
    assert sent == [1] * 2 * neighbours


def refusals(device):
    x, rank = torch.ones(1, 2, 2, 2, 2, device=device, requires_grad=True), dist.get_rank()
    cases = [
        (lambda x: x - x.mean((2, 3, 4), keepdim=True), x, "mean is not supported"),
        (lambda x: x.flip(2), x, "flip is not supported"),
        (lambda x: x.transpose(2, 3), x, "transpose is not supported"),
        (lambda x: x.softmax(-3), x, "softmax is not supported"),
        (lambda x: torch.cat([x, x], dim=2), x, "cat is not supported"),
        (lambda x: x[:, :, :1], x, "getitem is not supported"),
        (lambda x: x + torch.ones(x.shape, device=device), x, "varies along depth"),
        (lambda x: F.interpolate(x, size=4), x, "interpolate with a size"),
        (lambda x: checkpoint(F.relu, x, use_reentrant=True), x, "checkpointing"),
        (lambda x: checkpoint(F.relu, x, use_reentrant=False), x, "checkpointing"),
        (nn.AdaptiveAvgPool3d(2), x, "adaptive_avg_pool3d is not supported"),
        (nn.Dropout3d(), x, "dropout3d is not supported"),
        (nn.Conv3d(2, 2, 1, 8).to(device), x, "leave a process no plane"),
        (F.relu, x[..., : 1 + (rank == 0)], "may differ only in depth"),
        (F.relu, x[0], "no argument is a slab"),
    ]
    for function, slab, message in cases:
        try:
            SplitAlongDepth(Function(function))(slab)
        except haloconv.InvalidArgumentError as error:
            assert message in str(error), error
        else:
            raise AssertionError(f"not refused: {message}")


CASES = (random_convolutions, padding_modes, normalisations, resampling, whole_networks, only_borders_travel, refusals)


def work(rank, folder, device, processes):
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=processes)
    outcomes = {}
    try:
        for case in CASES:
            case(device)
            outcomes[case.__name__] = "passed"
    except Exception:
        outcomes[case.__name__] = traceback.format_exc()
    Path(folder, f"{rank}.json").write_text(json.dumps(outcomes))
    dist.destroy_process_group()


if __name__ == "__main__":
    folder, device, processes = *sys.argv[1:3], int(sys.argv[3])
    torch.multiprocessing.start_processes(work, (folder, device, processes), processes, start_method="fork")
