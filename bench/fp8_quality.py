"""How far a published autoencoder's pictures move when it decodes in fp8, against float32."""

import argparse
import math

import diffusers
import numpy as np
import torch
from PIL import Image

import checkout  # noqa: F401
import haloconv.torch


def psnr(picture: torch.Tensor, truth: torch.Tensor) -> float:
    """Of values from -1 to 1."""
    return 10 * math.log10(4 / float((picture.clamp(-1, 1) - truth.clamp(-1, 1)).square().mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--model", default="stabilityai/sd-vae-ft-mse", help="a name on the hub, or a folder")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--device", default="cpu")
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
            with haloconv.torch.enable("fp8", cpu=True):
                narrow = vae.decode(latents).sample
        print(f"{path}, {psnr(narrow, wide):.1f}, {psnr(wide, original):.2f}, {psnr(narrow, original):.2f}")


if __name__ == "__main__":
    main()
