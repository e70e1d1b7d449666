"""Test agents, tools and plugins against the real runtime."""

from ._faults import FailingJournal
from ._scripted import ScriptedModel
from ._waiting import until

__all__ = ["FailingJournal", "ScriptedModel", "until"]
