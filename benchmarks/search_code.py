"""Recall at 5 of `search_code` on the source of requests, for each way of ranking.

A question counts as answered when one of the five pieces overlaps the labelled function.
"""

import ast
import asyncio
import os
import shutil
import tempfile
import time
from pathlib import Path

import requests
from toolberth import Placement, Runtime
from toolberth_env_host import Host


def spans(file, name):
    nodes = ast.walk(ast.parse(file.read_bytes()))
    return [
        (n.lineno, n.end_lineno) for n in nodes if isinstance(n, ast.FunctionDef) and n.name == name
    ]


async def main():
    lines = Path(__file__).with_name("search_questions.tsv").read_text().splitlines()
    questions = [line.split("\t") for line in lines[1:]]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HF_HOME"] = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
        os.environ["XDG_CACHE_HOME"], source = folder, Path(folder, "requests")
        shutil.copytree(requests.__path__[0], source, ignore=shutil.ignore_patterns("*.pyc"))
        print(f"requests {requests.__version__}, {len(questions)} model-labelled questions")
        environments = {"here": Host(root=source)}
        async with Runtime(
            journal=Path(folder, "journal.db"), environments=environments
        ) as runtime:
            for ranking in ("keywords", "both", "meaning"):
                placed = Placement("search_code@here", settings={"ranking": ranking})
                session, answered, times = await runtime.create_session([placed]), 0, []
                for question, file, name in questions:
                    labelled, began = spans(source / file, name), time.perf_counter()
                    assert labelled, f"{file} has no {name}"
                    result = await session.call("search_code", {"query": question})
                    times.append(time.perf_counter() - began)
                    answered += any(
                        hit["path"] == file
                        and hit["first_line"] <= last
                        and first <= hit["last_line"]
                        for hit in result.data["matches"]
                        for first, last in labelled
                    )
                print(
                    f"{ranking:>8}: recall at 5 {answered}/{len(questions)}, first search "
                    f"{times[0]:.1f} s, later {1000 * sorted(times)[len(times) // 2]:.0f} ms"
                )
                await session.delete()


if __name__ == "__main__":
    asyncio.run(main())
