"""The kit's entry module."""

from toolberth import Command, hookimpl


@hookimpl
def toolberth_commands() -> list[Command]:
    return [Command("cp", "Copy files into or out of a workspace.", f"{__package__}._cp:command")]
