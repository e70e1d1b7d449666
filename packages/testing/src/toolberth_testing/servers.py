"""A private PostgreSQL and a private Temporal on loopback, which a test may also kill."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self

__all__ = ["PostgresServer", "TemporalServer", "free_port"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class _Server:
    _process: subprocess.Popen[bytes]

    def __enter__(self) -> Self:
        self._folder, self.port = Path(tempfile.mkdtemp(prefix="toolberth-")), free_port()
        try:
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def _prepare(self) -> None:
        pass

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def _run(self, command: list[Any], ready: list[Any], **options: Any) -> None:
        log, deadline = self._folder / "log", time.monotonic() + 60
        with log.open("ab") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output, **options)
        while subprocess.run(ready, capture_output=True).returncode:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start: {log.read_text()[-2000:]}")
            time.sleep(0.05)

    def _signal(self, number: int) -> None:
        if hasattr(self, "_process"):
            self._process.send_signal(number)
            self._process.wait()


class PostgresServer(_Server):
    """Use it with `with`. `stop` is a crash, from which `start` recovers."""

    def _prepare(self) -> None:
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = shutil.which("initdb") or next(reversed(debian), None)
        if initdb is None:
            raise RuntimeError("PostgreSQL's initdb is not on PATH. Install PostgreSQL.")
        self._programs, self.password = Path(initdb).resolve().parent, secrets.token_hex(8)
        self._user: dict[str, Any] = {"cwd": self._folder}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._user["user"] = "nobody"
        (self._folder / "password").write_text(self.password)
        (self._folder / "password").chmod(0o644)
        options = "-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        subprocess.run([initdb, *options.split()], check=True, capture_output=True, **self._user)

    def start(self) -> None:
        place = ["-h", "127.0.0.1", "-p", str(self.port)]
        command = [self._programs / "postgres", "-D", "data", "-k", "", *place]
        self._run(command, [self._programs / "pg_isready", *place], **self._user)

    def stop(self) -> None:
        self._signal(signal.SIGQUIT)

    def database(self) -> str:
        """The URL of a new, empty database."""
        name = f"test_{secrets.token_hex(4)}"
        server = f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}"
        command = [self._programs / "createdb", "--maintenance-db", f"{server}/postgres", name]
        subprocess.run([*map(str, command)], check=True)
        return f"{server}/{name}"


class TemporalServer(_Server):
    """Use it with `with`. It is Temporal's development server, and keeps nothing."""

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def start(self) -> None:
        options = f"--headless --ip 127.0.0.1 --port {self.port} --log-level error"
        health = f"operator namespace describe --namespace default --address {self.address}"
        self._run(
            ["temporal", "server", "start-dev", *options.split()], ["temporal", *health.split()]
        )

    def stop(self) -> None:
        self._signal(signal.SIGKILL)
