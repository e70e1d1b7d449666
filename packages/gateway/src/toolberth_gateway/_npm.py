"""Installs an upstream program from npm, at the version that its adapter pins."""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from toolberth import Runtime

from ._upstream import UpstreamError


@dataclass(frozen=True)
class NpmPackage:
    """`manifest` is a folder with a `package.json` that pins one dependency, and any lock."""

    loop: str
    manifest: Path

    @property
    def version(self) -> str:
        [version] = json.loads((self.manifest / "package.json").read_bytes())[
            "dependencies"
        ].values()
        return str(version)

    @property
    def folder(self) -> Path:
        import platformdirs

        chosen = os.environ.get("TOOLBERTH_UPSTREAMS")
        root = Path(chosen) if chosen else platformdirs.user_data_path("toolberth") / "upstreams"
        return root.expanduser().absolute() / f"{self.loop}-{self.version}"

    def modules(self) -> Path:
        """The installed `node_modules`."""
        if not self.folder.is_dir():
            raise UpstreamError(f"It is not installed. Run: toolberth install-{self.loop}")
        return self.folder / "node_modules"

    def install(self) -> None:
        """Do nothing if it is there. An install that is cut short leaves nothing in its place."""
        if self.folder.is_dir():
            return
        if not (npm := shutil.which("npm")):
            raise UpstreamError("Installing it needs npm, which comes with Node.js.")
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".installing-", dir=self.folder.parent) as scratch:
            draft = shutil.copytree(self.manifest, Path(scratch, "draft"))
            command = [npm, "install", "--ignore-scripts", "--no-audit", "--no-fund"]
            if status := subprocess.run(command, cwd=draft).returncode:
                raise UpstreamError(f"npm ended with status {status}.")
            if not self.folder.is_dir():
                draft.rename(self.folder)

    def command(
        self, parser: argparse.ArgumentParser
    ) -> Callable[[Runtime, argparse.Namespace], Awaitable[int]]:
        """The target of a `toolberth install-...` command."""

        async def run(runtime: Runtime, args: argparse.Namespace) -> int:
            try:
                await asyncio.to_thread(self.install)
            except (UpstreamError, OSError) as error:
                print(f"Cannot install {self.loop}. {error}", file=sys.stderr)
                return 1
            print(f"{self.loop} {self.version} is in {self.folder}")
            return 0

        return run


async def find_node(oldest: tuple[int, int]) -> str:
    """The real path of the Node.js on PATH, if it is recent enough."""
    need = f"It needs Node.js {oldest[0]}.{oldest[1]} or later"
    if not (node := shutil.which("node")):
        raise UpstreamError(f"{need}, and there is no node on PATH.")
    # A version manager's shim would not work in upstream's empty environment.
    question = [node, "--print", "process.versions.node + ' ' + process.execPath"]
    answer = await asyncio.to_thread(subprocess.run, question, capture_output=True, text=True)
    if answer.returncode:
        raise UpstreamError(f"{need}, and {node} does not run: {answer.stderr.strip()}")
    version, _, path = answer.stdout.strip().partition(" ")
    if tuple(map(int, version.split(".")[:2])) < oldest:
        raise UpstreamError(f"{need}, and {node} is {version}.")
    return path
