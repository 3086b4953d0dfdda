"""How far a published autoencoder's pictures move when it decodes in fp8, against float32.

With --match, the CPU back end repeats each norm and convolution in fp8 from the same operands, and is compared.
"""

import argparse
import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import diffusers
import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_map_only

import checkout  # noqa: F401
import haloconv.torch
from haloconv.torch import _fp8

MOST_DIFFERENCE = 0.01  # Relative. Rounding to fp8 moves a layer's result by four times as much.


def psnr(picture: torch.Tensor, truth: torch.Tensor) -> float:
    """Of values from -1 to 1."""
    return 10 * math.log10(4 / float((picture.clamp(-1, 1) - truth.clamp(-1, 1)).square().mean()))


@contextlib.contextmanager
def matched_on_cpu(name: str) -> Iterator[None]:
    """Prints the relative difference of each call of that operator."""
    operator = getattr(_fp8, name)
    differences = []

    def call(*arguments: Any) -> Any:
        results = operator(*arguments)
        on_cpu = operator(*tree_map_only(torch.Tensor, torch.Tensor.cpu, arguments))[0].float()
        differences.append((results[0].cpu().float() - on_cpu).norm() / on_cpu.norm())
        print(f"  {name.strip('_')} {tuple(on_cpu.shape)}: {differences[-1]:.1e}")
        return results

    with mock.patch.object(_fp8, name, call):
        yield
    if not differences:
        sys.exit("no layer ran in fp8, as on a GPU only large ones gain by it: raise --size")
    if not all(difference <= MOST_DIFFERENCE for difference in differences):
        sys.exit(f"{name.strip('_')} differs from the CPU back end by over {MOST_DIFFERENCE}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--model", default="stabilityai/sd-vae-ft-mse", help="a name on the hub, or a folder")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--match", action="store_true")
    arguments = parser.parse_args()
    vae = diffusers.AutoencoderKL.from_pretrained(arguments.model).eval().to(arguments.device)
    haloconv.torch.fuse(vae.decoder, verbose=False)
    print("picture, PSNR against f32, and against the original in f32 and in fp8")
    for path in arguments.pictures:
        pixels = np.array(Image.open(path).convert("RGB").resize((arguments.size,) * 2))
        original = torch.from_numpy(pixels).permute(2, 0, 1)[None].to(arguments.device) / 127.5 - 1
        with torch.no_grad():
            latents = vae.encode(original).latent_dist.mean
            wide = vae.decode(latents).sample
            with haloconv.torch.enable("fp8", cpu=True), contextlib.ExitStack() as stack:
                for name in ("_norm_e4m3", "_conv_e4m3") if arguments.match else ():
                    stack.enter_context(matched_on_cpu(name))
                narrow = vae.decode(latents).sample
        print(f"{path}, {psnr(narrow, wide):.1f}, {psnr(wide, original):.2f}, {psnr(narrow, original):.2f}")


if __name__ == "__main__":
    main()
