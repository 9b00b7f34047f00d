#!/usr/bin/env python3
"""Sustained, unchecked NumPy matrix products: the baseline for `matmul` on the CPU.

Usage: numpy_matmul.py fp32|fp64 SIZE SECONDS. Prints the GFLOPS of the second half of the run.
"""

import sys
import time

import numpy as np


def main() -> None:
    dtype, size, seconds = {"fp32": np.float32, "fp64": np.float64}[sys.argv[1]], int(sys.argv[2]), float(sys.argv[3])
    a, b, out = np.random.default_rng(1).standard_normal((3, size, size)).astype(dtype)
    ends = [time.perf_counter()]
    while len(ends) < 3 or ends[-1] < ends[0] + seconds:
        np.matmul(a, b, out=out)
        ends.append(time.perf_counter())
    measured = ends[len(ends) // 2 :]
    print(2 * size**3 * (len(measured) - 1) / (measured[-1] - measured[0]) / 1e9)


if __name__ == "__main__":
    main()
