"""Agents from Markdown files, delegation between them, and a project's AGENTS.md."""

from collections.abc import Mapping

from pydantic import BaseModel
from toolberth import Check, Environment, Preset, Runtime, Tool, hookimpl

from ._catalog import AgentOptions, load_agents, project_notes, targets_of
from ._presets import to_preset
from ._task import task

__all__: list[str] = []


@hookimpl
def toolberth_options() -> dict[str, type[BaseModel]]:
    return {"agents": AgentOptions}


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [task]


@hookimpl
def toolberth_presets(runtime: Runtime) -> dict[str, Preset]:
    agents, problems = load_agents(runtime)
    broken = {name: Preset(problem=problem) for name, problem in problems.items()}
    return broken | {
        name: to_preset(agent, runtime, delegates=bool(targets_of(agent, agents)))
        for name, agent in agents.items()
    }


@hookimpl
def toolberth_instructions(
    runtime: Runtime, agent: str | None, tools: list[str], environments: Mapping[str, Environment]
) -> str | None:
    sections = project_notes(runtime, environments, has_agent=agent is not None)
    if task.name in tools:
        agents, _ = load_agents(runtime)
        listed = [each for each in targets_of(agents.get(agent or ""), agents) if not each.hidden]
        lines = [f"- {each.name}: {' '.join(each.description.split())}" for each in listed]
        sections += ["\n".join(["# Agents that task can delegate to", *lines])] * bool(lines)
    return "\n\n".join(sections) or None


@hookimpl
async def toolberth_checks(runtime: Runtime) -> list[Check]:
    agents, problems = load_agents(runtime)
    found = [Check("agents", True, ", ".join(agents))] * bool(agents)
    return found + [Check("agents", False, text, required=False) for text in problems.values()]
