"""The `tasks` loop: its prompt is a graph of tool calls, and it asks no model."""

from pydantic import Field
from toolberth import Loop, Result, TurnContext, hookimpl

__all__ = ["Tasks"]


class Tasks(Loop):
    """Runs each task of a graph once its dependencies have succeeded."""

    name = "tasks"
    uses_model = False

    concurrency: int = Field(default=64, ge=1)
    """How many tasks of one graph run at a time."""

    async def run(self, turn: TurnContext) -> Result:
        from ._scheduler import Scheduler

        return await Scheduler(turn, self.concurrency).run()


@hookimpl
def toolberth_loops() -> list[type[Loop]]:
    return [Tasks]
