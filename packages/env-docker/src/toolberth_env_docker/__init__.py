"""Workspace tools in a Docker container."""

from toolberth import Check, Runtime, hookimpl

from ._settings import Docker

__all__ = ["Docker"]


@hookimpl
def toolberth_environments() -> list[type[Docker]]:
    return [Docker]


@hookimpl
async def toolberth_checks(runtime: Runtime) -> list[Check]:
    from ._upkeep import checks

    return await checks(runtime)


@hookimpl
async def toolberth_collect(runtime: Runtime, dry_run: bool) -> list[str]:
    from ._upkeep import collect

    return await collect(runtime, dry_run)
