"""Rewind, replay, export and import of sessions."""

from ._exporting import export_session
from ._importing import import_session

__all__ = ["export_session", "import_session"]
