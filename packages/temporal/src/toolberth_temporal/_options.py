"""The `[temporal]` section."""

from pydantic import Field
from toolberth import Settings


class TemporalOptions(Settings):
    """With this section, `runtime.dispatcher` hands all work to workers. Times are in seconds."""

    address: str = Field(pattern=r"^[^\s/@]+:\d+$")
    """The Temporal frontend, as `host:port`."""
    namespace: str = "default"
    task_queue: str | None = Field(default=None, min_length=1, max_length=200)
    """By default it is named after the journal, so deployments do not take each other's work."""
    tls: bool = False
    api_key_env: str | None = None
    """The environment variable that holds an API key. It turns TLS on."""
    max_sessions: int = Field(default=100, ge=2, le=10_000)
    """How many sessions one worker runs at once."""
    heartbeat_timeout: float = Field(default=10, ge=1)
    """After this much silence from a worker, its work goes to another."""
    machine_wait: float = Field(default=600, ge=1)
    """After this long without a worker on an environment's machine, the environment is lost."""
    drain: float = Field(default=25, ge=0)
    """How long a stopping worker lets running calls finish."""
