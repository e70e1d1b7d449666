"""Toolberth beside its peers and the floors, interleaved in one run. See docs/benchmarks.md."""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import chart
import ours

ROUNDS = 10


class Rival(NamedTuple):
    label: str
    contender: str
    target: float
    """The most that our time may be, as a multiple of this one's."""


class Row(NamedTuple):
    work: str
    ours: str
    batch: int
    rivals: list[Rival]


IMPORTS = "importing pluggy and BaseModel"
ROWS = [
    Row(
        "`echo hi` in a warm container",
        "bash",
        30,
        [
            Rival("SWE-ReX", "peers.swerex_bash", 1 / 3),
            Rival("docker-py", "peers.docker_bash", 1 / 30),
        ],
    ),
    Row(
        "Read 4 KB there",
        "read",
        30,
        [
            Rival("SWE-ReX", "peers.swerex_read", 1 / 3),
            Rival("docker-py", "peers.docker_read", 1 / 40),
        ],
    ),
    Row("A no-op call", "call", 200, [Rival("two bare commits", "floors.two_commits", 1.5)]),
    Row(
        "A loop step after 200",
        "step_200",
        1,
        [Rival("LangGraph", "peers.langgraph_step_200", 1 / 4)],
    ),
    Row("A loop step after 2,000", "step_2000", 1, [Rival("one after 10", "ours.step_10", 1.5)]),
    Row(
        "A call among 64 sessions",
        "many_sessions",
        2,
        [Rival("bare group commit", "floors.group_commit", 2)],
    ),
    Row(
        "First call in a new container",
        "first_call",
        2,
        [Rival("`docker run`", "floors.docker_run", 1.3)],
    ),
    Row("`grep` over 50,000 files", "grep", 2, [Rival("`rg`", "floors.ripgrep", 1.2)]),
    Row("`import toolberth`", "imports", 3, [Rival(IMPORTS, "floors.imports", 1.5)]),
    Row(
        "`from toolberth import Runtime`",
        "imports_runtime",
        3,
        [Rival(IMPORTS, "floors.imports", 1.5)],
    ),
    Row("`toolberth --help`", "help", 3, [Rival(IMPORTS, "floors.imports", 3)]),
    Row(
        "Reopening 100,000 events",
        "reopen_100_000",
        1,
        [Rival("10,000 events", "ours.reopen_10_000", 12)],
    ),
]


def measure(contenders, batch, folder, peers):
    """Each contender's samples. They take turns, so that drift in the machine hits all alike."""

    def ask(process, count):
        print(count, file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    with ExitStack() as stack:
        processes = []
        for contender in contenders:
            python = peers if contender.startswith("peers.") else sys.executable
            command = [
                python,
                Path(__file__).with_name("contender.py"),
                *contender.split("."),
                folder,
            ]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            ask(processes[-1], batch)  # To warm up.
        samples = [[] for _ in contenders]
        for _ in range(ROUNDS):
            for process, taken in zip(processes, samples, strict=True):
                taken += ask(process, batch)
        return samples


def figure(samples):
    p95 = statistics.quantiles(samples, n=20, method="inclusive")[-1]
    digits = 0 if p95 > 100 else 1 if p95 > 10 else 2 if p95 > 0.2 else 3
    return f"{statistics.median(samples):,.{digits}f} ({p95:,.{digits}f})"


def in_words(ratio, target):
    if target < 1:
        return f"{1 / ratio:.1f}x faster", f"{1 / target:.0f}x faster"
    return f"{ratio:.2f}x", f"within {target:g}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"{', '.join(row.ours for row in ROWS)}, sizes")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    args = parser.parse_args()
    bars = []
    print("| Work | Toolberth, ms | Compared with | Its ms | Result | Target | Met |")
    print("| --- | ---: | --- | ---: | --- | --- | --- |")
    # Not in /tmp, which may be memory: commits have to reach a real disk.
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent.parent / ".cache") as scratch:
        folder = Path(scratch)
        (folder / ".ignore").write_text("!*\n")  # The repository ignores .cache, and rg would too.
        for row in ROWS:
            if args.rows and row.ours not in args.rows:
                continue
            contenders = [f"ours.{row.ours}", *(rival.contender for rival in row.rivals)]
            own, *others = measure(contenders, row.batch, folder, os.environ["TOOLBERTH_PEERS"])
            for rival, theirs in zip(row.rivals, others, strict=True):
                ratio = statistics.median(own) / statistics.median(theirs)
                cells = [row.work, figure(own), rival.label, figure(theirs)]
                cells += [
                    *in_words(ratio, rival.target),
                    "yes" if ratio <= rival.target else "**no**",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)
                bars.append((f"{row.work} / {rival.label}".replace("`", ""), ratio, rival.target))
        if "sizes" in args.rows or not args.rows:
            print("", *asyncio.run(ours.sizes(folder)), sep="\n")
    if args.chart:
        args.chart.write_text(chart.draw(bars))


if __name__ == "__main__":
    main()
