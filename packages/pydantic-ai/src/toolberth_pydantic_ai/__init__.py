"""A session's tools, for an agent that pydantic-ai runs."""

from ._toolset import SessionToolset

__all__ = ["SessionToolset"]
