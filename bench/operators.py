"""Check and time the norms and copies that `enable` takes, beside PyTorch's and a plain copy, in both layouts.

"Rate" is the bytes that an operator must move, over its time, as a share of what a plain copy reaches. A norm over
pixels reads its input twice, and in the backward pass its gradient too. The exit status is 1 if a result is wrong.
"""

import argparse
import fnmatch
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import checkout  # noqa: F401
import haloconv.torch
from haloconv.torch._calls import Call, Recorder
from haloconv.torch._report import table
from haloconv.torch._switch import Settings, switch
from haloconv.torch._timing import Timer

ERROR_LIMITS = {torch.half: 2**-9, torch.bfloat16: 2**-6, torch.float: 2**-15}
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


class Case(NamedTuple):
    name: str
    run: Callable[[Tensor, Tensor], Tensor]  # Of x, and a value for each channel.
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.half


def batch_norm(x: Tensor, w: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, w, w, training=True)


def group_norm(groups: int) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, w: F.group_norm(x, groups, w.to(x.dtype), w.to(x.dtype))


def layer_norm(x: Tensor, w: Tensor) -> Tensor:
    return F.layer_norm(x.movedim(1, -1), w.shape, w.to(x.dtype), w.to(x.dtype))


def rms_norm(x: Tensor, w: Tensor) -> Tensor:
    return F.rms_norm(x.movedim(1, -1), w.shape, w.to(x.dtype))


def pad(mode: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, _: F.pad(x, (1, 1, 1, 1, 2, 0), mode)


def upsample(mode: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, _: F.interpolate(x, scale_factor=2, mode=mode)


def fused(kind: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, w: haloconv.torch.norm(x, kind, w, w, activation="silu")


def other_layout(x: Tensor, _: Tensor) -> Tensor:
    return x.contiguous(memory_format=FORMATS[x.dim()] if x.is_contiguous() else torch.contiguous_format)


VIDEO = (1, 128, 8, 256, 256)
ROWS = [(2, 48, 48, 48, 48), (128, 96, 56, 56), (128, 384, 14, 14), (64, 1024, 14, 14)]
CASES = [
    Case("instance norm", lambda x, w: F.instance_norm(x, weight=w, bias=w), (2, 32, 128, 128, 128)),
    Case("instance norm", lambda x, w: F.instance_norm(x, weight=w, bias=w), (2, 256, 16, 16, 16)),
    Case("group norm", group_norm(32), VIDEO, torch.bfloat16),
    Case("group norm", group_norm(8), (1, 16, 160, 160, 128), torch.float),
    Case("group norm", group_norm(32), (16, 640, 32, 32)),
    Case("batch norm", batch_norm, (128, 256, 56, 56)),
    Case("batch norm", batch_norm, (128, 512, 28, 28)),
    Case("batch norm", batch_norm, (128, 1024, 14, 14)),
    Case("batch norm", batch_norm, (128, 256, 14, 14)),
    Case("batch norm", batch_norm, (128, 2048, 7, 7)),
    Case("batch norm", batch_norm, (128, 512, 7, 7)),
    Case("batch norm", batch_norm, (128, 512, 28, 28), torch.bfloat16),
    Case("batch norm", batch_norm, (128, 256, 14, 14), torch.bfloat16),
    Case("group norm", group_norm(32), (16, 1280, 8, 8)),
    Case("group norm", group_norm(32), (128, 512, 7, 7), torch.float),
    *(Case("layer norm", layer_norm, shape, dtype) for shape in ROWS for dtype in (torch.half, torch.float)),
    *(Case("rms norm", rms_norm, shape, torch.bfloat16) for shape in ROWS[1::2]),
    Case("rms norm", rms_norm, (128, 1024, 14, 14), torch.bfloat16),
    Case("join", lambda x, _: torch.cat([x, x], 1), VIDEO),
    Case("fused instance norm", fused("instance"), (2, 32, 128, 128, 128)),
    Case("fused l2 norm", fused("l2"), (1, 96, 4, 480, 832), torch.bfloat16),
    *(Case(f"{mode} pad", pad(mode), VIDEO) for mode in ("constant", "replicate", "reflect", "circular")),
    Case("nearest", upsample("nearest"), (1, 256, 4, 128, 128)),
    Case("bilinear", upsample("bilinear"), (16, 128, 128, 128)),
    Case("trilinear", upsample("trilinear"), (1, 16, 80, 80, 64), torch.float),
    Case("max pool", lambda x, _: F.max_pool2d(x, 3, 2, 1), (128, 64, 112, 112)),
    Case("max pool", lambda x, _: F.max_pool3d(x, 2), (2, 32, 128, 128, 128)),
    Case("max pool", lambda x, _: F.max_pool2d(x, 2), (32, 128, 112, 112), torch.float),
    Case("max pool", lambda x, _: F.max_pool2d(x, 3, 2), (64, 64, 147, 147)),
    Case("average pool", lambda x, _: F.avg_pool3d(x, 2), (2, 32, 128, 128, 128)),
    Case("average pool", lambda x, _: F.avg_pool2d(x, 2), (128, 256, 56, 56)),
    Case("average pool", lambda x, _: F.avg_pool2d(x, 3, 1, 1), (128, 288, 35, 35)),
    Case("change of layout", other_layout, VIDEO),
    Case("slice", lambda x, _: x[:, :, 1:, 1:].clone(), VIDEO),
    Case("cast", lambda x, _: x.float(), VIDEO),
    Case("cast", lambda x, _: x.half(), VIDEO, torch.float),
    Case("channel product", lambda x, w: x * w.to(x.dtype).view(-1, 1, 1, 1), VIDEO),
    Case("pixel quotient", lambda x, _: x / x[:, :1].detach().abs().add(1), VIDEO, torch.float),
]


def both_passes(case: Case, x: Tensor, w: Tensor, gradient: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    leaves = [each.detach().requires_grad_() for each in (x, w)]
    y = case.run(*leaves)
    gradient = torch.randn_like(y).to(case.dtype) if gradient is None else gradient
    return y.detach(), torch.autograd.grad(y, leaves, gradient.to(y.dtype), allow_unused=True)[0], gradient


def bytes_moved(case: Case, call: Call) -> int:
    results = call.run()
    written = next(each for each in ([results] if isinstance(results, Tensor) else results) if each is not None)
    read = next((each for each in call.arguments if isinstance(each, Tensor)), written)
    is_backward = "backward" in call.operator.name()
    is_one_pass = any(kind in case.name for kind in ("l2", "layer", "rms"))
    reads = (1 + is_backward) * (1 if is_one_pass else 2) if "norm" in call.operator.name() else 1
    indices = 8 * min(read.numel(), written.numel()) * ("max_pool" in call.operator.name())
    return int(reads * read.nbytes + written.nbytes + indices)


def measure(case: Case, layout: str, device: str, timer: Timer) -> Iterator[list[str]]:
    x = torch.randn(case.shape, device=device, dtype=case.dtype)
    x = x.to(memory_format=FORMATS[x.dim()]) if layout == "last" else x
    w = torch.rand(case.shape[1], device=device) + 0.5
    settings = Settings(cpu=True, everything=device == "cpu")
    with switch(settings), Recorder([""]) as recorder:
        *results, gradient = both_passes(case, x, w)
    # With channels last, PyTorch 2.11's gradient of a padded average pool is wrong.
    expected = both_passes(case, x.double().contiguous(), w.double(), gradient)
    error = max(float((got - wanted).norm() / wanted.norm()) for got, wanted in zip(results, expected, strict=False))
    verdict = f"{error:.1e}" + ("" if error <= ERROR_LIMITS[min(case.dtype, results[0].dtype, key=bits)] else " WRONG")
    plain = torch.empty(max(x.numel(), results[0].numel()), device=device, dtype=case.dtype)
    full_rate = 2 * plain.nbytes / timer(plain.clone).microseconds
    title = [case.name, "x".join(map(str, case.shape)), layout, verdict]
    calls = [call.with_tensors(Tensor.detach) for call in recorder.calls.values()]
    for call in calls:
        with switch(settings):
            ours = timer(call.run).microseconds
        theirs, rate = timer(call.run).microseconds, bytes_moved(case, call) / ours / full_rate
        yield [*title, call.operator.name(), f"{ours:.0f}", f"{theirs:.0f}", f"{rate:.0%}"]
    if not calls:
        yield [*title, "", "", "", ""]


def bits(dtype: torch.dtype) -> int:
    return dtype.itemsize


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--name", default="*", help="cases to run; * matches anything")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    timer = Timer(torch.device(options.device))
    rows = [["case", "shape", "layout", "error", "operator", "us", "PyTorch's", "rate"]]
    for case in (case for case in CASES if fnmatch.fnmatchcase(case.name, options.name)):
        if options.device == "cpu" and case.run is rms_norm:
            continue  # There PyTorch composes it of other operators.
        if options.device == "cpu":
            case = case._replace(shape=(2, 32, *[4] * (len(case.shape) - 2)), dtype=torch.float)
        for layout in (
            ("last",) if case.run in (layer_norm, rms_norm) and options.device == "cuda" else ("first", "last")
        ):
            rows += measure(case, layout, options.device, timer)
    print(table(rows))
    return int(any("WRONG" in row[3] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
