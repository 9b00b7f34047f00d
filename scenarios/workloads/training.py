"""What the training workloads share: the device, stopping on a signal, and the loop."""

from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Callable, Iterator
from types import FrameType

import torch
from torch import Tensor, nn


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device_id", type=int, default=0, help="an index into the visible GPUs")
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--cpu", action="store_true", help="train a tiny model on the CPU, as a test")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def open_device(args: argparse.Namespace) -> torch.device:
    """Never falls back to the CPU, which would pass a GPU that did no work."""
    torch.manual_seed(args.seed)
    if args.cpu:
        return torch.device("cpu")
    if torch.version.cuda is None:
        sys.exit(f"PyTorch {torch.__version__} has no CUDA. Install a CUDA build.")
    count = torch.cuda.device_count()
    if not 0 <= args.device_id < count:
        sys.exit(f"There is no GPU {args.device_id}: PyTorch sees {count}.")
    torch.cuda.set_device(args.device_id)
    return torch.device("cuda", args.device_id)


class Stop:
    """Notes TERM and INT, so that the work can end between two steps."""

    def __init__(self) -> None:
        self.requested = False
        signal.signal(signal.SIGTERM, self._request)
        signal.signal(signal.SIGINT, self._request)

    def _request(self, _number: int, _frame: FrameType | None) -> None:
        self.requested = True


def train(
    model: nn.Module,
    batch_loss: Callable[[], Tensor],
    device: torch.device,
    learning_rate: float,
    fp16: bool = False,
) -> Iterator[float]:
    """Trains for ever, and yields each step's loss when that step has finished.

    The next step is queued first, so the GPU has work while the host waits and prints.
    """
    on_gpu = device.type == "cuda"
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, fused=on_gpu)
    scaler = torch.GradScaler(device.type, init_scale=1024, enabled=fp16)

    def queue_step() -> Callable[[], float]:
        with torch.autocast(device.type, torch.float16, enabled=fp16):
            loss = batch_loss()
        optimizer.zero_grad()
        torch.autograd.backward(scaler.scale(loss))
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        return read_later(loss.detach())

    finishing = queue_step()
    while True:
        queued = queue_step()
        yield finishing()
        finishing = queued


def read_later(value: Tensor) -> Callable[[], float]:
    """Unlike `item`, the result waits only for the work that is queued so far."""
    if not value.is_cuda:
        return lambda: float(value)
    copy = torch.empty((), dtype=value.dtype, pin_memory=True)
    copy.copy_(value, non_blocking=True)
    copied = torch.cuda.current_stream().record_event()

    def read() -> float:
        copied.synchronize()
        return float(copy)

    return read
