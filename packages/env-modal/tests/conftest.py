import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """Aim the real SDK at the stand-in, and give the folder that shows the stand-in's state."""
    folder = tmp_path_factory.mktemp("modal")
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for name in [name for name in os.environ if name.startswith("MODAL_")]:
            patch.delenv(name)
        patch.setenv("MODAL_SERVER_URL", url)
        patch.setenv("MODAL_STREAMS_URL", url)
        patch.setenv("MODAL_CONFIG_PATH", str(folder / "none.toml"))
        patch.setenv("MODAL_TOKEN_ID", "ak-made-up")
        patch.setenv("MODAL_TOKEN_SECRET", "as-made-up")
        from modal.config import config

        assert config["server_url"] == url, "the SDK must never be left on Modal's own address"
        script = Path(__file__).with_name("modal_stand_in.py")
        command = [sys.executable, script, folder, str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            yield folder
