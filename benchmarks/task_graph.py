"""The time of a graph of 1,000 no-op tasks against one of 10,000, through `toolberth serve`.

Each run posts a graph to a new, warmed server, and ends when its last task reads `success`.
"""

import argparse
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

SHAPES = {
    "independent": lambda n: [],
    "layers of 100": lambda n: [n - 100, n - n % 100 - 1] if n >= 100 else [],
    "one chain": lambda n: [n - 1] if n else [],
}


@contextmanager
def server():
    token = secrets.token_hex()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "toolberth.toml")
        config.write_text('journal = "journal.db"')
        argv = [sys.executable, "-m", "toolberth_cli", "serve", "--config", config, "--port", "0"]
        env = os.environ | {"TOOLBERTH_TOKEN": token}
        with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, text=True) as process:
            try:
                url, headers = (
                    process.stderr.readline().split()[-1],
                    {"Authorization": f"Bearer {token}"},
                )
                with httpx2.Client(
                    base_url=url, headers=headers, timeout=120, trust_env=False
                ) as api:
                    yield api
            finally:
                process.terminate()


def run(api, name, shape, size):
    tasks = [
        {"id": f"{name}{n}", "type": "noop", "depends_on": [f"{name}{each}" for each in shape(n)]}
        for n in range(size)
    ]
    began = time.perf_counter()
    api.post("/tasks", json={"tasks": tasks}).raise_for_status()
    while api.get(f"/tasks/{name}{size - 1}").json()["status"] in ("pending", "running"):
        time.sleep(0.02)
    return time.perf_counter() - began


def measure(shape, size):
    with server() as api:
        run(api, "warm", shape, 10)
        took = run(api, "task", shape, size)
        assert [task["status"] for task in api.get("/tasks").json()] == ["success"] * (size + 10)
    return took


def main(runs):
    print(f"Median of {runs}\n\n| Shape | 1,000 | 10,000 | Ratio |\n| --- | --- | --- | --- |")
    for name, shape in SHAPES.items():
        pairs = [(measure(shape, 1000), measure(shape, 10_000)) for _ in range(runs)]
        small, large = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {name} | {small:.2f} s | {large:.2f} s | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    main(parser.parse_args().runs)
