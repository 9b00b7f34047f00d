"""The rows that need no GPU."""

import os
import sys
from collections.abc import Iterator
from functools import partial

from harness import ROOT, Bench, Figures, Line, Row, Words, timed


def wall(words: Words) -> Figures:
    return {"wall_s": timed(words).wall_s}


def check(bench: Bench) -> Iterator[Line]:
    def repeated(*words: object) -> Figures:
        return wall(["bash", "-c", 'for _ in {1..100}; do "$@" >/dev/null || exit; done', "bash", *map(str, words)])

    ours, true = bench.interleave(
        partial(repeated, bench.binary, "check", ROOT / "scenarios/a40.yaml"), partial(repeated, "/bin/true")
    )
    yield Line(
        "`runplan check scenarios/a40.yaml`, against /bin/true",
        "ms",
        10 * ours["wall_s"],
        10 * true["wall_s"],
        at_most=12,
    )


def steps(bench: Bench) -> Iterator[Line]:
    def commands(count: int) -> Figures:
        figures = bench.run([{"command": {"run": "/bin/true"}}] * count)
        return {"wall_s": figures["wall_s"], "report_s": timed([bench.binary, "report", bench.out]).wall_s}

    loop = partial(wall, ["bash", "-c", "for _ in {1..2000}; do /bin/true; done"])
    many, few, bash = bench.interleave(partial(commands, 2000), partial(commands, 200), loop)
    yield Line("2,000 trivial command steps, against a bash loop", "s", many["wall_s"], bash["wall_s"], at_most=8)
    yield Line(
        "Time for each of 2,000 steps, against each of 200", "ms", many["wall_s"] / 2, few["wall_s"] * 5, at_most=1.2
    )
    yield Line("`runplan report` of that run, against the run", "s", many["report_s"], many["wall_s"], at_most=0.2)


def capture(bench: Bench) -> Iterator[Line]:
    lines = bench.scratch / "lines"
    lines.write_text("".join(f"step {step} loss={1 / (step + 1) ** 0.1:.6f} lr=0.001\n" for step in range(2_000_000)))
    step = {
        "command": {"run": ["cat", str(lines)], "metrics": {"loss": r"loss=(\S+)"}},
        "expect": ["loss.count == 2000000"],
    }
    pipe = r"""cd "$1"; cat lines | tee log | grep -oP 'loss=\K\S+' >values"""
    ours, grep = bench.interleave(
        partial(bench.run, [step]), partial(wall, ["bash", "-c", pipe, "bash", bench.scratch])
    )
    yield Line(
        "2 million lines with a metric, against `tee` into `grep -oP`", "s", ours["wall_s"], grep["wall_s"], at_most=2
    )


def sampling(bench: Bench) -> Iterator[Line]:
    step = {"monitor": {"duration": "3s"}, "interval": "10ms"}
    (ours,) = bench.interleave(partial(bench.run, [step], under=[ROOT / "tests/standin/run", "8", "--"]))
    # The samples at each end of the window are extra.
    yield Line(
        "8 stand-in GPUs sampled every 10 ms, against those due", "samples", ours["power_w.count"] - 16, 8 * 299, 0.95
    )


def footprint(bench: Bench) -> Iterator[Line]:
    # A command's parent is its keeper, and the keeper's parent is the executor.
    peak = 'grep VmHWM "/proc/$(cut -d" " -f4 /proc/$PPID/stat)/status"'
    plan = [
        {"monitor": {"duration": "2s"}, "interval": "10ms"},
        {"command": {"shell": peak, "metrics": {"kib": r"(\d+) kB"}}},
    ]
    (ours,) = bench.interleave(partial(bench.run, plan, under=[ROOT / "tests/standin/run", "8", "--"]), warm=False)
    yield Line("The executor's own memory, with 8 stand-in GPUs", "MiB", ours["kib.max"] / 1024, at_most=50)


def cpu_matmul(bench: Bench) -> Iterator[Line]:
    size, half = 2048, bench.options.seconds / 2
    # Settings that hold OpenBLAS back would flatter runplan.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("OPENBLAS_", "OMP_"))}

    def numpy(dtype: str) -> Figures:
        words = [sys.executable, str(ROOT / "benches/baselines/numpy_matmul.py"), dtype, str(size), str(2 * half)]
        return {"gflops": float(timed(words, env=env).output)}

    for dtype in ("fp32", "fp64"):
        step = {"matmul": {"dtype": dtype, "size": size, "duration": f"{half}s"}, "warmup": f"{half}s"}
        ours, peer = bench.interleave(partial(bench.run, [step], backend="cpu"), partial(numpy, dtype), warm=False)
        yield Line(
            f"Verified CPU {dtype} {size}³, against NumPy", "GFLOPS", 1000 * ours["tflops.mean"], peer["gflops"], 0.8
        )


ROWS: dict[str, Row] = {
    "check": check,
    "steps": steps,
    "capture": capture,
    "sampling": sampling,
    "footprint": footprint,
    "cpu": cpu_matmul,
}
