"""Finding a project's agent files and its AGENTS.md."""

import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import Field
from toolberth import ConfigError, Environment, LocalPath, Runtime, Settings

from ._files import Agent, read_front_matter, read_text

MAX_NOTES = 40_000


class AgentOptions(Settings):
    folders: tuple[LocalPath, ...] | None = None
    """Folders that hold `agent/` or `agents/`. A later one's agent replaces an earlier one's."""
    max_depth: int = Field(default=3, ge=0, le=8)
    notes: bool = True
    """Whether AGENTS.md goes into the prompt."""


def options_of(runtime: Runtime) -> AgentOptions:
    options: AgentOptions = runtime.options.get("agents") or AgentOptions()
    return options


def _projects(runtime: Runtime) -> list[Path]:
    return list(dict.fromkeys([Path.cwd(), (runtime.config_file or Path.cwd() / "_").parent]))


def _files(runtime: Runtime) -> Iterator[tuple[Path, str]]:
    personal = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "toolberth")
    usual = [each / name for each in _projects(runtime) for name in (".opencode", ".toolberth", "")]
    for root in options_of(runtime).folders or [personal, *usual]:
        for folder in (root / "agent", root / "agents"):
            for path in sorted(folder.rglob("*.[mM][dD]")):
                if path.is_file() and path.stem.lower() != "readme":
                    yield path, path.relative_to(folder).with_suffix("").as_posix()


def load_agents(runtime: Runtime) -> tuple[dict[str, Agent], dict[str, str]]:
    """The agents by name, and what is wrong with each of the rest."""
    agents: dict[str, Agent] = {}
    problems: dict[str, str] = {}
    for path, name in _files(runtime):
        try:
            keys = {"name": name} | read_front_matter(path)
            name = str(keys["name"])
            agents[name] = Agent.parse(keys, str(path))
            problems.pop(name, None)
        except ConfigError as error:
            problems[name] = str(error)
            agents.pop(name, None)
    return {name: agent for name, agent in agents.items() if not agent.disable}, problems


def targets_of(agent: Agent | None, agents: Mapping[str, Agent]) -> list[Agent]:
    rules = agent.permission.get("task") or agent.permission.get("*") if agent else None

    def is_open(name: str) -> bool:
        matching = [
            action for pattern, action in (rules or {}).items() if fnmatchcase(name, pattern)
        ]
        return not rules or matching[-1:] not in ([], ["deny"])

    return [each for each in agents.values() if each.mode != "primary" and is_open(each.name)]


def project_notes(
    runtime: Runtime, environments: Mapping[str, Environment], *, has_agent: bool
) -> list[str]:
    """The AGENTS.md of each local folder that the session works on, or else of the project."""
    if not options_of(runtime).notes:
        return []
    folders = [each.local_folder for each in environments.values() if each.local_folder]
    if has_agent or runtime.config_file:
        folders = (
            [*folders, _projects(runtime)[-1]] if not any(map(_notes_in, folders)) else folders
        )
    texts = [read_text(path).strip() for path in map(_notes_in, dict.fromkeys(folders)) if path]
    cut = "\n[AGENTS.md goes on. Read the file for the rest.]"
    return [
        f"# The project's AGENTS.md\n{text[:MAX_NOTES]}{cut * (len(text) > MAX_NOTES)}"
        for text in texts
        if text
    ]


def _notes_in(folder: Path) -> Path | None:
    for path in sorted(folder.glob("[Aa][Gg][Ee][Nn][Tt][Ss].[Mm][Dd]")):
        # A link in a cloned repository must not carry one of the user's own files to a model.
        if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
            return path
    return None
