"""Trains a small diffusion model on generated images, and samples from it now and then.

Prints `step N loss=X samples_per_s=Y` a few times a second, with a smoothed loss.
Runs until TERM or INT, or for --steps. Needs PyTorch 2.3 or later, and training.py.
"""

from __future__ import annotations

import argparse
import itertools
import math
import sys
import time

import torch
import training
from torch import Tensor, nn
from torch.nn import functional

TIMESTEPS = 200
SAMPLER_STRIDE = {"ddim": 10, "ddpm": 1}
TIME_FEATURES = 128
PRINT_SECONDS = 0.25


class Block(nn.Module):
    """A residual block that is told the noise level."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = convolution(width, width), convolution(width, width)
        self.level = nn.Linear(TIME_FEATURES, width)

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x) + self.level(level)[..., None, None])
        return x + change


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.GroupNorm(8, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, stride, 1))


class UNet(nn.Module):
    """Predicts the noise in an image, at three resolutions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width, 2 * width]
        self.level = nn.Embedding(TIMESTEPS, TIME_FEATURES)
        self.enter = nn.Conv2d(3, width, 3, padding=1)
        self.encode = nn.ModuleList(Block(w) for w in widths)
        self.shrink = nn.ModuleList(convolution(w, 2 * w, stride=2) for w in widths)
        self.middle = Block(4 * width)
        self.narrow = nn.ModuleList(convolution(2 * w, w) for w in reversed(widths))
        self.decode = nn.ModuleList(Block(w) for w in reversed(widths))
        self.leave = convolution(width, 3)
        # Predicting no noise at first starts the loss at 1, whatever the seed.
        for parameter in self.leave[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor, timesteps: Tensor) -> Tensor:
        level = self.level(timesteps)
        x = self.enter(images)
        skipped = []
        for depth, encode in enumerate(self.encode):
            skipped.append(encode(x, level))
            x = self.shrink[depth](skipped[-1])
        x = self.middle(x, level)
        for height, decode in enumerate(self.decode):
            x = functional.interpolate(self.narrow[height](x), scale_factor=2.0)
            x = decode(x + skipped.pop(), level)
        noise: Tensor = self.leave(x)
        return noise


def signal_share(timestep: int) -> float:
    """The cosine schedule: how much of the variance is image. At -1 it all is."""
    return math.cos((timestep + 1) / (TIMESTEPS + 1) * math.pi / 2) ** 2


class Diffusion:
    """The model with its data. All of it is made on the device, so no loader limits it."""

    def __init__(self, device: torch.device, width: int, batch: int, side: int) -> None:
        self.device, self.batch, self.side = device, batch, side
        self.model = UNet(width).to(device)
        shares = [signal_share(timestep) for timestep in range(TIMESTEPS)]
        self.shares = torch.tensor(shares, device=device)

    def noise(self, side: int) -> Tensor:
        return torch.randn(self.batch, 3, side, side, device=self.device)

    def images(self) -> Tensor:
        """Smooth patches of colour."""
        patches = functional.interpolate(self.noise(4), self.side, mode="bilinear")
        return torch.tanh(2 * patches)

    def batch_loss(self) -> Tensor:
        timesteps = torch.randint(TIMESTEPS, (self.batch,), device=self.device)
        share = self.shares[timesteps].view(-1, 1, 1, 1)
        noise = self.noise(self.side)
        noisy = share.sqrt() * self.images() + (1 - share).sqrt() * noise
        return functional.mse_loss(self.model(noisy, timesteps), noise)

    @torch.no_grad()
    def sample(self, sampler: str, stop: training.Stop) -> Tensor | None:
        """DDPM visits every timestep and adds fresh noise. DDIM strides and adds none."""
        stride = SAMPLER_STRIDE[sampler]
        x = self.noise(self.side)
        for timestep in range(TIMESTEPS - 1, -1, -stride):
            if stop.requested:
                return None
            share, next_share = signal_share(timestep), signal_share(timestep - stride)
            timesteps = torch.full((self.batch,), timestep, device=self.device)
            noise = self.model(x, timesteps)
            image = ((x - (1 - share) ** 0.5 * noise) / share**0.5).clamp(-1, 1)
            noise = (x - share**0.5 * image) / (1 - share) ** 0.5
            fresh = (1 - share / next_share) / (1 - share) if sampler == "ddpm" else 0.0
            noise = (1 - fresh) ** 0.5 * noise + fresh**0.5 * self.noise(self.side)
            x = next_share**0.5 * image + (1 - next_share) ** 0.5 * noise
        return x


def show_samples(diffusion: Diffusion, sampler: str, stop: training.Stop) -> None:
    images = diffusion.sample(sampler, stop)
    if images is None:
        return
    spread = float(images.std())
    if not math.isfinite(spread):
        sys.exit(f"The {sampler} sampler made images that are not finite.")
    print(f"sampled {len(images)} images with {sampler}, spread {spread:.3f}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exp_name", default="diffusion", help="a name for the log")
    parser.add_argument("--sampling_type", choices=SAMPLER_STRIDE, default="ddim")
    parser.add_argument("--steps", type=training.positive, help="end after this many")
    training.add_common_arguments(parser)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    stop = training.Stop()
    device = training.open_device(args)
    # On a GPU, a step must take much longer to run than to queue, or the GPU idles.
    width, batch, side = (16, 8, 8) if args.cpu else (128, 96, 64)
    diffusion = Diffusion(device, width, batch, side)
    print(f"training {args.exp_name} on {device} with seed {args.seed}", flush=True)

    # With either sampler, this leaves most of the time to training.
    sample_every = 5 * TIMESTEPS // SAMPLER_STRIDE[args.sampling_type]
    losses = training.train(diffusion.model, diffusion.batch_loss, device, 3e-4)
    smoothed = 0.0
    printed_step, printed_at = 0, time.monotonic()
    for step, loss in enumerate(itertools.islice(losses, args.steps), start=1):
        smoothed += (loss - smoothed) * max(0.1, 1 / step)
        sampling = step == args.steps or step % sample_every == 0
        stopping = stop.requested
        now = time.monotonic()
        due = step == 1 or sampling or stopping or now - printed_at >= PRINT_SECONDS
        if due and step > printed_step:
            rate = (step - printed_step) * batch / (now - printed_at)
            print(f"step {step} loss={smoothed:.5f} samples_per_s={rate:.1f}", flush=True)
            printed_step, printed_at = step, now
        if stopping:
            break
        if sampling:
            show_samples(diffusion, args.sampling_type, stop)
            # The next step was queued before the sampler, so it is over and is not timed.
            printed_step, printed_at = step + 1, time.monotonic()
    print(f"finished {args.exp_name}", flush=True)


if __name__ == "__main__":
    main()
