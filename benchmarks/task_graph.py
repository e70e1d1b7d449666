"""The time of a graph of 1,000 no-op tasks against one of 10,000, through the action API.

Each run posts the graph to a new journal and ends when its last task reads `success`.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import httpx2
from toolberth import Runtime
from toolberth_server import create_app

SHAPES = {
    "independent": lambda n: [],
    "layers of 100": lambda n: [n - 100, n - n % 100 - 1] if n >= 100 else [],
    "one chain": lambda n: [n - 1] if n else [],
}


async def measure(shape, size):
    tasks = [
        {"id": f"t{n}", "type": "noop", "depends_on": [f"t{each}" for each in shape(n)]}
        for n in range(size)
    ]
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(journal=Path(folder, "journal.db")) as runtime:
            transport = httpx2.ASGITransport(create_app(runtime, authorize=lambda request: {}))
            async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as api:
                await api.get("/tasks")  # The first request builds the routes.
                began = time.perf_counter()
                (await api.post("/tasks", json={"tasks": tasks})).raise_for_status()
                while (await api.get(f"/tasks/t{size - 1}")).json()["status"] != "success":
                    await asyncio.sleep(0.02)
                took = time.perf_counter() - began
                statuses = [task["status"] for task in (await api.get("/tasks")).json()]
                assert statuses == ["success"] * size
    return took


async def main(runs):
    await measure(SHAPES["independent"], 100)
    print(f"Median of {runs}\n\n| Shape | 1,000 | 10,000 | Ratio |\n| --- | --- | --- | --- |")
    for name, shape in SHAPES.items():
        pairs = [(await measure(shape, 1000), await measure(shape, 10_000)) for _ in range(runs)]
        small, large = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {name} | {small:.2f} s | {large:.2f} s | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    asyncio.run(main(parser.parse_args().runs))
