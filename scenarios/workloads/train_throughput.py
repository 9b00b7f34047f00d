"""Measures how many samples a second a ResNet-18 trains on, at one precision.

fp32 is full single precision, with TF32 off. fp16 is mixed precision with loss scaling.
Prints `step 1 loss=X`, warms up, then prints `step N loss=X samples_per_s=Y` each second.
Needs PyTorch 2.3 or later, and training.py.
"""

from __future__ import annotations

import argparse
import time

import torch
import training
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 100
WARMUP_STEPS = 10
PRINT_SECONDS = 1.0


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
    )


class Block(nn.Module):
    """A residual block. One that doubles the width halves the image."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.change = nn.Sequential(
            convolution(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            convolution(outputs, outputs, 3),
        )
        self.bypass = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.change(x) + self.bypass(x), inplace=True)


def resnet(width: int) -> nn.Module:
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    return nn.Sequential(
        convolution(3, width, 3),
        nn.ReLU(inplace=True),
        *map(Block, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], CLASSES),
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["fp32", "fp16"], required=True)
    parser.add_argument("--batch", type=training.positive, required=True)
    parser.add_argument("--seconds", type=float, default=20, help="not counting warm-up")
    training.add_common_arguments(parser)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    stop = training.Stop()
    device = training.open_device(args)
    fp16 = args.precision == "fp16"
    torch.backends.cudnn.allow_tf32 = False
    width, side = (8, 16) if args.cpu else (64, 32)
    # Each precision gets the layout that its kernels want: tensor cores read channels last.
    layout = torch.channels_last if fp16 else torch.contiguous_format
    model = resnet(width).to(device, memory_format=layout)  # type: ignore[call-overload]
    classes = torch.randn(CLASSES, 3, side, side, device=device)

    def batch_loss() -> Tensor:
        """An image is its class's pattern under fresh noise."""
        labels = torch.randint(CLASSES, (args.batch,), device=device)
        images = classes[labels]
        images = (images + torch.randn_like(images)).contiguous(memory_format=layout)
        # Smoothing keeps the gradients from fading to zeros, which are easy work.
        return functional.cross_entropy(model(images), labels, label_smoothing=0.1)

    losses = training.train(model, batch_loss, device, 1e-3, fp16)
    started = printed_at = time.monotonic()
    printed_step = 0
    for step, loss in enumerate(losses, start=1):
        now = time.monotonic()
        if step == 1:
            print(f"step 1 loss={loss:.5f}", flush=True)
        if step <= WARMUP_STEPS:
            started, printed_at, printed_step = now, now, step
        elif now - printed_at >= min(PRINT_SECONDS, args.seconds):
            rate = (step - printed_step) * args.batch / (now - printed_at)
            print(f"step {step} loss={loss:.5f} samples_per_s={rate:.1f}", flush=True)
            printed_at, printed_step = now, step
            if now - started >= args.seconds:
                break
        if stop.requested:
            break


if __name__ == "__main__":
    main()
