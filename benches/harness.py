"""Runs programs, times them and lays out the results."""

import argparse
import contextlib
import csv
import json
import os
import resource
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

ROOT = Path(__file__).resolve().parent.parent
Figures = Mapping[str, float]
Words = Sequence[str | Path]


class Unavailable(Exception):
    """A row cannot be measured on this machine."""


@dataclass
class Line:
    """One comparison. With no baseline, the figure itself is held against the target."""

    HEADER: ClassVar[str] = "| Measure | runplan | Baseline | Ratio | Target | Met |\n|---|---|---|---|---|---|"

    measure: str
    unit: str
    ours: float
    theirs: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        score = self.ours if self.theirs is None else self.ours / self.theirs
        target, met = "", ""
        if self.at_least is not None:
            target, met = f"≥ {self.at_least:g}", "yes" if score >= self.at_least else "NO"
        elif self.at_most is not None:
            target, met = f"≤ {self.at_most:g}", "yes" if score <= self.at_most else "NO"
        baseline = ["", ""] if self.theirs is None else [f"{self.theirs:.4g} {self.unit}", f"{score:.3f}"]
        return "| " + " | ".join([self.measure, f"{self.ours:.4g} {self.unit}", *baseline, target, met]) + " |"


@dataclass
class Timed:
    wall_s: float
    cpu_s: float
    output: str


def timed(words: Words, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Timed:
    """Runs a program, which must succeed: a run that failed its own checks has no figure."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    try:
        done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    except FileNotFoundError as missing:
        raise Unavailable(f"needs {words[0]}") from missing
    wall_s, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != 0:
        said = " ".join((done.stdout + done.stderr).split())[-300:]
        raise Unavailable(f"{Path(words[0]).name} exited with {done.returncode}: {said}")
    return Timed(wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout)


@dataclass
class Bench:
    options: argparse.Namespace
    scratch: Path
    cleanup: contextlib.ExitStack
    servers: dict[str, subprocess.Popen[str]] = field(default_factory=dict)

    @property
    def binary(self) -> Path:
        return Path(self.options.binary).resolve()

    @property
    def out(self) -> Path:
        return self.scratch / "out"

    def describe(self, table: str) -> str:
        if table == "host":
            return f"the host, with {len(os.sched_getaffinity(0))} threads"
        try:
            query = "--query-gpu=name,driver_version,power.limit"
            return timed(["nvidia-smi", "--id=0", query, "--format=csv,noheader"]).output.strip()
        except Unavailable:
            return "no GPU"

    def scenario(self, steps: Sequence[object], **top: object) -> Path:
        shutil.rmtree(self.out, ignore_errors=True)
        path = self.scratch / "scenario.yaml"
        path.write_text(json.dumps({**top, "steps": steps}, indent=1))
        return path

    def run(self, steps: Sequence[object], under: Words = (), **top: object) -> dict[str, float]:
        """The times of one run, and the metrics of its steps, each summed over devices."""
        took = timed([*under, self.binary, self.scenario(steps, **top), "--out", self.out])
        figures = {"wall_s": took.wall_s, "cpu_s": took.cpu_s}
        with (self.out / "metrics.csv").open() as rows:
            for row in csv.DictReader(rows):
                figures[row["metric"]] = figures.get(row["metric"], 0) + float(row["value"])
        return figures

    def on_gpu(self, step: Mapping[str, object]) -> dict[str, float]:
        return self.run([{**step, "devices": [0]}])

    def interleave(self, *sides: Callable[[], Figures], rounds: int = 0, warm: bool = True) -> list[Figures]:
        """The median of each side's figures, with the sides taking turns."""
        turns = [[side() for side in sides] for _ in range((rounds or self.options.rounds) + warm)][warm:]
        return [
            {name: statistics.median(run[name] for run in runs) for name in runs[0]}
            for runs in zip(*turns, strict=True)
        ]

    def server(self, name: str, words: Words, env: Mapping[str, str]) -> subprocess.Popen[str]:
        """A program that is started once and lasts until the benchmark ends."""
        if name not in self.servers:
            process = subprocess.Popen(words, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            self.servers[name] = self.cleanup.enter_context(process)
            self.cleanup.callback(process.kill)
        return self.servers[name]


Row = Callable[[Bench], Iterator[Line]]
