"""The `modal` environment: a workspace in a Modal sandbox."""

from toolberth import Environment, hookimpl

from ._commands import FixedCommand
from ._environment import Modal, ModalUsage

__all__ = ["FixedCommand", "Modal", "ModalUsage"]


@hookimpl
def toolberth_environments() -> list[type[Environment]]:
    return [Modal]
