"""Run an unmodified upstream agent as a loop: one model endpoint, tool bridge and supervisor."""

from ._history import Call, Said
from ._loop import UpstreamLoop
from ._npm import NpmPackage, find_node
from ._process import Process
from ._rpc import Rpc
from ._upstream import Conversation, Upstream, UpstreamError

__all__ = [
    "Call",
    "Conversation",
    "NpmPackage",
    "Process",
    "Rpc",
    "Said",
    "Upstream",
    "UpstreamError",
    "UpstreamLoop",
    "find_node",
]
