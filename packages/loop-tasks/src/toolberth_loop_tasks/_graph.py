"""Reading a graph from a prompt."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from pydantic import Field
from pydantic_core import from_json
from toolberth import ConfigError, Settings, TurnStopped

MAX_TASKS = 100_000


class Task(Settings):
    id: str = Field(min_length=1)
    tool: str
    input: dict[str, Any] = Field(default_factory=dict)
    depends_on: tuple[str, ...] = ()
    retry: int = Field(default=0, ge=0)
    timeout: float | None = Field(default=None, gt=0)
    """Seconds for each attempt."""


class Graph(Settings):
    tasks: tuple[Task, ...] = Field(min_length=1, max_length=MAX_TASKS)
    earlier: dict[str, str] = Field(default_factory=dict)
    """For each dependency that is a task of another graph, the session of that graph."""


def read_graph(prompt: str) -> Graph:
    try:
        graph = Graph.parse(from_json(prompt), "The graph")
        _check(graph)
    except (ConfigError, ValueError) as error:
        raise TurnStopped("invalid_input", f"The prompt is not a task graph. {error}") from None
    return graph


def _check(graph: Graph) -> None:
    known = set(graph.earlier)
    for task in graph.tasks:
        if task.id in known:
            raise ValueError(f'Two tasks have the id "{task.id}".')
        known.add(task.id)
    for task in graph.tasks:
        for missing in set(task.depends_on) - known:
            raise ValueError(f'"{task.id}" depends on "{missing}", which is no task.')
    try:
        TopologicalSorter({task.id: task.depends_on for task in graph.tasks}).prepare()
    except CycleError as error:
        raise ValueError(f"It has a cycle: {' -> '.join(error.args[1][:20])}.") from None
