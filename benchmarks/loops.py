"""Start-up time, cost per step and memory of each loop, with a scripted model and a no-op tool.

Needs Linux (memory is read from /proc), and Pi and OpenCode installed.
"""

import argparse
import asyncio
import itertools
import json
import os
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from toolberth import ModelRequest, Runtime, Session, tool
from toolberth_testing import ScriptedModel

LOOPS = ["native", "pi", "codex", "opencode"]


@tool
async def nothing(n: int) -> str:
    """Do nothing."""
    return "ok"


class Script:
    """Makes as many calls as the prompt says, and notes when each request came."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.meeting: asyncio.Barrier | None = None
        self.memory = 0.0

    async def __call__(self, request: ModelRequest) -> str | tuple[str, dict[str, int]]:
        self.times.append(time.perf_counter())
        done = len(request.messages) // 2
        if self.meeting and await self.meeting.wait() == 0:
            self.memory = upstream_megabytes()
        wanted = int(request.messages[0].text)
        return ("nothing", {"n": done}) if done < wanted else "Done."


def upstream_megabytes() -> float:
    """The resident memory of this process's children."""
    pages = 0
    for children in Path("/proc/self/task").glob("*/children"):
        with suppress(OSError):
            for pid in children.read_text().split():
                pages += int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


async def send(session: Session, steps: int) -> float:
    start = time.perf_counter()
    turn = await session.send(str(steps))
    if turn.text != "Done.":
        raise SystemExit(f"The turn failed: {turn.error}")
    return time.perf_counter() - start


async def measure(loop: str, steps: int, sessions: int) -> dict[str, float]:
    script = Script()
    models = {"m": ScriptedModel(script, context_window=10**6, keep_requests=False)}
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(journal=Path(folder, "j.db"), tools=[nothing], models=models) as runtime:

            async def new() -> Session:
                return await runtime.create_session(["nothing"], model="m", loop=loop)

            cold = await send(await new(), 0)
            alone = upstream_megabytes()
            warm = statistics.median([await send(await new(), 0) for _ in range(5)])

            script.meeting = asyncio.Barrier(sessions)
            await asyncio.gather(*[send(await new(), 0) for _ in range(sessions)])

            script.meeting, script.times = None, []
            await send(await new(), steps)
            gaps = [after - before for before, after in itertools.pairwise(script.times)]
    return {
        "first turn, ms": cold * 1000,
        "later turn, ms": warm * 1000,
        "first 10 steps, ms": statistics.median(gaps[:10]) * 1000,
        f"last 10 of {steps}, ms": statistics.median(gaps[-10:]) * 1000,
        "upstream MB": alone,
        f"with {sessions} sessions": script.memory,
    }


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=LOOPS)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--sessions", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3, help="interleaved; medians are shown")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    rounds = [
        {loop: await measure(loop, args.steps, args.sessions) for loop in args.loops}
        for _ in range(args.rounds)
    ]
    columns = list(rounds[0][args.loops[0]])
    table = {
        loop: {name: statistics.median(each[loop][name] for each in rounds) for name in columns}
        for loop in args.loops
    }
    if args.json:
        print(json.dumps(table))
        return
    print(f"| Loop | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for loop, row in table.items():
        print(f"| {loop} | {' | '.join(f'{value:.1f}' for value in row.values())} |")


if __name__ == "__main__":
    asyncio.run(main())
