"""Run sessions on two servers and three workers, while workers and the database fail.

One worker is killed. Another is paused until its sessions have moved, and then goes on. The
database crashes and recovers. Last, a worker is drained. Of every ten sessions, one also runs
commands in Docker and one on the host.
"""

import argparse
import asyncio
import os
import signal
import sys
import time
from collections import Counter

import httpx2
from cluster_rig import TOKEN, Cluster
from toolberth import Runtime
from toolberth_testing import until

CONFIG = """
model = "rig:model"
tools = ["notify", "bash@box", "bash@here"]
environments.box = {{ kind = "docker", image = "{image}", shared = true }}
environments.here = {{ kind = "host", root = "." }}
"""
WORKSPACES = {0: ["bash@box"], 1: ["bash@here"]}
CHAIN = [
    {
        "id": f"t{n}",
        "type": "sleep",
        "params": {"duration_ms": 200},
        "depends_on": [f"t{n - 1}"][:n],
    }
    for n in range(30)
]


class Journey:
    def __init__(self, cluster, http, sessions):
        self.cluster, self.http, self.began = cluster, http, time.monotonic()
        self.tools = {f"s{n}": ["notify", *WORKSPACES.get(n % 10, ())] for n in range(sessions)}
        self.prompt = str(max(0.1, sessions / 100))

    def say(self, text):
        print(f"{time.monotonic() - self.began:6.1f} s  {text}", flush=True)

    async def ask(self, server, method, path, body=None, key=None):
        headers = {"Authorization": f"Bearer {TOKEN}"} | ({"Idempotency-Key": key} if key else {})
        url = self.servers[server % 2] + path
        response = await self.http.request(method, url, json=body, headers=headers)
        assert response.is_success, f"{method} {path}: {response.text}"
        return response.json() if response.content else None

    async def until_all(self, sessions, holds):
        deadline = time.monotonic() + 150
        while True:
            where = self.cluster.whereabouts()
            if not (late := [id for id in sessions if not holds(where.get(id))]):
                return
            assert time.monotonic() < deadline, f"these sessions are stuck: {late}"
            await asyncio.sleep(0.1)

    async def hit_the_busiest(self, number, verb):
        where = self.cluster.whereabouts()
        counts = Counter(where.values())
        worker = max(self.workers, key=lambda each: counts[each.pid])
        self.workers.remove(worker)
        worker.send_signal(number)
        self.say(f"{verb} a worker with {counts[worker.pid]} sessions")
        await self.until_all(where, lambda pid: pid != worker.pid)
        self.say("its sessions go on elsewhere")
        return worker

    async def run(self):
        cluster = self.cluster
        started = await asyncio.gather(
            *(cluster.server() for _ in range(2)), *(cluster.worker() for _ in range(3))
        )
        self.servers, self.workers = started[:2], started[2:]
        for number, (id, tools) in enumerate(self.tools.items()):
            await self.ask(number, "POST", "/sessions", {"id": id, "tools": tools})
            turn = {"prompt": self.prompt, "wait": False}
            await self.ask(number + 1, "POST", f"/sessions/{id}/turns", turn, key="work")
        await self.until_all(self.tools, lambda pid: pid is not None)
        await self.ask(0, "POST", "/tasks", {"tasks": CHAIN})
        self.say(f"{len(self.tools)} sessions and a task graph are running")

        await self.hit_the_busiest(signal.SIGKILL, "killed")
        paused = await self.hit_the_busiest(signal.SIGSTOP, "paused")
        paused.send_signal(signal.SIGCONT)
        self.workers.append(paused)
        self.say("the paused worker continues")
        await asyncio.to_thread(cluster.postgres.stop)
        await asyncio.to_thread(cluster.postgres.start)
        self.say("the database crashed and is back")
        drained = await self.hit_the_busiest(signal.SIGTERM, "drained")
        assert await asyncio.to_thread(drained.wait, 60) == 0

        (cluster.folder / "finish").touch()
        for number, id in enumerate(self.tools):
            # The same key, at the other server: it gives the turn that was submitted.
            body = {"prompt": self.prompt}
            turn = await self.ask(number, "POST", f"/sessions/{id}/turns", body, key="work")
            assert (turn["number"], turn["status"], turn["text"]) == (1, "ok", "Done."), turn
        await until(self.graph_has_finished, 150)
        self.say("every session and the graph have finished")

    async def graph_has_finished(self):
        task = await self.ask(1, "GET", f"/tasks/{CHAIN[-1]['id']}")
        assert task["status"] in ("pending", "running", "success"), task
        return task["status"] == "success"

    async def check(self, journal):
        outcomes, claims, landed = Counter(), {}, []
        landed += [("notify", mark) for _, _, mark in self.cluster.notified()]
        for id, tools in self.tools.items():
            events = await journal.read(id, limit=10**6)
            assert [each.seq for each in events] == list(range(1, len(events) + 1)), "a gap"
            kinds = Counter(event.kind for event in events)
            for subject in ("turn", "model", "tool"):
                assert kinds[f"{subject}.started"] == kinds[f"{subject}.finished"], (id, kinds)
            for finish in (event.data for event in events if event.kind == "tool.finished"):
                start, status = events[finish["call_seq"] - 1].data, finish["status"]
                mark = start["input"].get("mark") or start["input"]["command"].split()[-2]
                claims[start["tool"], mark] = status
                name = "@".join(filter(None, [start["tool"], start["environment"]]))
                outcomes[f"{name} {finish.get('recovered') or status}"] += 1
                assert status == "ok" or (status == "unknown" and name != "bash@box"), finish
            if "bash@box" in tools:
                call = {"tool": "bash", "input": {"command": "cat ran"}}
                shown = await self.ask(0, "POST", f"/sessions/{id}/calls", call)
                landed += [("bash", mark) for mark in shown["text"].split()]
        landed += [("bash", mark) for mark in (self.cluster.folder / "ran").read_text().split()]
        twice = [effect for effect, count in Counter(landed).items() if count > 1]
        assert not twice, f"effects happened twice: {twice}"
        certain = {effect for effect, status in claims.items() if status == "ok"}
        assert certain <= set(landed), "an effect that the journal reports did not happen"
        assert set(landed) <= claims.keys(), "an effect happened that the journal does not know of"
        print(f"{len(self.tools)} sessions, {len(landed)} effects, none twice: all checks passed")
        print(f"Calls: {', '.join(f'{n} {name}' for name, n in sorted(outcomes.items()))}")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=200, help="at least 2")
    parser.add_argument("--lease", type=float, default=10, help="also the heartbeat timeout")
    args = parser.parse_args()
    with Cluster(args.lease, CONFIG.format(image=os.environ["TOOLBERTH_TEST_IMAGE"])) as cluster:
        async with (
            httpx2.AsyncClient(timeout=150, trust_env=False) as http,
            Runtime.from_config(cluster.config()) as runtime,
        ):
            journey = Journey(cluster, http, args.sessions)
            try:
                await journey.run()
                await journey.check(runtime.journal)
            except BaseException:
                print(cluster.logs()[-10_000:], file=sys.stderr)
                raise
            finally:
                cluster.kill_all()
                for info in await runtime.list_sessions():
                    await runtime.delete_session(info.id, wait=True)


if __name__ == "__main__":
    asyncio.run(main())
