#!/usr/bin/env python3
"""Measures the release binary, through its command line, beside its baselines, and prints the tables.

cargo build --release && python3 benches/run.py [ROW...]

The GPU rows need a GPU, PyTorch, nvidia-ml-py and nvcc, and the CPU row needs NumPy. A row whose
needs are missing says so. Every figure is a median of interleaved runs, after a warm-up.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import gpu_rows
import host_rows
from harness import ROOT, Bench, Line, Unavailable

TABLES = {"gpu": gpu_rows.ROWS, "host": host_rows.ROWS}


def main() -> int:
    names = [name for table, rows in TABLES.items() for name in (table, *rows)]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {' '.join(names)}")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/runplan")
    parser.add_argument("--rounds", type=int, default=3, help="interleaved runs of each side")
    parser.add_argument("--seconds", type=float, default=2.5, help="of each burn, of which the second half counts")
    parser.add_argument("--gpu-burn", type=Path, help="a gpu_burn binary, with its compare kernel beside it")
    parser.add_argument("--nvbandwidth", type=Path, help="an nvbandwidth binary")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(names):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if not options.binary.is_file():
        parser.error(f"{options.binary} is not there: run `cargo build --release`")

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:
        bench = Bench(options, Path(scratch), cleanup)
        for table, rows in TABLES.items():
            chosen = [name for name in rows if not options.rows or {name, table} & set(options.rows)]
            if chosen:
                print(f"\nOn {bench.describe(table)}\n\n{Line.HEADER}", flush=True)
            for name in chosen:
                began = time.monotonic()
                try:
                    for line in rows[name](bench):
                        print(line, flush=True)
                except Unavailable as why:
                    print(f"| {name} | not measured: {why} | | | | |", flush=True)
                print(f"({name} took {time.monotonic() - began:.0f} s)", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
