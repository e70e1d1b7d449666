"""Enough of Modal's gRPC services for the real SDK, on the loopback socket that it is given.

A sandbox is a bubblewrap namespace with its own /workspace and /var/lib, and a snapshot is a copy
of those. This checks our use of the client. It says nothing about how Modal itself behaves.
"""

import asyncio
import base64
import os
import shutil
import socket
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

from google.protobuf.json_format import MessageToJson
from grpclib import GRPCError, Status
from grpclib.server import Server
from modal_proto import api_grpc, api_pb2, task_command_router_grpc
from modal_proto import task_command_router_pb2 as router_pb2

CLAIMS = base64.urlsafe_b64encode(b'{"exp": 9999999999}').decode().rstrip("=")
TOKEN = f"e30.{CLAIMS}.unsigned"
PIPE = subprocess.PIPE


class Process:
    """Keeps all its output, since a reader may begin anywhere."""

    def __init__(self, process):
        self.process, self.written = process, 0
        self.output, self.grew = [bytearray(), bytearray()], asyncio.Condition()
        self.pumps = [asyncio.create_task(self.pump(n)) for n in (0, 1)]
        self.open = [True, True]

    async def pump(self, n):
        while self.open[n]:
            chunk = await (self.process.stdout, self.process.stderr)[n].read(1 << 20)
            async with self.grew:
                self.output[n] += chunk
                self.open[n] = bool(chunk)
                self.grew.notify_all()

    async def read(self, n, offset):
        async with self.grew:
            await self.grew.wait_for(lambda: len(self.output[n]) > offset or not self.open[n])
        return bytes(self.output[n][offset : offset + (1 << 20)])


class StandIn:
    """Its folder shows its state: sandboxes/ID/ and images/ID/ exist for as long as those do."""

    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.names, self.holders, self.pids, self.processes = {}, {}, {}, {}

    def __mapping__(self):
        mapping = {}
        for base in (api_grpc.ModalClientBase, task_command_router_grpc.TaskCommandRouterBase):
            service = type("Service", (base,), dict.fromkeys(base.__abstractmethods__))()
            for path, handler in service.__mapping__().items():
                # The older backend, which GPUs use, has the same calls without the suffix.
                if method := getattr(self, path.rpartition("/")[2].removesuffix("V2"), None):
                    serve = self.serving(method, handler.reply_type)
                    mapping[path] = handler._replace(func=serve)
        return mapping

    def serving(self, method, reply_type):
        async def serve(stream):
            if stream.metadata.get("x-modal-token-secret") == "a-wrong-secret":
                raise GRPCError(Status.UNAUTHENTICATED, "Token not found")
            answer = method(await stream.recv_message())
            if hasattr(answer, "__aiter__"):
                async for fields in answer:
                    await stream.send_message(reply_type(**fields))
            else:
                await stream.send_message(reply_type(**(await answer or {})))

        return serve

    async def AuthTokenGet(self, request):
        return {"token": TOKEN}

    async def AppGetOrCreate(self, request):
        return {"app_id": "ap-1"}

    async def EnvironmentGetOrCreate(self, request):
        metadata = {"name": "main", "settings": {"image_builder_version": "2025.06"}}
        return {"environment_id": "en-1", "metadata": metadata}

    async def ImageGetOrCreate(self, request):
        recipe = " ".join(request.image.dockerfile_commands)
        recipe += " ".join(base.image_id for base in request.image.base_images)
        id = "im-no-python" if "no-python" in recipe else "im-base"
        return {"image_id": id, "result": {"status": api_pb2.GenericResult.GENERIC_STATUS_SUCCESS}}

    async def ImageFromId(self, request):
        if not (self.folder / "images" / request.image_id).exists():
            raise GRPCError(Status.NOT_FOUND, "No such image")
        return {"image_id": request.image_id}

    async def ImageDelete(self, request):
        await self.ImageFromId(request)
        shutil.rmtree(self.folder / "images" / request.image_id)

    async def SandboxCreate(self, request):
        definition = request.definition
        if definition.name in self.names:
            raise GRPCError(Status.ALREADY_EXISTS, "The name is taken")
        newer = isinstance(request, api_pb2.SandboxCreateV2Request)
        id = f"sb-{uuid.uuid4().hex[: 26 if newer else 22]}"
        home, image = self.folder / "sandboxes" / id, self.folder / "images" / definition.image_id
        home.mkdir(parents=True)
        if image.exists():
            subprocess.run(["cp", "-aT", image, home], check=True)
        (home / "definition.json").write_text(MessageToJson(definition))
        flags = ["--unshare-pid", "--unshare-net", "--die-with-parent"]
        for path in ("/usr", "/etc", "/bin", "/lib", "/lib64"):
            link = os.path.islink(path)
            flags += (
                ["--symlink", os.readlink(path), path] if link else ["--ro-bind-try", path, path]
            )
        for path in ("/workspace", "/var/lib", "/tmp", "/root"):
            (home / path[1:]).mkdir(parents=True, exist_ok=True)
            flags += ["--bind", home / path[1:], path]
        if definition.image_id == "im-no-python":
            flags += ["--ro-bind", "/dev/null", os.path.realpath("/usr/bin/python3")]
        main = ["sh", "-c", 'echo ready; exec "$@"', "sh", *definition.entrypoint_args]
        holder = await asyncio.create_subprocess_exec(
            "bwrap", *flags, "--proc", "/proc", "--dev", "/dev", *main, stdout=PIPE, env={}
        )
        await holder.stdout.readuntil(b"ready\n")
        self.names[definition.name], self.holders[id] = id, holder
        self.pids[id] = int(subprocess.check_output(["pgrep", "-P", str(holder.pid)]))
        return {"sandbox_id": id, **({"task_id": id} if newer else {})}

    async def SandboxGetByName(self, request):
        if request.name not in self.names:
            raise GRPCError(Status.NOT_FOUND, "No such sandbox")
        return {"sandbox": {"sandbox": {"id": self.names[request.name]}}}

    async def SandboxGetFromName(self, request):
        raise GRPCError(Status.NOT_FOUND, "No such sandbox")

    async def SandboxGetTaskId(self, request):
        return {"task_id": request.sandbox_id}

    async def SandboxGetCommandRouterAccess(self, request):
        return {"jwt": TOKEN, "url": self.url}

    TaskGetCommandRouterAccess = SandboxGetCommandRouterAccess

    async def SandboxTerminate(self, request):
        id = request.sandbox_id
        self.names = {name: other for name, other in self.names.items() if other != id}
        if id in self.pids:
            os.kill(self.pids.pop(id), 9)
            await self.holders[id].wait()
            shutil.rmtree(self.folder / "sandboxes" / id)

    async def SandboxWait(self, request):
        if request.sandbox_id not in self.pids:
            return {"result": {"status": api_pb2.GenericResult.GENERIC_STATUS_TERMINATED}}
        return None

    async def TaskSnapshotFilesystem(self, request):
        if (self.folder / "sandboxes" / request.task_id / "workspace/refuse-snapshot").exists():
            raise GRPCError(Status.INVALID_ARGUMENT, "The snapshot was refused")
        image = self.folder / "images" / f"im-{uuid.uuid4().hex}"
        image.parent.mkdir(exist_ok=True)
        subprocess.run(["cp", "-a", self.folder / "sandboxes" / request.task_id, image], check=True)
        return {"image_id": image.name}

    async def TaskExecStart(self, request):
        if request.task_id not in self.pids:
            raise GRPCError(Status.NOT_FOUND, "The sandbox has ended")
        user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        process = await asyncio.create_subprocess_exec(
            *("nsenter", "-t", str(self.pids[request.task_id]), "-m", "-p", "-n", "-r", "-w"),
            *user,
            *request.command_args,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env={"PATH": "/usr/bin:/bin", "HOME": "/root"},
            start_new_session=True,
        )
        self.processes[request.exec_id] = Process(process)

    async def TaskExecStdinWrite(self, request):
        found = self.processes[request.exec_id]
        if request.offset != found.written or found.process.returncode is not None:
            raise GRPCError(Status.FAILED_PRECONDITION, "Cannot write there")
        found.written += len(request.data)
        with suppress(ConnectionError):
            found.process.stdin.write(request.data)
            await found.process.stdin.drain()

    async def TaskExecStdinStatus(self, request):
        return {"num_bytes_written": self.processes[request.exec_id].written}

    async def TaskExecStdioRead(self, request):
        n = request.file_descriptor == router_pb2.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDERR
        offset = request.offset
        while data := await self.processes[request.exec_id].read(n, offset):
            offset += len(data)
            yield {"data": data}

    async def TaskExecPoll(self, request):
        found = self.processes[request.exec_id]
        return None if found.open[0] else await self.TaskExecWait(request)

    async def TaskExecWait(self, request):
        return {"code": await self.processes[request.exec_id].process.wait()}


async def main():
    listener = socket.socket(
        socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, int(sys.argv[2])
    )
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    await Server([StandIn(Path(sys.argv[1]), url)]).start(sock=listener)
    await asyncio.to_thread(sys.stdin.read)  # Until the test's process lets go.


if __name__ == "__main__":
    asyncio.run(main())
