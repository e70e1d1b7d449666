"""`toolberth chat`."""

from toolberth import Command, hookimpl

__all__: list[str] = []


@hookimpl
def toolberth_commands() -> list[Command]:
    return [Command("chat", "talk to an agent on a full screen", "toolberth_chat._command:chat")]
