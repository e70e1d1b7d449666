"""The `browser` environment: one Chromium for each session, and the tools to drive it."""

from toolberth import Check, Environment, hookimpl

from ._environment import Browser, find_chromium

__all__ = ["Browser"]


@hookimpl
def toolberth_environments() -> list[type[Environment]]:
    return [Browser]


@hookimpl
async def toolberth_checks() -> list[Check]:
    found = find_chromium()
    detail = found or "not on PATH, so a browser needs `executable` or `playwright install`"
    return [Check("chromium", found is not None, detail, required=False)]
