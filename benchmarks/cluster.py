"""A cluster on one machine: calls per second, the time to fail over, and memory per session."""

import argparse
import asyncio
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
from toolberth import Runtime
from toolberth_testing import until

sys.path.insert(0, str(Path(__file__).parents[1] / "integration-tests"))
import cluster_rig

BUSY_SESSIONS = 64
IDLE_SESSIONS = 300
LEASE = 10
"""The default, as is the heartbeat timeout."""


def show(what, figure):
    print(f"{what:<58}{figure:>14}", flush=True)


def bare_commits(url, connections, seconds):
    def insert(_):
        with psycopg.connect(url, autocommit=True) as connection:
            count, end = 0, time.monotonic() + seconds
            while time.monotonic() < end:
                connection.execute("INSERT INTO bare (data) VALUES (%s)", ("x" * 150,))
                count += 1
            return count

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS bare (id bigserial PRIMARY KEY, data text)")
    with ThreadPoolExecutor(connections) as threads:
        return sum(threads.map(insert, range(connections))) / seconds


async def sessions(runtime, count, tools):
    made = [await runtime.create_session(tools, model="rig:model") for _ in range(count)]
    await asyncio.gather(*(session.close() for session in made))
    return [session.id for session in made]


async def calls_per_second(runtime, count, seconds):
    """By the journal's times, over the stretch in which all of the sessions were calling."""
    ids = await sessions(runtime, count, ["burst", "nothing"])
    await asyncio.gather(
        *(runtime.dispatcher.call(id, "burst", {"seconds": seconds}) for id in ids)
    )
    times = [
        [event.time for event in await runtime.journal.read(id, 0, 10**7, "tool.finished")]
        for id in ids
    ]
    start, end = max(each[0] for each in times), min(each[-1] for each in times)
    assert end - start > seconds / 4, "The sessions hardly overlapped. Raise --seconds."
    return sum(start < moment <= end for each in times for moment in each) / (end - start)


async def dispatch_time(runtime):
    [id], times = await sessions(runtime, 1, ["nothing"]), []
    for _ in range(30):
        start = time.perf_counter()
        await runtime.dispatcher.call(id, "nothing")
        times.append(time.perf_counter() - start)
    return statistics.median(times)


async def time_to_fail_over(cluster, runtime, workers):
    [id] = await sessions(runtime, 1, ["notify"])
    await runtime.dispatcher.submit(id, "0.01")
    pid = await until(lambda: cluster.whereabouts().get(id))
    [victim] = [worker for worker in workers if worker.pid == pid]
    workers.remove(victim)
    victim.kill()
    start = time.perf_counter()
    await until(lambda: cluster.whereabouts()[id] != pid, 120)
    elapsed = time.perf_counter() - start
    await runtime.dispatcher.end(id)
    return elapsed


async def idle_kilobytes(runtime, worker):
    """What a worker holds for a turn that is waiting for its model."""

    async def resident_with(count):
        for id in await sessions(runtime, count, ["notify"]):
            await runtime.dispatcher.submit(id, "10000")
            await until(lambda: runtime.journal.read(id, kind="model.started"))  # noqa: B023
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(worker.pid)]))

    before = await resident_with(20)
    return (await resident_with(IDLE_SESSIONS) - before) / IDLE_SESSIONS


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each rate")
    seconds = parser.parse_args().seconds
    with cluster_rig.Cluster(LEASE) as cluster:
        for count in (1, 2):
            rate = bare_commits(cluster.url, count, seconds / 2)
            show(f"Bare one-row commits, {count} connection(s)", f"{rate:,.0f}/s")
        async with Runtime.from_config(cluster.config(), plugins=[cluster_rig]) as runtime:
            for count in (1, 2):
                share = BUSY_SESSIONS // count
                workers = [await cluster.worker(max_sessions=share) for _ in range(count)]
                if count == 1:
                    taken = await dispatch_time(runtime)
                    show("One call through Temporal, there and back", f"{taken * 1000:.0f} ms")
                    rate = await calls_per_second(runtime, 1, seconds / 2)
                    show("Durable calls (two commits), 1 session", f"{rate:,.0f}/s")
                rate = await calls_per_second(runtime, BUSY_SESSIONS, seconds)
                show(
                    f"Durable calls, {BUSY_SESSIONS} sessions, {count} worker(s)", f"{rate:,.0f}/s"
                )
                if count == 2:
                    taken = await time_to_fail_over(cluster, runtime, workers)
                    show(f"From SIGKILL to the next effect, {LEASE} s lease", f"{taken:.1f} s")
                await cluster.drain(workers[0])
            memory = await idle_kilobytes(runtime, await cluster.worker())
            show("A worker's memory for each session that waits for a model", f"{memory:.0f} KiB")


if __name__ == "__main__":
    asyncio.run(main())
