"""The rows that need a GPU. All of them use the first one."""

import json
import os
import re
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from functools import cache, partial

from harness import ROOT, Bench, Figures, Line, Row, Unavailable, timed

DTYPES = [("fp64", "8192", 0.97), ("fp32", "4096", 0.97), ("tf32", "8192", 0.97), ("fp16", "8192", 0.97)]
DTYPES += [("fp8", "8192", 0.95), ("int8", "8192", 0.95)]
UNTUNED = [("bf16", "12288x5120x7168", 0.97), ("fp16", "6000x10000x9000", 0.97)]


@cache
def first_gpu() -> dict[str, str]:
    """An environment in which CUDA sees only the GPU that runplan calls gpu0."""
    uuid = timed(["nvidia-smi", "--id=0", "--query-gpu=uuid", "--format=csv,noheader"]).output.strip()
    return {**os.environ, "CUDA_VISIBLE_DEVICES": uuid}


def burn(bench: Bench, dtype: str, size: str | None) -> Figures:
    half = f"{round(500 * bench.options.seconds)}ms"
    shape = {"size": size} if size else {}
    return bench.on_gpu({"matmul": {"dtype": dtype, "duration": half, **shape}, "warmup": half, "interval": "100ms"})


def pytorch(bench: Bench, dtype: str, size: str) -> Figures:
    server = bench.server("torch", [sys.executable, ROOT / "benches/baselines/torch_matmul.py", "--serve"], first_gpu())
    assert server.stdin and server.stdout
    if server.poll() is None:
        print(dtype, size, bench.options.seconds, file=server.stdin, flush=True)
    if not (answer := server.stdout.readline()):
        raise Unavailable("needs PyTorch and nvidia-ml-py")
    return {"tflops": json.loads(answer)["tflops"]}


def bf16(bench: Bench) -> Iterator[Line]:
    sides = (
        partial(pytorch, bench, "bf16", "8192"),
        partial(burn, bench, "bf16", "8192"),
        partial(burn, bench, "bf16", None),
    )
    unchecked, cube, default = bench.interleave(*sides)
    yield Line(
        "Verified bf16 8192³, against unchecked PyTorch", "TFLOPS", cube["tflops.mean"], unchecked["tflops"], 0.985
    )
    yield Line("Its power, of the limit", "%", cube["power_pct.mean"], at_least=97)
    yield Line(
        "Verified bf16 at the default size, against PyTorch at 8192³",
        "TFLOPS",
        default["tflops.mean"],
        unchecked["tflops"],
        1.03,
    )
    yield Line("Its power, of the limit", "%", default["power_pct.mean"], at_least=97)


def against_pytorch(cases: list[tuple[str, str, float]], bench: Bench) -> Iterator[Line]:
    for dtype, size, target in cases:
        # Each burn's first half is its warm-up.
        unchecked, ours = bench.interleave(
            partial(pytorch, bench, dtype, size), partial(burn, bench, dtype, size), warm=False
        )
        shape = size if "x" in size else f"{size}³"
        yield Line(
            f"Verified {dtype} {shape}, against unchecked PyTorch",
            "TFLOPS",
            ours["tflops.mean"],
            unchecked["tflops"],
            target,
        )


def gpu_burn(bench: Bench) -> Iterator[Line]:
    if not bench.options.gpu_burn:
        raise Unavailable("needs --gpu-burn PATH")
    program, targets = bench.options.gpu_burn.resolve(), {"tf32": 1, "bf16": 2, "fp8": 3}

    def theirs() -> Figures:
        # With little memory it reports often, and its last reports are of a card at its power limit.
        words = [program, "-tc", "-m", "20%", "-stts", "1", str(round(bench.options.seconds + 3.5))]
        rates = [
            float(rate) for rate in re.findall(r"\((\d+) Gflop/s\)", timed(words, program.parent, first_gpu()).output)
        ]
        rates = [rate for rate in rates if rate > 0]
        return {"tflops": statistics.median(rates[len(rates) // 2 :]) / 1000}

    peer, *ours = bench.interleave(theirs, *(partial(burn, bench, dtype, None) for dtype in targets), warm=False)
    for (dtype, target), figures in zip(targets.items(), ours, strict=True):
        yield Line(
            f"Verified {dtype} at the default size, against `gpu-burn -tc`",
            "TFLOPS",
            figures["tflops.mean"],
            peer["tflops"],
            target,
        )


def start_and_exit(bench: Bench) -> Iterator[Line]:
    (ours,) = bench.interleave(lambda: bench.on_gpu({"matmul": {"dtype": "bf16", "size": 8192, "duration": "500ms"}}))
    yield Line("Start and exit around a burn", "s", ours["wall_s"] - 0.5, at_most=1)


def pipeline(bench: Bench) -> Iterator[Line]:
    link, env = bench.scratch / "link", first_gpu()
    timed(["nvcc", "-O2", "-arch=native", "-o", link, ROOT / "benches/baselines/link.cu"])

    def bare(mib: int) -> Figures:
        return {"ms": json.loads(timed([link, str(mib)], env=env).output)["duplex_ms"]}

    for mib, target in [(16, 0.85), (256, 0.96)]:
        copy, ours = bench.interleave(
            partial(bare, mib), partial(bench.on_gpu, {"pipeline": {"size": f"{mib}MiB"}}), warm=False
        )
        yield Line(
            f"`pipeline` at {mib} MiB, against a bare two-way copy",
            "trips/s",
            1000 / ours["streamed_ms"],
            1000 / copy["ms"],
            target,
        )


def bandwidth(bench: Bench) -> Iterator[Line]:
    if not bench.options.nvbandwidth:
        raise Unavailable("needs --nvbandwidth PATH")
    tests = {
        "h2d_gbps": ["host_to_device_memcpy_ce"],
        "d2h_gbps": ["device_to_host_memcpy_ce"],
        "duplex_gbps": ["host_to_device_bidirectional_memcpy_ce", "device_to_host_bidirectional_memcpy_ce"],
        "d2d_gbps": ["device_local_copy"],
    }

    def theirs() -> Figures:
        names = [name for group in tests.values() for name in group]
        took = timed([bench.options.nvbandwidth.resolve(), "--json", "-t", *names], env=first_gpu())
        sums = {case["name"]: case["sum"] for case in json.loads(took.output)["nvbandwidth"]["testcases"]}
        return {"wall_s": took.wall_s} | {metric: sum(sums[name] for name in group) for metric, group in tests.items()}

    peer, ours = bench.interleave(theirs, partial(bench.on_gpu, {"bandwidth": {}}), warm=False)
    for metric in tests:
        yield Line(f"`{metric}`, against nvbandwidth", "GB/s", ours[metric], peer[metric], 0.97)
    yield Line("Time for those, from launch to exit", "s", ours["wall_s"], peer["wall_s"], at_most=0.2)


def memory(bench: Bench) -> Iterator[Line]:
    (ours,) = bench.interleave(partial(bench.on_gpu, {"memory": {}}), warm=False)
    rated = re.search(r"peak GB/s +memory (\d+)", timed([bench.binary, "devices"]).output)
    if not rated:
        raise Unavailable("this card's rated memory bandwidth is not known")
    yield Line("`memory` read rate, against the rating", "GB/s", ours["read_gbps"], float(rated[1]), 0.9)
    yield Line("Memory tested, of the card", "%", ours["tested_pct"], at_least=90)


def sample(bench: Bench) -> Iterator[Line]:
    def watch(interval: str) -> Figures:
        return bench.on_gpu({"monitor": {"duration": "1s"}, "interval": interval})

    def nvidia_smi() -> Figures:
        return {"cpu_s": timed(["nvidia-smi", "--id=0"]).cpu_s}

    # The difference between many samples and few leaves out start-up, and counts every process of the run.
    many, few, peer = bench.interleave(partial(watch, "10ms"), partial(watch, "1s"), nvidia_smi, warm=False)
    each = 1000 * (many["cpu_s"] - few["cpu_s"]) / (many["power_w.count"] - few["power_w.count"])
    yield Line("CPU time of one telemetry sample", "ms", each, at_most=0.2)
    yield Line("The same, against one nvidia-smi call", "ms", each, 1000 * peer["cpu_s"])


def training(bench: Bench) -> Iterator[Line]:
    script = ROOT / "scenarios/workloads/train_throughput.py"
    arguments = ["--precision", "fp16", "--batch", "2560", "--seconds", "600"]
    trainer = bench.server("trainer", [sys.executable, "-u", script, *arguments], first_gpu())
    rates: list[float] = []

    def listen() -> None:
        for line in trainer.stdout or []:
            rates.extend(map(float, re.findall(r"samples_per_s=(\S+)", line)))

    def during(watched: bool) -> Figures:
        first = len(rates)
        if watched:
            bench.on_gpu({"monitor": {"duration": f"{bench.options.seconds}s", "process": trainer.pid}})
        else:
            time.sleep(bench.options.seconds)
        # The first rate straddles the start.
        return {"rate": statistics.harmonic_mean(rates[first + 1 :])}

    threading.Thread(target=listen, daemon=True).start()
    while not rates:
        if trainer.poll() is not None:
            raise Unavailable("needs PyTorch")
        time.sleep(0.1)
    alone, watched = bench.interleave(partial(during, False), partial(during, True), warm=False)
    trainer.kill()
    yield Line(
        "Training under `monitor`, against the same run alone", "samples/s", watched["rate"], alone["rate"], 0.995
    )


ROWS: dict[str, Row] = {
    "start": start_and_exit,
    "pipeline": pipeline,
    "bandwidth": bandwidth,
    "memory": memory,
    "sample": sample,
    "bf16": bf16,
    "dtypes": partial(against_pytorch, DTYPES),
    "shapes": partial(against_pytorch, UNTUNED),
    "gpu-burn": gpu_burn,
    "training": training,
}
