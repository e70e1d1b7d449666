"""Reaching Temporal, and the names of what we keep there."""

import os

from temporalio.client import Client
from toolberth import ConfigError, Runtime, ToolberthError

from ._options import TemporalOptions


def options_of(runtime: Runtime) -> TemporalOptions:
    options: TemporalOptions | None = runtime.options.get("temporal")
    if options is None:
        raise ConfigError(
            'The configuration needs a [temporal] section with address = "host:port".'
        )
    return options


def queue_of(runtime: Runtime) -> str:
    return options_of(runtime).task_queue or f"toolberth-{runtime.journal.id}"


async def connect(runtime: Runtime) -> Client:
    options, key = options_of(runtime), None
    if options.api_key_env:
        if not (key := os.environ.get(options.api_key_env)):
            raise ConfigError(f"Set {options.api_key_env}, which [temporal] names as its API key.")
        runtime.secrets.add(options.api_key_env, key)
    try:
        return await Client.connect(
            options.address, namespace=options.namespace, api_key=key, tls=options.tls or bool(key)
        )
    except (RuntimeError, ValueError) as error:
        raise ToolberthError(f"Cannot reach Temporal at {options.address}: {error}") from None
