#!/usr/bin/env python3
"""Sustained, unchecked PyTorch matrix products: the baseline for the `matmul` step.

Prints one JSON object a line. Only the second half of each run counts, because a GPU runs faster until
it meets its power limit. With --serve it reads `DTYPE MxNxK SECONDS` lines from standard input instead,
so that one process can take turns with other programs.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable

import pynvml
import torch

DTYPES = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8": torch.float8_e4m3fn,
    "int8": torch.int8,
}
BATCH_SECONDS = 0.1


def operand(dtype: str, rows: int, k: int) -> torch.Tensor:
    """Normal values, or every 8-bit integer: easier data draws less power and flatters the figure."""
    if dtype == "int8":
        return torch.randint(-128, 128, (rows, k), device="cuda", dtype=torch.int8)
    drawn_as = torch.float64 if dtype == "fp64" else torch.float32
    return torch.randn(rows, k, device="cuda", dtype=drawn_as).to(DTYPES[dtype])


def product(dtype: str, m: int, n: int, k: int) -> Callable[[], object]:
    torch.backends.cuda.matmul.allow_tf32 = dtype == "tf32"
    a, b = operand(dtype, m, k), operand(dtype, n, k).t()
    if dtype == "fp8":
        one = torch.ones((), device="cuda")
        return lambda: torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16)
    if dtype == "int8":
        return lambda: torch._int_mm(a, b)
    out = torch.empty(m, n, device="cuda", dtype=DTYPES[dtype])
    return lambda: torch.mm(a, b, out=out)


def sustained(call: Callable[[], object], flop: int, seconds: float) -> dict[str, float]:
    gpu = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
    call()
    torch.cuda.synchronize()
    rates: list[float] = []
    watts: list[float] = []
    count = 2
    end = time.perf_counter() + seconds
    while not rates or time.perf_counter() < end:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        start.record()
        for _ in range(count):
            call()
        stop.record()
        watts.append(pynvml.nvmlDeviceGetPowerUsage(gpu) / 1e3)
        stop.synchronize()
        each = start.elapsed_time(stop) / 1e3 / count
        rates.append(flop / each / 1e12)
        count = max(1, round(BATCH_SECONDS / each))
    half = len(rates) // 2
    return {
        "tflops": round(statistics.harmonic_mean(rates[half:]), 1),
        "power_w": round(statistics.mean(watts[half:])),
    }


def measure(dtype: str, shape: str, seconds: float) -> None:
    m, n, k = map(int, shape.split("x") if "x" in shape else [shape] * 3)
    result = sustained(product(dtype, m, n, k), 2 * m * n * k, seconds)
    torch.cuda.empty_cache()
    print(json.dumps({"dtype": dtype, "shape": shape, **result}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtypes", nargs="*", default=list(DTYPES))
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--shape", default="8192x8192x8192")
    parser.add_argument("--serve", action="store_true")
    arguments = parser.parse_args()
    pynvml.nvmlInit()
    if arguments.serve:
        for line in sys.stdin:
            dtype, shape, seconds = line.split()
            measure(dtype, shape, float(seconds))
    else:
        for dtype in arguments.dtypes:
            measure(dtype, arguments.shape, arguments.seconds)


if __name__ == "__main__":
    main()
