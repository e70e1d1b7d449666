"""Runs as `python -c` in a prepared project: calls one function, with JSON in and JSON out."""

import importlib
import inspect
import json
import os
import sys

project, target = sys.argv[1:]
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # Whatever the function prints must stay out of the answer.
sys.path[:0] = [project, os.path.join(project, "src")]
module, _, name = target.partition(":")
value = getattr(importlib.import_module(module), name)(**json.load(sys.stdin))
if inspect.iscoroutine(value):
    import asyncio

    value = asyncio.run(value)
with answer:
    json.dump(value.model_dump(mode="json") if hasattr(value, "model_dump") else value, answer)
