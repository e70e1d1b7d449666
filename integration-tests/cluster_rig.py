"""Real servers and workers on a private PostgreSQL and Temporal, and the plugin that they load."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

from toolberth import Context, hookimpl, tool
from toolberth_testing import ScriptedModel, until
from toolberth_testing.servers import PostgresServer, TemporalServer, free_port

TOKEN = "cluster-journey-token"
CONFIG = """
journal = "{journal}"

[temporal]
address = "{temporal}"
heartbeat_timeout = {seconds}
max_sessions = {max_sessions}
"""


def folder():
    return Path(os.environ["CLUSTER_FOLDER"])


@tool
async def notify(mark: str, ctx: Context):
    """An effect outside any workspace, which nothing can recover."""
    await asyncio.sleep(0.02)
    with (folder() / "notified").open("a") as file:
        file.write(f"{ctx.session_id} {os.getpid()} {mark}\n")
    await asyncio.sleep(0.05)


@tool
async def nothing():
    """Do nothing."""


@tool
async def burst(seconds: float, ctx: Context):
    """Make one durable call after another, and count them."""
    count, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        count += (await ctx.call("nothing", {})).status == "ok"
    return {"calls": count}


async def answer(request):
    """The prompt is how long to think. It calls its tools until the file `finish` exists."""
    await asyncio.sleep(float(request.messages[0].text) * random.uniform(0.5, 1.5))
    if (folder() / "finish").exists():
        return "Done."
    mark = uuid.uuid4().hex
    calls = [("notify", {"mark": mark})]
    if any(each.name == "bash" for each in request.tools):
        calls.append(("bash", {"command": f"sleep 0.1; echo {mark} >>ran"}))
    return calls


@hookimpl
def toolberth_tools():
    return [notify, nothing, burst]


@hookimpl
def toolberth_model(settings):
    return ScriptedModel(answer, keep_requests=False) if settings["provider"] == "rig" else None


class Cluster(ExitStack):
    """`seconds` is both the lease and the heartbeat timeout. `more` is more configuration."""

    def __init__(self, seconds, more=""):
        super().__init__()
        self._seconds, self._more, self._processes = seconds, more, []

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.postgres = stack.enter_context(PostgresServer())
            self.temporal = stack.enter_context(TemporalServer())
            self.url = self.postgres.database()
            stack.callback(self.kill_all)
            self.push(stack.pop_all())
        # Installs this module as a plugin, for the processes that have the folder on their path.
        installed = self.folder / "cluster_rig-1.dist-info"
        installed.mkdir()
        (installed / "METADATA").write_text("Name: cluster-rig\nVersion: 1\n")
        (installed / "entry_points.txt").write_text("[toolberth]\nrig = cluster_rig\n")
        (self.folder / "notified").touch()
        return self

    def config(self, max_sessions=1000):
        text = CONFIG.format(
            journal=f"{self.url}?lease={self._seconds}",
            temporal=self.temporal.address,
            seconds=self._seconds,
            max_sessions=max_sessions,
        )
        path = self.folder / f"{uuid.uuid4().hex}.toml"
        path.write_text(self._more + text)
        return path

    async def worker(self, **settings):
        return await self._start("Working on", "temporal-worker", self.config(**settings))

    async def server(self):
        port = free_port()
        await self._start("Serving", "serve", self.config(), "--port", str(port))
        return f"http://127.0.0.1:{port}"

    async def _start(self, greeting, command, config, *arguments):
        log = config.with_suffix(".log")
        variables = {
            "PYTHONPATH": f"{self.folder}{os.pathsep}{Path(__file__).parent}",
            "CLUSTER_FOLDER": str(self.folder),
            "TOOLBERTH_TOKEN": TOKEN,
        }
        with log.open("w") as output:
            process = subprocess.Popen(
                [
                    Path(sys.executable).with_name("toolberth"),
                    command,
                    "--config",
                    config,
                    *arguments,
                ],
                env=os.environ | variables,
                stdout=output,
                stderr=output,
            )
        self._processes.append(process)
        await until(lambda: greeting in log.read_text() or process.poll() is not None, 60)
        assert process.poll() is None, log.read_text()
        return process

    async def drain(self, worker):
        worker.send_signal(signal.SIGTERM)
        assert await asyncio.to_thread(worker.wait, 60) == 0

    def notified(self):
        """Each effect so far, as its session, the process that caused it, and its mark."""
        lines = (self.folder / "notified").read_text().split("\n")[:-1]
        return [(session, int(pid), mark) for session, pid, mark in map(str.split, lines)]

    def whereabouts(self):
        """The process in which each session last had an effect."""
        return {session: pid for session, pid, _ in self.notified()}

    def logs(self):
        return "\n".join(log.read_text() for log in self.folder.glob("*.log"))

    def kill_all(self):
        for process in self._processes:
            process.kill()
            process.wait()
