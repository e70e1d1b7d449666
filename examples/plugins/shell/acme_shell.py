import asyncio
import os
from asyncio.subprocess import PIPE

from toolberth import hookimpl
from toolberth_workspace import ExecInstance, ExecResult, FolderEnvironment, Scratch

SCRATCH = Scratch("shell")


class ShellInstance(ExecInstance):
    async def exec(self, argv, stdin):
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, env={"PATH": os.defpath}
        )
        stdout, stderr = await process.communicate(stdin)
        return ExecResult(exit_code=process.returncode, stdout=stdout, stderr=stderr)


class Shell(FolderEnvironment):
    kind = "shell"

    @property
    def confined(self):
        return False

    async def start(self, berth):
        self.check_root(berth)
        state = str(SCRATCH.of(berth))  # Any folder there that is outside the workspace.
        instance = ShellInstance(self, berth, root=str(self.root), state=state, folder=self.root)
        return await instance.open()

    async def remove(self, berth):
        await SCRATCH.remove(berth)
        await super().remove(berth)


@hookimpl
def toolberth_environments():
    return [Shell]
