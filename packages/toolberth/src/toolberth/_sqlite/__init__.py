"""The default journal: one SQLite file."""

from .journal import SQLiteJournal

__all__ = ["SQLiteJournal"]
