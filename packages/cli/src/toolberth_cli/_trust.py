"""A `toolberth.toml` can run programs, and one in the current folder may be a stranger's."""

import hashlib
import os
from pathlib import Path

from toolberth import ConfigError, Plugins, Runtime

from ._output import at_terminal, say


def open_runtime(config: str | None, plugins: Plugins) -> Runtime:
    if config is not None:
        return Runtime.from_config(config, plugins=plugins)
    found = Runtime.find_config()
    if found is None:
        return Runtime(plugins=plugins)
    if found.parent == Path.cwd() and not _mark(found).exists():
        warning = f"{found} is new or has changed. It can start programs and send your keys away."
        if not at_terminal():
            raise ConfigError(f"{warning} Read it, then run `toolberth trust` or give --config.")
        say(f"{warning}\nTrust it? [y/N] ", end="")
        try:
            answer = input()
        except EOFError:
            answer = ""
        if answer.strip().lower() not in ("y", "yes"):
            raise ConfigError("The configuration was not trusted, so nothing was done.")
        trust(str(found))
    return Runtime.from_config(found, plugins=plugins)


def trust(config: str) -> int:
    file = Path(config).absolute()
    mark = _mark(file)
    mark.parent.mkdir(parents=True, exist_ok=True)
    mark.write_bytes(os.fsencode(file))
    say(f"Trusted {file}, until it changes.")
    return 0


def _mark(file: Path) -> Path:
    """Trust is for this content in this place: the same text means other paths elsewhere."""
    try:
        place = os.fsencode(file.parent.resolve() / file.name)
        digest = hashlib.sha256(place + b"\0" + file.read_bytes()).hexdigest()
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(data, "toolberth", "trusted", digest)
