"""Pulling, from a registry on loopback that holds one small image."""

import gzip
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytestmark = pytest.mark.slow
DOCKER = "application/vnd.docker"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@pytest.fixture
def registry(engine):
    source = engine.containers.create(os.environ["TOOLBERTH_TEST_IMAGE_BUSYBOX"], ["true"])
    files = b"".join(source.export())
    platform = {"architecture": source.image.attrs["Architecture"], "os": "linux"}
    source.remove()
    config = json.dumps({**platform, "rootfs": {"type": "layers", "diff_ids": [digest(files)]}})
    blobs = [config.encode(), gzip.compress(files, 1)]
    kinds = ["container.image.v1+json", "image.rootfs.diff.tar.gzip"]
    config, layer = (
        {"mediaType": f"{DOCKER}.{kind}", "size": len(blob), "digest": digest(blob)}
        for kind, blob in zip(kinds, blobs, strict=True)
    )
    kind = f"{DOCKER}.distribution.manifest.v2+json"
    manifest = {"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]}
    blobs.append(json.dumps(manifest).encode())
    served = {"": b"{}", "latest": blobs[-1], **{digest(blob): blob for blob in blobs}}

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            body = served.get(self.path.rpartition("/")[2])
            self.send_response(200 if body else 404)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body if body and self.command == "GET" else b"")

        do_HEAD = do_GET

        def handle(self):
            if self.connection.recv(1, 2) != b"\x16":  # The engine tries TLS first.
                super().handle()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_a_missing_image_is_pulled_with_progress(registry, make_box, engine):
    image, events = f"{registry}/small", []
    box = await make_box(image=image)
    with box.session.watch(events.append):
        assert await box.sh("echo pulled") == "pulled"
    progress = [event.data["text"] for event in events if event.kind == "environment.progress"]
    assert (progress[0], progress[-1]) == (f"Pulling {image}", f"Pulled {image}")
    await box.session.delete()
    engine.images.remove(image)

    absent = await make_box(image=f"{image}:absent")
    assert "could not be pulled" in (await absent.call("ls")).text
